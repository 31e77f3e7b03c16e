"""A user's reduction has no gradient. This says so, where a framework would take the result as a constant."""

from typing import Any, NoReturn

from .. import normalize
from ..arrays.adapters import framework_of
from ..core.call import Array, Operands
from ..ops import Op
from ..runtime.pipeline import DRY_RUN, run
from . import _is_compiling, _is_dtensor, _is_torch, _sharded_route


def apply_custom(op: Op, x: Array, axis: object, keepdims: object, dtype: object) -> Any:
    """`dispatch.run`, unless something is differentiating x."""
    if _is_compiling(x):
        import torch

        return torch.compiler.disable(apply_custom)(op, x, axis, keepdims, dtype)  # type: ignore[no-untyped-call]
    if _is_torch(x):
        _check_untracked(x)
        if _is_dtensor(x):
            return _sharded_route().apply(op, Operands(x), axis, keepdims, dtype)
    elif framework_of(x, "x").name == "mlx" and DRY_RUN.get() is None:
        return _apply_to_mlx(op, x, axis, keepdims, dtype)
    return run(op, Operands(x), axis, keepdims, dtype)


def _refuse(instead: str) -> NoReturn:
    raise ValueError(
        f"a reduction from ft.reduction has no gradient, and x requires one; {instead}, or compose it from "
        "the built-in reductions, which have gradients"
    )


def _check_untracked(x: Array) -> None:
    import torch

    dual: Any = torch.autograd.forward_ad
    has_tangent = dual._current_level >= 0 and dual.unpack_dual(x).tangent is not None
    if has_tangent or (x.requires_grad and torch.is_grad_enabled()):
        _refuse("pass x.detach()")
    recording = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    if recording or torch._C._is_tracing() or torch._C._functorch.is_functorch_wrapped_tensor(x):
        raise TypeError(
            "a reduction from ft.reduction cannot run under torch.func, torch.jit.trace, make_fx or "
            "torch.export; call it outside them, or use torch.compile, which runs it between two graphs"
        )


def _apply_to_mlx(op: Op, x: Array, axis: object, keepdims: object, dtype: object) -> Any:
    """An array does not show whether a transform is tracing it, so the rules do the refusing."""
    import mlx.core as mx

    call = normalize.make_call(op, Operands(x), normalize.axis_spec(axis), False, dtype)

    def batched(array: Array, batch_axis: int) -> tuple[Any, Any]:
        axes = tuple(each + 1 for each in call.axes)
        results = _apply_to_mlx(op, mx.moveaxis(array, batch_axis, 0), axes, keepdims, dtype)
        return results, (0,) * op.result_count if op.result_count > 1 else 0

    def no_derivative(*arguments: object) -> NoReturn:
        _refuse("pass mx.stop_gradient(x)")

    function = mx.custom_function(lambda array: run(op, Operands(array), axis, keepdims, dtype))
    function.vjp(no_derivative)
    function.jvp(no_derivative)
    function.vmap(batched)
    with mx.stream(mx.cpu if call.accumulator.size == 8 else mx.default_device()):  # Metal has no float64
        return function(x)

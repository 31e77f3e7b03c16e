"""Decides how a call on tensors runs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ...arrays import torch_private
from ...arrays.torch_private import any_autocast, in_forward_mode, in_jit_trace, in_torch_func, is_watched
from ...arrays.torch_tensors import TORCH, arrived
from ...core.call import Array, Arrays
from ...core.errors import refuse_gradient
from ...runtime import checks
from ...runtime.op import Op
from ...runtime.pipeline import prepare
from .apply_op import add_to_graph
from .autograd import apply_node, differentiate, wants_gradient

_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
_HAS_MPS = torch.backends.mps.is_built()

_eagerly: Any = torch.compiler.disable


def apply(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    """The way of plain tensors, which at most autograd and autocast are watching."""
    tracked = False
    for value in values:
        if value is None:
            continue
        if type(value) in _PLAIN:
            tracked = tracked or value.requires_grad
        elif type(value) is not float and type(value) is not int:
            return apply_watched(op, values, axis, keepdims, dtype)
    if is_watched():
        return apply_watched(op, values, axis, keepdims, dtype)
    if _HAS_MPS or any_autocast():
        dtype = under_autocast(op, values, dtype)
    if not (tracked and torch.is_grad_enabled()):
        return prepare(op, values, axis, keepdims, dtype).evaluate(values)
    if op.refuses_gradients or (op.takes_out and values[-1] is not None):
        return apply_watched(op, values, axis, keepdims, dtype)
    call = prepare(op, values, axis, keepdims, dtype)
    return apply_node(call, *values) if call.differentiable else call.evaluate(values)


def apply_watched(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    """The way of any tensors. torch.compile traces this, so it stays plain Python."""
    if op.has_parts:
        return op.in_parts(values, None)
    if op.refuses_gradients and (wants_gradient(values) or not _is_only_compiled()):
        return _eagerly(_apply_untracked)(op, values, axis, keepdims, dtype)  # type: ignore[no-any-return]
    dtype = under_autocast(op, values, dtype)
    if op.takes_out and values[-1] is not None:
        return into_out(apply_watched, _check_out, op, values, axis, dtype)
    if not torch.compiler.is_dynamo_compiling():
        if not (torch.compiler.is_exporting() or in_jit_trace()):
            return differentiate(op, values, axis, keepdims, dtype)
    elif in_forward_mode() and not in_torch_func():
        # A compiled graph enters the dual level unseen by `differentiate`, which would drop the tangent.
        return _eagerly(differentiate)(op, values, axis, keepdims, dtype)  # type: ignore[no-any-return]
    return add_to_graph(op, values, axis, keepdims, dtype)


def _is_only_compiled() -> bool:
    return torch.compiler.is_dynamo_compiling() and not (in_forward_mode() or in_torch_func())


def under_autocast(op: Op, values: Sequence[Any], dtype: Any) -> Any:
    """The call's `dtype`."""
    x = values[0]
    if dtype is not None or x.dtype not in (torch.float16, torch.bfloat16) or x.is_meta:
        return dtype
    device, has_out = x.device.type, op.takes_out and values[-1] is not None
    widens = ("cpu" if device == "cpu" else "gpu") in op.widened_by_autocast and not has_out
    return torch.float32 if widens and torch.is_autocast_enabled(device) else None


def into_out(
    route: Callable[..., Arrays],
    check: Callable[..., None],
    op: Op,
    values: Sequence[Any],
    axis: Any,
    dtype: Any,
) -> Arrays:
    """The result is computed apart and then copied, so that autograd sees the write."""
    x, *others, out = values
    named = None if dtype is None else checks.named_dtype(dtype, TORCH)
    result = checks.result_dtype(op, TORCH.dtype(x), named)
    check(out, x)
    checks.check_out_fits(tuple(out.shape), TORCH.dtype(out), tuple(x.shape), result)
    if torch.is_grad_enabled() and op.reads_x(dict(zip(op.names, values, strict=True))):
        x = x.clone()  # for the backward, since `out` may be x
    return (out.copy_(route(op, (x, *others, None), axis, False, result.name)[0]),)


def _check_out(out: Array, x: Array) -> None:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a torch array, as x is; got {type(out).__name__}")
    if out.device != x.device:
        raise ValueError(f"out must be on x's device, {x.device}; got {out.device}")


def _apply_untracked(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    check_untracked(values[0])
    values = [arrived(value) for value in values]
    return prepare(op, values, axis, keepdims, dtype).evaluate(values)


def check_untracked(x: Array) -> None:
    """For an op with no derivatives, and no name in a graph."""
    dual: Any = forward_ad
    if (in_forward_mode() and dual.unpack_dual(x).tangent is not None) or wants_gradient([x]):
        refuse_gradient("pass x.detach()")
    if torch_private.is_recorded(x):
        raise TypeError(
            "a reduction from ft.reduction cannot run under torch.func, torch.jit.trace, make_fx or "
            "torch.export; call it outside them, or inside ft.fuse"
        )

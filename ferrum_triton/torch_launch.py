"""`dispatch.run` as a registered op, so that tracers and dispatch modes see a launch as one step."""

from collections.abc import Callable
from typing import Any

import torch

from . import normalize, ops
from .arrays.torch_tensors import torch_dtype
from .core.call import NO_EXTRAS, Array, Extras, Operands
from .core.plan import result_strides
from .runtime import invariance
from .runtime.pipeline import run

LIBRARY = torch.library.Library("ferrum_triton", "FRAGMENT")  # type: ignore[no-untyped-call]

_REQUIRED = 12  # the arguments of `launch` that have no default. torch leaves out one that is at its default


def define_opaque(name: str, schema: str, run: Callable[..., Any], describe: Callable[..., Any]) -> Any:
    """An op with no gradient, which compilers call as it is. `describe` runs on fake tensors."""

    def refuse_gradient(ctx: Any, *grads: Any) -> None:
        raise RuntimeError(
            f"ferrum_triton::{name} has no gradient; to train an exported program, keep ferrum_triton::apply "
            "out of the table that run_decompositions is given"
        )

    # A result's strides follow those of x, and per-slice operands must stay row-major.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    LIBRARY.define(name + schema, tags=tags)  # type: ignore[no-untyped-call]
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    op = getattr(torch.ops.ferrum_triton, name).default
    torch.library.register_fake(op, describe, lib=LIBRARY)
    torch.library.register_autograd(op, refuse_gradient, lib=LIBRARY)
    return op


def launch(op: ops.Op, operands: Operands, axes: tuple[int, ...], keepdims: bool, dtype: str | None) -> Any:
    x, mask, scale, softcap, correction, _, extras, ignore_index = operands
    scale, scales = normalize.split_scale(scale)
    arrays = x, mask, scales, [] if extras is NO_EXTRAS else list(extras)
    invariant = invariance.is_on() or invariance.REQUESTED.get()  # None leaves it to whoever runs the trace
    results = LAUNCH(
        *arrays, op.key, axes, keepdims, dtype, scale, softcap, correction, ignore_index, invariant
    )
    return tuple(results) if len(results) > 1 else results[0]


def _arguments(x: Array, mask: Array, scales: Array, extras: list[Array], *options: Any) -> tuple[Any, ...]:
    """Those of `dispatch.run`."""
    key, axes, keepdims, dtype, scale, softcap, correction, ignore_index = options
    op, scale = ops.BY_KEY[key], scale if scales is None else scales
    operands = Operands(
        x, mask, scale, softcap, correction, None, Extras(*extras) if extras else NO_EXTRAS, ignore_index
    )
    return op, operands, op.axis_argument(tuple(axes)), keepdims, dtype


def _run(*arguments: Any) -> list[Array]:
    invariant = arguments[_REQUIRED] if len(arguments) > _REQUIRED else None
    result = invariance.run_in(invariant, run, *_arguments(*arguments[:_REQUIRED]))
    return list(result) if isinstance(result, tuple) else [result]


def _describe(*arguments: Any) -> list[Array]:
    """Empty results. Sizes may be symbolic, so this asks as little about them as it can."""
    op, operands, *options = _arguments(*arguments[:_REQUIRED])
    call, x = normalize.make_call(op, operands._replace(extras=NO_EXTRAS), *options), operands.x
    dtypes = [torch_dtype(dtype) for dtype in call.result_dtypes]
    if op.elementwise and not x.is_contiguous():
        return [x.new_empty_strided(x.shape, result_strides(call), dtype=dtypes[0])]
    shape = operands.extras.tokens.shape if op.family == "pick" else call.result_shape
    return [x.new_empty(shape, dtype=dtype) for dtype in dtypes]


LAUNCH = define_opaque(
    "launch",
    "(Tensor x, Tensor? mask, Tensor? scales, Tensor?[] extras, str op, int[] axes, bool keepdims,"
    " str? dtype, float scale, float? softcap, float correction, int ignore_index, bool? invariant=None)"
    " -> Tensor[]",
    _run,
    _describe,
)

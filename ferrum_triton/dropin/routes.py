"""Each aten op that we take, in torch's semantics.

A route takes the op's arguments, and returns its result or the reason to hand the call back. Whatever torch
would refuse or warn about is handed back, so the messages are its own.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from .. import ops, primitives
from ..core.call import Operands
from ..core.environment import forced_backend
from ..runtime import invariance, pipeline
from .modes import remember
from .policy import reason_to_decline

Dims = int | Sequence[int] | None
Outcome = torch.Tensor | str

_HALVES = (torch.float16, torch.bfloat16)
_FLOATS = (*_HALVES, torch.float32)
UNSUPPORTED = "unsupported"


class Route(NamedTuple):
    op: str
    run: Callable[..., Outcome]


def _is_plain(x: torch.Tensor) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and not any(getattr(x, "names", ()))


def _axes(op: ops.Op, x: torch.Tensor, dim: Dims) -> tuple[int, ...] | str:
    """The axes to reduce, or the reason not to."""
    rank = x.dim()
    is_taken = x.dtype in _FLOATS or (x.dtype is torch.float64 and invariance.is_on())
    if not is_taken or not rank or not x.numel():
        return UNSUPPORTED
    given = (dim,) if isinstance(dim, int) else dim or range(rank)  # to torch, no dims means all of them
    axes = tuple(sorted({axis % rank for axis in given if -rank <= axis < rank}))
    if len(axes) < len(given):
        return UNSUPPORTED
    # Only the interpreter takes CPU tensors, and it is there to test the kernels, not to gain time.
    if x.is_cuda and (reason := reason_to_decline(op.name, x, axes)):
        return reason
    # The portable path is made of these very ops, and would call back into them.
    on_triton = forced_backend() in ("", "triton")
    return axes if on_triton and _is_plain(x) else UNSUPPORTED


def _reduce(
    op: ops.Op, x: torch.Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Outcome:
    # torch converts x first, which only a widening leaves unchanged.
    if dtype not in (None, x.dtype) and not (dtype is torch.float32 and x.dtype in _HALVES):
        return UNSUPPORTED
    axes = _axes(op, x, dim)
    if isinstance(axes, str):
        return axes
    axis: Any = dim if op is ops.ARGMAX else axes
    result: torch.Tensor = pipeline.run(op, Operands(x), axis, keepdim, dtype)
    return result


def _logsumexp(x: torch.Tensor, dim: Sequence[int], keepdim: bool = False) -> Outcome:
    return _reduce(ops.LOGSUMEXP, x, dim, keepdim) if dim else UNSUPPORTED


def _var(x: torch.Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Outcome:
    axes = _axes(ops.VAR, x, dim)
    if isinstance(axes, str):
        return axes
    correction = 1 if correction is None else correction
    if type(correction) not in (int, float) or not 0 <= correction < math.prod([x.shape[a] for a in axes]):
        return UNSUPPORTED
    result: torch.Tensor = pipeline.run(ops.VAR, Operands(x, correction=float(correction)), axes, keepdim)
    if x.requires_grad:
        remember(x)  # the backward takes its mean
    return result


def _is_row_major(x: torch.Tensor) -> bool:
    """torch's softmaxes give contiguous results, and ours follow the order of x in memory."""
    strides = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
    return strides == sorted(strides, reverse=True)


def _softmax(op: ops.Op, x: torch.Tensor, dim: int, half_to_float: bool) -> Outcome:
    axes = _axes(op, x, dim)
    if isinstance(axes, str):
        return axes
    if half_to_float and not (x.is_cuda and x.dtype is torch.float16):
        return UNSUPPORTED
    dtype, out = torch.float32 if half_to_float else None, None
    if not _is_row_major(x):
        if not invariance.is_on():
            return UNSUPPORTED
        out = x.new_empty(x.shape, dtype=dtype)
    result: torch.Tensor = pipeline.run(op, Operands(x, out=out), axes, False, dtype)
    if x.requires_grad:
        remember(result)
    return result


def _softmax_backward(
    op: ops.Op, grad: torch.Tensor, output: torch.Tensor, dim: int, input_dtype: torch.dtype
) -> Outcome:
    axes = _axes(op, output, dim)
    if isinstance(axes, str):
        return axes
    alike = (grad.shape, grad.dtype, grad.device) == (output.shape, output.dtype, output.device)
    to_half = grad.is_cuda and (grad.dtype, input_dtype) == (torch.float32, torch.float16)
    if not (alike and _is_plain(grad) and _is_row_major(output) and (input_dtype is grad.dtype or to_half)):
        return UNSUPPORTED
    dtype = str(input_dtype).removeprefix("torch.")
    result: torch.Tensor = primitives.softmax_backward(op, output, grad, primitives.Logits(None), axes, dtype)
    return result


def _route(run: Callable[..., Outcome], op: ops.Op, name: str | None = None) -> Route:
    return Route(name or op.name, partial(run, op))


# By aten's name. Its other overloads of these ops, such as `sum` with no dim, call the ones here.
ROUTES = {
    "_softmax": _route(_softmax, ops.SOFTMAX),
    "_log_softmax": _route(_softmax, ops.LOG_SOFTMAX),
    "_softmax_backward_data": _route(_softmax_backward, ops.SOFTMAX_BACKWARD),
    "_log_softmax_backward_data": _route(_softmax_backward, ops.LOG_SOFTMAX_BACKWARD),
    "sum.dim_IntList": _route(_reduce, ops.SUM),
    "mean.dim": _route(_reduce, ops.MEAN),
    "amax": _route(_reduce, ops.MAX, "amax"),
    "amin": _route(_reduce, ops.MIN, "amin"),
    "argmax": _route(_reduce, ops.ARGMAX),
    "logsumexp": Route("logsumexp", _logsumexp),
    "var.correction": Route("var", _var),
}

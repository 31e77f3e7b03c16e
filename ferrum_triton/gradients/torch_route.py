"""Decides how a call on tensors runs. torch.compile traces this file, so it stays plain Python."""

from typing import Any

import torch
from torch.autograd import forward_ad

from .. import normalize
from ..arrays.torch_tensors import FRAMEWORK, in_jit_trace, is_traced
from ..core.call import Array, Operands
from ..ops import Op
from ..runtime import invariance
from ..runtime.pipeline import DRY_RUN, run
from ..torch_ops import APPLY
from . import rules
from .function import Arrays, Function, Inputs, split_call
from .torch_autograd import XP, differentiate, in_torch_func

# The functions whose counterparts in torch give float32 under autocast.
_WIDENED_ON_CPU = ("prod",)
_WIDENED = ("sum", "prod", "norm", "logsumexp", "softmax", "log_softmax")

_any_autocast = torch._C._is_any_autocast_enabled  # but for that of MPS
_HAS_MPS = torch.backends.mps.is_built()


def is_plain(operands: Operands, autocast_applied: bool = False) -> bool:
    x = operands.x
    wants_gradient = (
        x.requires_grad
        or (type(operands.scale) is not float and getattr(operands.scale, "requires_grad", False))
        or (operands.out is not None and getattr(operands.out, "requires_grad", False))
    )
    return not (
        (wants_gradient and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or in_torch_func()
        or is_traced(x)
        or (not autocast_applied and (_any_autocast() or (_HAS_MPS and x.is_mps)))
    )


def apply(op: Op, operands: Operands, axis: object, keepdims: object, dtype: object) -> Any:
    x, out = operands.x, operands.out
    if dtype is None and out is None and autocast_widens(op, x):
        dtype = torch.float32
    if not torch.compiler.is_dynamo_compiling() and (DRY_RUN.get() is not None or is_plain(operands, True)):
        return run(op, operands, axis, keepdims, dtype)
    function, inputs = split_call(op, operands, axis, keepdims, dtype, FRAMEWORK)
    if out is None:
        results = call(function, inputs)
        return results if len(results) > 1 else results[0]
    if function.softcap is not None or inputs.scale is not None:
        inputs = inputs._replace(x=x.clone())  # the backward reads x, which `out` may be
    (result,) = call(function, inputs)
    _check_out(out, result)
    return out.copy_(result)


def call(function: Function, inputs: Inputs) -> Arrays:
    if not torch.compiler.is_dynamo_compiling():
        if DRY_RUN.get() is not None:
            return rules.evaluate(XP, function, inputs)
        if not (torch.compiler.is_exporting() or in_jit_trace()):
            return differentiate(function, inputs)
    elif forward_ad._current_level >= 0 and not in_torch_func():
        # A compiled graph enters the dual level unseen by `differentiate`, which would drop the tangent.
        return torch.compiler.disable(differentiate)(function, inputs)  # type: ignore[no-untyped-call, no-any-return]
    return tuple(APPLY(*inputs, *function, _mode_for_graph()))


def _mode_for_graph() -> bool | None:
    """torch.compile guards on the mode. A saved program cannot, so unless it is on it follows its caller."""
    requested = invariance.THREAD.requested_in_graph
    if requested is not None:
        return requested
    is_guarded = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    return invariance.IS_ON or (False if is_guarded else None)


def autocast_widens(op: Op, x: Array) -> bool:
    if x.dtype not in (torch.float16, torch.bfloat16) or x.is_meta:
        return False
    device = x.device.type
    return op.name in (_WIDENED_ON_CPU if device == "cpu" else _WIDENED) and torch.is_autocast_enabled(device)


def _check_out(out: Array, result: Array) -> None:
    """The result is complete before it is copied, so here `out` may overlap anything."""
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a torch array, as x is; got {type(out).__name__}")
    if out.device != result.device:
        raise ValueError(f"out must be on x's device, {result.device}; got {out.device}")
    normalize.check_out_fits(tuple(out.shape), XP.dtype(out), tuple(result.shape), XP.dtype(result))

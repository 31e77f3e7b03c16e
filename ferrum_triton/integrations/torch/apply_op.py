"""`ferrum_triton::apply`: a whole call, which is what torch.compile and torch.export capture.

It is differentiable. The compiler opens it into `ferrum_triton::launch` ops and the small arithmetic between
them, which it fuses; or, under batch invariance, into the ops of `opaque_ops.py`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...arrays.torch_tensors import TORCH
from ...core.call import Array, Arrays
from ...runtime import checks, invariance
from ...runtime.fused import FusedOp, op_for, program_from
from ...runtime.op import Op
from . import fused_ops, schemas
from .autograd import differentiate


def add_to_graph(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    """torch.compile traces this, so it stays plain Python. The operands are checked inside the op."""
    x = values[0]
    if isinstance(op, FusedOp):
        return add_fused_to_graph(op.program.text, values)
    axes = checks.axes(op, checks.axis_spec(axis), tuple(x.shape))
    name = None if dtype is None else checks.named_dtype(dtype, TORCH).name
    values = [_for_graph(x, each, value) for each, value in zip(op.operands, values, strict=True)]
    arrays, options = schemas.spelled(op, values, axes, checks.flag("keepdims", keepdims), name)
    return tuple(APPLY(*arrays, *options, _mode_for_graph()))


def add_fused_to_graph(text: str, values: Sequence[Any]) -> Arrays:
    """`text` is a program's. torch.compile traces this too."""
    values = [each if isinstance(each, torch.Tensor) else float_for_graph(values[0], each) for each in values]
    return tuple(FUSED(*fused_ops.spelled(values), text, _mode_for_graph()))


def _for_graph(x: Array, operand: Any, value: Any) -> Any:
    if operand.role == "number" or isinstance(value, torch.Tensor) or (value is None and operand.optional):
        return value
    if not (operand.or_number and isinstance(value, (float, torch.SymFloat))):
        raise TypeError(f"{operand.label} must be a torch array, as x is; got {type(value).__name__}")
    return float_for_graph(x, value)


def float_for_graph(x: Array, value: Any) -> Any:
    from torch.fx.experimental.symbolic_shapes import has_static_value  # which imports SymPy

    if has_static_value(value):
        return value
    # An op's float is a constant, so one that changes would compile again. A product with it does not.
    return x.new_ones((), dtype=torch.float32 if x.is_mps else torch.float64) * value


def _mode_for_graph() -> bool | None:
    """torch.compile guards on the mode. A saved program cannot, so unless it is on it follows its caller."""
    requested = invariance.THREAD.requested_in_graph
    if requested is not None:
        return requested
    is_guarded = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    return invariance.IS_ON or (False if is_guarded else None)


def _apply(*arguments: Any) -> list[Array]:
    arrays, options, invariant = arguments[:4], arguments[4:14], arguments[14] if arguments[14:] else None
    return list(invariance.run_in(invariant, differentiate, *schemas.read(arrays, options)))


def _apply_fused(arrays: list[Array], numbers: list[float], text: str, invariant: Any = None) -> list[Array]:
    values = fused_ops.read(arrays, numbers)
    return list(
        invariance.run_in(
            invariant, differentiate, op_for(program_from(text), values), values, (), False, None
        )
    )


def _define(name: str, schema: str, run: Callable[..., Any]) -> Any:
    schemas.LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
    schemas.LIBRARY.impl(name, run, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
    # An `autograd.Function` must start before `torch.func` has unwrapped its arguments.
    schemas.LIBRARY.impl(name, run, "FuncTorchDynamicLayerFrontMode")  # type: ignore[no-untyped-call]
    return getattr(torch.ops.ferrum_triton, name).default


# An `invariant` of None takes the mode of the caller.
APPLY = _define("apply", f"({schemas.ARRAYS}, {schemas.OPTIONS}, bool? invariant=None) -> Tensor[]", _apply)
FUSED = _define("fused", fused_ops.SCHEMA, _apply_fused)

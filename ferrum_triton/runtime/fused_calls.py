"""A call of one of our ops inside a fused function."""

from collections.abc import Sequence
from typing import Any

from ..core.call import Arrays
from ..core.operands import Operand
from ..trace.fused.type_names import named_type
from ..trace.fused.values import Value
from . import checks
from .arguments import Arguments
from .op import Op


def apply_traced(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any, **more: Any) -> Arrays:
    """The `Route` of traced arrays. In `Arguments`, the shape holds labels and axes count from the end.

    `more` are operands that the op takes only here.
    """
    x: Value = values[0]
    if op.takes_out and values[-1] is not None:
        raise TypeError("out= does not go inside a fused function; return the result instead")
    axes, keepdims = x.axes(checks.axis_spec(axis)), checks.flag("keepdims", keepdims)
    named, element = None if dtype is None else named_type(dtype), x.stored or x.result_type
    operands = {
        operand.name: value if value is None or checks.is_number(value) else x.trace.value(value)
        for operand, value in zip(op.operands, values, strict=True)
    }
    args = Arguments(
        operands | more, axes, keepdims, None, x.labels, element, checks.result_dtype(op, element, named)
    )
    for operand in op.operands[1:]:
        check_traced(operand, operands[operand.name], x, axes)
    if op.primitive.empty is None:
        x.trace.must_have_elements.update(dict.fromkeys((x.labels[axis] for axis in axes), op.name))

    def finished(result: Value) -> Value:
        if named is not None and result.kind != "bool" and (result.kind == "float") == named.is_float:
            result = result.astype(named)
        return result if keepdims or op.primitive.elementwise else result.without(axes, x.ndim)

    return tuple(map(finished, op.in_fuse(args)))


def check_traced(operand: Operand, value: Any, x: Value, axes: Sequence[int]) -> None:
    if value is None or operand.role == "number":
        return
    if not (isinstance(value, Value) and value.is_array):
        if not operand.or_number:
            raise TypeError(f"{operand.label} must be an array; got {value!r}")
        return
    checks.check_kind(operand, value.result_type)
    slices = tuple(1 if axis in axes else label for axis, label in enumerate(x.labels, -x.ndim))
    shape = {"element": x.labels, "slice": slices}.get(operand.role)
    if shape is not None and not value.broadcasts_to(shape):
        where = " with length 1 on the reduced axes" * (operand.role == "slice")
        raise ValueError(f"{operand.label} must broadcast to {x.shape}{where}; got shape {value.shape}")

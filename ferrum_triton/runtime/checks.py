"""Checks a call, and raises an error that names the argument and what it accepts."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, cast

from ..arrays.adapters import framework_named, framework_of
from ..arrays.interface import Framework, type_name
from ..core.call import Array, ArrayInfo, Axes, Shape
from ..core.dtypes import BOOL, DTYPES, DType
from ..core.errors import AxisError
from ..core.operands import OUT, Operand
from ..layout.overlap import overlaps, overlaps_itself
from ..layout.strides import broadcast_strides, dense_strides
from ..trace.fused.values import Value
from .arguments import Arguments
from .op import Op

AxisSpec = int | tuple[int, ...] | None

_FLOATS = "float16, bfloat16, float32 or float64"

# For what an operand accepts: the kinds of element, and how an error says so.
_KINDS = {
    "bool": (("bool",), "bool, with True for the elements to keep"),
    "integer": (("int", "uint"), "class indices, of an integer type"),
    "real": (("float", "int", "uint"), "a number, or an array of floats or integers"),
}


def axis_spec(axis: object) -> AxisSpec:
    """`axis` as plain integers. This precedes the cache, where True, 1.0 and 1 would be one key."""
    if axis is None or type(axis) is int:
        return axis
    if isinstance(axis, (tuple, list)):
        return tuple([_one_axis(item, axis) for item in axis])
    return _one_axis(axis, axis)


def _one_axis(item: Any, axis: object) -> int:
    if type(item) is int or (isinstance(item, numbers.Integral) and not isinstance(item, bool)):
        return operator.index(item)
    given = f"an array of shape {tuple(item.shape)}" if getattr(item, "ndim", 0) else repr(axis)
    raise TypeError(f"axis must be an integer, a tuple or list of integers, or None; got {given}")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, numbers.Integral) or type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    raise TypeError(f"{name} must be True or False; got {value!r}")


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def number(name: str, value: Any, or_else: str = "") -> float:
    if type(value) in (int, float) or is_number(value):  # asking an abstract class is slow
        return float(value)
    if type(value) is Value and not value.is_array:  # a float argument of a fused function
        return cast(float, value)
    raise TypeError(f"{name} must be a number{or_else}; got {type_name(value)}")


def is_within(value: float, low: float, high: float) -> bool:
    """Both included. A float argument of a fused function is not known, and is taken on trust."""
    return type(value) is Value or low <= value <= high  # type: ignore[comparison-overlap]


def axes_of(axis: AxisSpec, shape: Shape) -> Axes:
    rank = len(shape)
    given = tuple(range(rank)) if axis is None else (axis,) if isinstance(axis, int) else axis
    for item in given:
        if not -rank <= item < rank:
            accepted = f"axes {-rank} to {rank - 1}" if rank else "only axis=None"
            raise AxisError(f"axis {item} is out of range for shape {shape}, which has {accepted}")
    reduced = tuple(sorted(operator.index(item) % rank for item in given))  # pins a symbolic axis
    if len(set(reduced)) < len(reduced):
        raise ValueError(f"axis {axis} has a repeated axis for shape {shape}; name each axis once")
    return reduced


def axes(op: Op, axis: AxisSpec, shape: Shape) -> Axes:
    if not shape and axis == -1 and any(operand.role == "token" for operand in op.operands):
        raise ValueError("x must have a last axis of classes; got a 0-d array")
    reduced = axes_of(axis, shape)
    if op.primitive.empty is None and any(shape[item] == 0 for item in reduced):
        raise ValueError(
            f"{op.name} of an empty axis has no value: axis={axis} of shape {shape}; "
            "the reduced axes need at least one element"
        )
    return reduced


def named_dtype(requested: object, framework: Framework) -> DType:
    result = DTYPES.get(framework.dtype_name(requested) or "")
    if result is None or not framework.has_dtype(result):
        names = ", ".join(name for name, dtype in DTYPES.items() if framework.has_dtype(dtype))
        raise TypeError(f"dtype must be a {framework.name} dtype or its name ({names}); got {requested!r}")
    return result


def result_dtype(op: Op, element: DType, requested: DType | None) -> DType:
    rule = op.primitive.result_rule
    if rule in ("floating", "wide") and not element.is_float:
        raise TypeError(f"{op.name} needs a floating-point x ({_FLOATS}); got {element}")
    if requested is None:
        return op.primitive.default_result(element)
    takes_integers = rule == "total" and not element.is_float
    if not requested.is_float and (requested is BOOL or not takes_integers):
        accepted = f"an integer type, {_FLOATS}" if takes_integers else _FLOATS
        raise TypeError(f"dtype for {op.name} of {element} must be {accepted}; got {requested}")
    return requested


def describe(op: Op, values: Sequence[Any], in_memory: bool = False) -> list[Any]:
    """The values, with an `ArrayInfo` for each array. Only with `in_memory` do they need an address."""
    framework, described = framework_of(values[0]), []
    for operand, value in zip(op.operands, values, strict=True):
        is_number = operand.role == "number" or (operand.or_number and type(value) in (float, int))
        if is_number or (value is None and operand.optional):
            described.append(value)
            continue
        if framework_of(value, operand.label, "a number, " * operand.or_number) is not framework:
            raise TypeError(
                f"{operand.label} must be a {framework.name} array, as {op.operands[0].label} is; "
                f"got {type_name(value)}"
            )
        described.append((framework.locate if in_memory else framework.describe)(value, operand.label))
    return described


def check(op: Op, described: Sequence[Any], axis: AxisSpec, keepdims: bool, dtype: object) -> Arguments:
    """Every check that the call's signature decides. The result has the described values as its operands."""
    x: ArrayInfo = described[0]
    reduced = axes(op, axis, x.shape)
    named = None if dtype is None else named_dtype(dtype, framework_named(x.framework))
    operands = dict(zip(op.names, described, strict=True))
    result = result_dtype(op, x.dtype, named)
    args = Arguments(operands, reduced, keepdims, named.name if named else None, x.shape, x.dtype, result)
    for operand, array in zip(op.operands[1:], described[1:], strict=True):
        if isinstance(array, ArrayInfo):
            _check_operand(op, operand, array, args)
    op.check(args)
    return args


def _check_operand(op: Op, operand: Operand, array: ArrayInfo, args: Arguments) -> None:
    name, device = operand.label, args.x.device
    if array.device != device:
        raise ValueError(f"{name} must be on {op.operands[0].label}'s device, {device}; got {array.device}")
    if operand.role == "free":
        return
    check_kind(operand, array.dtype)
    per_token = (*args.shape[:-1], *array.shape[-1:])
    shape = {"element": args.shape, "slice": args.slices, "token": per_token}[operand.role]
    if operand == OUT:
        check_out_fits(array.shape, array.dtype, args.shape, args.result_dtype)
    elif operand.accepts in ("x", "result", "accumulator"):
        accumulator = op.primitive.accumulator(args.element, args.result_dtype)
        dtype = {"x": args.element, "result": args.result_dtype, "accumulator": accumulator}[operand.accepts]
        _check_ours(name, array, shape, dtype, row_major=operand.accepts == "accumulator")
    elif operand.role == "token":
        if array.shape != shape and array.shape != args.shape[:-1]:
            raise wrong_tokens(name, array, args, several=name == "tokens")
    elif not broadcasts(array.shape, shape):
        described = "x's shape" + " with length 1 on the reduced axes" * (operand.role == "slice")
        raise ValueError(f"{name} must broadcast to {described}, {shape}; got shape {array.shape}")


def check_kind(operand: Operand, dtype: DType) -> None:
    if operand.accepts in _KINDS and dtype.kind not in _KINDS[operand.accepts][0]:
        raise TypeError(f"{operand.label} must be {_KINDS[operand.accepts][1]}; got {dtype}")


def wrong_tokens(name: str, array: ArrayInfo, args: Arguments, several: bool) -> ValueError:
    return ValueError(
        f"{name} must have x's shape without its last axis of classes, {args.shape[:-1]}"
        f"{', or that plus (k,)' * several}; got shape {array.shape} for x of shape {args.shape}"
    )


def broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        _is_one(size) or size == wanted or size == 1 for size, wanted in pairs
    )


def _is_one(size: int) -> bool:
    """Asked first, since a symbolic size may have no answer."""
    return type(size) is int and size == 1


def _check_ours(name: str, array: ArrayInfo, shape: Shape, dtype: DType, row_major: bool) -> None:
    """Kernels trust these shapes, types and strides, so a step that gets one wrong must stop here."""
    if array.shape != shape or array.dtype is not dtype:
        raise ValueError(f"{name} must be {dtype}{list(shape)}; got {array.dtype}{list(array.shape)}")
    if row_major and not is_row_major(array):
        raise ValueError(f"{name} must be row-major; got shape {shape} with strides {array.strides}")


def is_row_major(array: ArrayInfo) -> bool:
    shape, rank = array.shape, len(array.shape)
    given, dense = (broadcast_strides(shape, each, rank) for each in (array.strides, dense_strides(shape)))
    return 0 in shape or given == dense


def check_out_fits(shape: Shape, dtype: DType, result_shape: Shape, result: DType) -> None:
    if shape != result_shape:
        raise ValueError(f"out must have the result's shape, {result_shape}; got {shape}")
    if dtype is not result:
        raise TypeError(f"out must have the result's dtype, {result}; got {dtype} (dtype= changes it)")


def check_out_layout(out: ArrayInfo) -> None:
    """Of an `out` that a kernel writes to."""
    if overlaps_itself(out.shape, out.strides):
        raise ValueError(
            f"out has elements that share memory (shape {out.shape}, strides {out.strides}); "
            "it must not be a broadcast or overlapping view"
        )


def check_out_memory(op: Op, values: Sequence[Array], in_place: bool) -> None:
    """This depends on addresses, so it runs on every call that has an `out`."""
    framework, out = framework_of(values[0]), values[-1]
    framework.check_writable(out)
    for name, array in zip(op.names[in_place:-1], values[in_place:-1], strict=True):
        # The exact test takes longer than all the rest of a call, so the cheap one goes first.
        if array is None or type(array) is float or not framework.may_overlap(array, out):
            continue
        target, source = framework.memory(out), framework.memory(array)
        if target is not None and source is not None and overlaps(target, source):
            raise ValueError(f"out overlaps {name} in memory; it must be x itself or share no memory with it")

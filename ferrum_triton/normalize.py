"""Turns arguments into a `Call`, or into an error that names the argument and what it accepts."""

import math
import numbers
import operator
from dataclasses import replace
from typing import Any

from .arrays.adapters import framework_of
from .arrays.interface import Framework, type_name
from .core.call import NO_EXTRAS, PER_SLICE, Array, ArrayInfo, Call, Extras, Operands
from .core.dtypes import BOOL, DTYPES, DType
from .core.errors import AxisError
from .layout.overlap import overlaps, overlaps_itself
from .layout.strides import broadcast_strides, dense_strides
from .ops import Op

AxisSpec = int | tuple[int, ...] | None

_FLOATS = "float16, bfloat16, float32 or float64"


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
    raise TypeError(f"axis must be an integer, a tuple or list of integers, or None; got {axis!r}")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, numbers.Integral) or type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    raise TypeError(f"{name} must be True or False; got {value!r}")


def is_number(value: object) -> bool:
    """The built-in types come first, since asking an abstract class is slow."""
    return type(value) in (int, float) or (isinstance(value, numbers.Real) and not isinstance(value, bool))


def number(name: str, value: Any) -> float:
    if is_number(value):
        return float(value)
    raise TypeError(f"{name} must be a number; got {type_name(value)}")


def correction(value: object) -> float:
    result = number("correction", value)
    if not -math.inf < result < math.inf:
        raise ValueError(f"correction must be a finite number; got {value!r}")
    return result


def softcap(value: object) -> float | None:
    if value is None:
        return None
    result = number("softcap", value)
    if not 0 < result < math.inf:
        raise ValueError(f"softcap must be a positive finite number, or None for no cap; got {value!r}")
    return result


def scale(value: object) -> Array | float:
    """A float, or the value itself for the checks on arrays."""
    if type(value) is float or type(value) is int:
        return float(value)
    return number("scale", value) if isinstance(value, numbers.Real) else value


def split_scale(value: Array | float) -> tuple[float, Array | None]:
    """The scale as a number and an array, of which one stands for no scale."""
    if value is None:
        framework_of(value, "scale")  # raises
    return (value, None) if isinstance(value, float) else (1.0, value)


def ignore_index(value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"ignore_index must be an integer; got {type_name(value)}")
    result = operator.index(value)
    if not -(2**63) <= result < 2**63:
        raise ValueError(f"ignore_index must fit in int64; got {value!r}")
    return result


def label_smoothing(value: object) -> float:
    result = number("label_smoothing", value)
    if not 0 <= result <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1; got {value!r}")
    return result


def z_loss(value: object) -> float:
    result = number("z_loss", value)
    if not 0 <= result < math.inf:
        raise ValueError(f"z_loss must be a finite number, 0 or more; got {value!r}")
    return result


def make_call(op: Op, operands: Operands, axis: AxisSpec, keepdims: bool, dtype: object) -> Call:
    """Runs every check that depends on the call's signature alone."""
    framework = framework_of(operands.x, "x")
    x = framework.describe(operands.x, "x")
    reduced = axes(op, axis, x.shape)
    result = result_dtype(op, x.dtype, dtype, framework)
    mask = None if operands.mask is None else _mask(operands.mask, x)
    scale = None if type(operands.scale) is float else _scale_array(operands.scale, x, reduced)
    out = None if operands.out is None else _out(operands.out, x, result)
    call = Call(
        op,
        x,
        reduced,
        result,
        keepdims,
        mask,
        scale,
        scaled=scale is not None or operands.scale != 1.0,
        capped=operands.softcap is not None,
        out=out,
        in_place=out is not None and framework.same_view(operands.x, operands.out),
    )
    return call if operands.extras is NO_EXTRAS else replace(call, extras=_extras(operands.extras, call))


def check_out_overlap(call: Call, operands: Operands, framework: Framework) -> None:
    """Overlap depends on addresses, so this check runs on every call that has an `out`."""
    for name, array in (
        ("x", None if call.in_place else operands.x),
        ("mask", operands.mask),
        ("scale", operands.scale if call.scale else None),
    ):
        # The exact test takes longer than all the rest of a call, so the cheap one goes first.
        if array is None or not framework.may_overlap(array, operands.out):
            continue
        target, source = framework.memory(operands.out), framework.memory(array)
        if target is not None and source is not None and overlaps(target, source):
            raise ValueError(f"out overlaps {name} in memory; it must be x itself or share no memory with it")


def axes(op: Op, axis: AxisSpec, shape: tuple[int, ...]) -> tuple[int, ...]:
    rank = len(shape)
    if isinstance(axis, tuple) and op.result_rule == "index":
        raise TypeError(f"{op.name} takes one axis or None; got axis={axis}")
    given = tuple(range(rank)) if axis is None else (axis,) if isinstance(axis, int) else axis
    for item in given:
        if not -rank <= item < rank:
            accepted = f"axes {-rank} to {rank - 1}" if rank else "only axis=None"
            raise AxisError(f"axis {item} is out of range for shape {shape}, which has {accepted}")
    reduced = tuple(sorted(operator.index(item) % rank for item in given))  # pins a symbolic axis
    if len(set(reduced)) < len(reduced):
        raise ValueError(f"axis {axis} has a repeated axis for shape {shape}; name each axis once")
    if op.empty is None and any(shape[item] == 0 for item in reduced):
        raise ValueError(
            f"{op.name} of an empty axis has no value: axis={axis} of shape {shape}; "
            "the reduced axes need at least one element"
        )
    return reduced


def check_floating(name: str, element: DType) -> None:
    if not element.is_float:
        raise TypeError(f"{name} needs a floating-point x ({_FLOATS}); got {element}")


def check_tokens(name: str, logits: Array, array: Array) -> None:
    """Of token_logprobs, or of cross_entropy, which calls them targets and takes one for each row."""
    x = framework_of(logits, "x").describe(logits, "x")
    check_floating(name, x.dtype)
    argument = "targets" if name == "cross_entropy" else "tokens"
    tokens, rows = _companion(argument, array, x), x.shape[:-1]
    if tokens.dtype.kind not in ("int", "uint"):
        raise TypeError(f"{argument} must be class indices, of an integer type; got {tokens.dtype}")
    several = argument == "tokens" and len(tokens.shape) == len(x.shape)
    if (tokens.shape[:-1] if several else tokens.shape) != rows:
        more = ", or that plus (k,)" if argument == "tokens" else ""
        raise ValueError(
            f"{argument} must have x's shape without its last axis of classes, {rows}{more}; "
            f"got shape {tokens.shape} for x of shape {x.shape}"
        )


def named_dtype(requested: object, framework: Framework) -> DType:
    result = DTYPES.get(framework.dtype_name(requested) or "")
    if result is None or not framework.has_dtype(result):
        names = ", ".join(name for name, dtype in DTYPES.items() if framework.has_dtype(dtype))
        raise TypeError(f"dtype must be a {framework.name} dtype or its name ({names}); got {requested!r}")
    return result


def result_dtype(op: Op, element: DType, requested: object, framework: Framework) -> DType:
    if op.result_rule in ("floating", "wide"):
        check_floating(op.name, element)
    if requested is None:
        return op.default_result(element)
    result = named_dtype(requested, framework)
    takes_integers = op.result_rule == "total" and not element.is_float
    if not result.is_float and (result is BOOL or not takes_integers):
        accepted = f"an integer type, {_FLOATS}" if takes_integers else _FLOATS
        raise TypeError(f"dtype for {op.name} of {element} must be {accepted}; got {result}")
    return result


def _companion(name: str, array: Array, x: ArrayInfo) -> ArrayInfo:
    """An array that accompanies x, and so has its framework and device."""
    framework = framework_of(array, name)
    if framework.name != x.framework:
        raise TypeError(f"{name} must be a {x.framework} array, as x is; got {type_name(array)}")
    info = framework.describe(array, name)
    if info.device != x.device:
        raise ValueError(f"{name} must be on x's device, {x.device}; got {info.device}")
    return info


def _check_broadcasts(name: str, shape: tuple[int, ...], target: tuple[int, ...], described: str) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size != wanted and size != 1 for size, wanted in pairs):
        raise ValueError(f"{name} must broadcast to {described}, {target}; got shape {shape}")


def _mask(array: Array, x: ArrayInfo) -> ArrayInfo:
    mask = _companion("mask", array, x)
    if mask.dtype is not BOOL:
        raise TypeError(f"mask must be bool, with True for the elements to keep; got {mask.dtype}")
    _check_broadcasts("mask", mask.shape, x.shape, "x's shape")
    return mask


def _scale_array(array: Array, x: ArrayInfo, axes: tuple[int, ...]) -> ArrayInfo:
    scale = _companion("scale", array, x)
    if scale.dtype is BOOL:
        raise TypeError("scale must be a number, or an array of floats or integers; got bool")
    per_row = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    _check_broadcasts("scale", scale.shape, per_row, "x's shape with length 1 on the reduced axes")
    return scale


def _extras(arrays: Extras, call: Call) -> Extras:
    """Kernels trust these shapes, types and strides, so a rule that gets one wrong must stop here."""
    x, rank = call.x, len(call.x.shape)
    infos = Extras(
        *(
            None if a is None else _companion(name, a, x)
            for name, a in zip(Extras._fields, arrays, strict=True)
        )
    )
    per_slice = tuple(1 if axis in call.axes else size for axis, size in enumerate(x.shape))
    per_token = x.shape[:-1] + (infos.tokens.shape[-1:] if infos.tokens else ())
    wanted = {
        "grad": (x.shape, x.dtype, False),
        "logits": (x.shape, call.result_dtype, False),
        "tokens": (per_token, infos.tokens and infos.tokens.dtype, False),
        "token_weights": (per_token, call.accumulator, True),
        **dict.fromkeys(PER_SLICE, (per_slice, call.accumulator, True)),
    }
    for name, (shape, dtype, dense) in wanted.items():
        info = getattr(infos, name)
        if info is None:
            continue
        if info.shape != shape or info.dtype is not dtype:
            raise ValueError(f"{name} must be {dtype}{list(shape)}; got {info.dtype}{list(info.shape)}")
        row_major = broadcast_strides(shape, dense_strides(shape), rank)
        if dense and 0 not in shape and broadcast_strides(shape, info.strides, rank) != row_major:
            raise ValueError(f"{name} must be row-major; got shape {shape} with strides {info.strides}")
    return infos


def check_out_fits(
    shape: tuple[int, ...], dtype: DType, result_shape: tuple[int, ...], result: DType
) -> None:
    if shape != result_shape:
        raise ValueError(f"out must have the result's shape, {result_shape}; got {shape}")
    if dtype is not result:
        raise TypeError(f"out must have the result's dtype, {result}; got {dtype} (dtype= changes it)")


def _out(array: Array, x: ArrayInfo, dtype: DType) -> ArrayInfo:
    out = _companion("out", array, x)
    check_out_fits(out.shape, out.dtype, x.shape, dtype)
    if overlaps_itself(out.shape, out.strides):
        raise ValueError(
            f"out has elements that share memory (shape {out.shape}, strides {out.strides}); "
            "it must not be a broadcast or overlapping view"
        )
    return out

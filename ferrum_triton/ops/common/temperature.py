"""`temperature=`, which divides the logits last. No primitive knows of it.

a positive number                     folds into the scale and the softcap
any other, for log-probabilities      becomes a scale for each row; those at 0 are then set to their limit
any other, elsewhere                  the call is a fused program
"""

import math
from collections.abc import Sequence
from typing import Any

from ...arrays.adapters import is_instance
from ...core.call import Arrays
from ...core.dtypes import FLOAT32
from ...integrations.route import INTERCEPTING, apply, is_compiling
from ...math import where
from ...runtime import checks
from ...runtime.fused_calls import apply_traced
from ...runtime.op import Op, op_named
from ...trace.fused.values import Value
from ..fuse import fuse
from .fused_entry import check_arrays, is_array, labels_of, run_fused, signed, type_of
from .fused_logits import COLDEST, check_logits, inverse, scaled
from .logits import SCALE

_LEAST_OF_A_MAXIMUM = -50.0  # no slice is long enough for its ties to have a lower log-probability


def apply_tempered(
    op: Op,
    values: Sequence[Any],
    temperature: Any,
    axis: Any,
    keepdims: Any = False,
    dtype: Any = None,
    group: object = None,
) -> Arrays:
    """`apply`, for an op that has a scale and a softcap. `temperature` is as the caller gave it."""
    if type(temperature) is int and temperature == 1:
        return apply(op, values, axis, keepdims, dtype, group)
    x, given = values[0], {op.names[place]: value for place, value in enumerate(values)}
    temperature = checked_temperature(temperature, x, axis)
    if folds(temperature, given["softcap"]):
        return apply(op, _with_folded(given, temperature), axis, keepdims, dtype, group)
    check_arrays(**given, temperature=temperature)
    if type(x) is Value and group is None:
        return apply_traced(op, values, axis, keepdims, dtype, temperature=temperature)
    picks_one = "tokens" in given and getattr(given["tokens"], "ndim", 0) < x.ndim
    if (op.primitive.family == "topk" or "tokens" in given) and not (
        picks_one and given["softcap"] is not None
    ):
        return _by_scale(op, given, temperature, keepdims, group)
    return _by_fusing(op, given, temperature, checks.axis_spec(axis), keepdims, dtype, group)


def checked_temperature(value: Any, x: Any, axis: Any) -> Any:
    """A float, or an array that broadcasts to x with length 1 on the reduced axes."""
    if not is_array(value):
        number = checks.number("temperature", value, ", or an array")
        if not checks.is_within(number, 0, math.nextafter(math.inf, 0)):
            raise ValueError(f"temperature must be a finite number, 0 or more; got {value!r}")
        return number
    check_arrays(x=x, temperature=value)
    if type_of(value).kind == "bool":
        raise TypeError("temperature must be a number, or an array of floats or integers; got bool")
    shape, axes = labels_of(x), checks.axes_of(checks.axis_spec(axis), labels_of(x))
    each = value
    if 0 < value.ndim == x.ndim - len(axes):
        each = value[tuple([None if place in axes else slice(None) for place in range(x.ndim)])]
    slices = tuple([1 if place in axes else shape[place] for place in range(x.ndim)])
    slices = slices if each.ndim == x.ndim else (1,) * x.ndim
    if not (each.broadcasts_to(slices) if type(each) is Value else checks.broadcasts(each.shape, slices)):
        raise ValueError(
            "temperature must have a value for each slice: x's shape without the reduced axes, or with "
            f"length 1 on them; got shape {tuple(value.shape)} for axes {axes} of shape {tuple(x.shape)}"
        )
    return each


def _is_one(temperature: Any) -> bool:
    """A float that changes may pass through 1, and asking would tie a compiled graph to the answer."""
    return isinstance(temperature, float) and _is_constant(temperature) and temperature == 1


def is_positive_number(temperature: Any) -> bool:
    return isinstance(temperature, float) and temperature > COLDEST


def folds(temperature: Any, softcap: Any) -> bool:
    """Whether `folded` serves. A softcap is a constant of a compiled graph, so it must not change."""
    return is_positive_number(temperature) and (softcap is None or _is_constant(temperature))


def folded(x: Any, scale: Any, softcap: Any, temperature: Any) -> tuple[Any, Any]:
    """The scale and the softcap that give the same logits with no temperature."""
    if _is_one(temperature):
        return scale, softcap
    softcap = None if softcap is None else softcap / temperature
    if not (is_array(scale) or is_array(temperature)) or type(x) is Value:
        return _quotient(x, 1.0 if scale is None else scale, temperature), softcap
    check_arrays(x=x, scale=scale)
    if not is_compiling() and INTERCEPTING.get():  # `explain` runs nothing, and is to show the pass over x
        return scale if is_array(scale) else temperature, softcap
    return _scale_over(scale, temperature, "float64" if type_of(x).size == 8 else "float32"), softcap


def _quotient(x: Any, scale: Any, temperature: Any) -> Any:
    """Before 2.13, torch compiles again for each float that Python computes, so arrays divide."""
    if type(x) is Value or not is_compiling():
        return scale / temperature
    from ...integrations.torch.apply_op import float_for_graph

    return float_for_graph(x, scale) / float_for_graph(x, temperature)


def _is_constant(number: float) -> bool:
    if not is_compiling():
        return True
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return has_static_value(number)


def _with_folded(given: dict[str, Any], temperature: Any) -> list[Any]:
    scale, softcap = folded(given["x"], given["scale"], given["softcap"], temperature)
    return list({**given, "scale": scale, "softcap": softcap}.values())


@fuse
def _scale_over(scale: Any, temperature: Any, dtype: str) -> Any:
    if is_array(scale):
        checks.check_kind(SCALE, scale.result_type)
    return (inverse(temperature) * (1 if scale is None else scale)).astype(dtype)


def _by_scale(op: Op, given: dict[str, Any], temperature: Any, keepdims: bool, group: object) -> Arrays:
    """A scale comes before a cap, so capped logits are written out first, unless the cap can be folded."""
    x, warm = given["x"], temperature if is_array(temperature) or temperature > COLDEST else COLDEST
    if given["softcap"] is not None and (is_array(warm) or not _is_constant(warm)):
        capped = _capped(x, given["scale"], given["softcap"], given["mask"])
        given = {**given, "x": capped, "scale": None, "softcap": None}
    results = apply(op, _with_folded(given, warm), -1, keepdims, None, group)
    if is_positive_number(temperature):
        return results

    def limit(result: Any) -> Any:
        has_more_axes = is_array(temperature) and temperature.ndim > result.ndim
        return _limit(result, temperature[..., 0] if has_more_axes else temperature)

    return tuple([limit(each) if type_of(each).is_float else each for each in results])


@fuse
def _capped(x: Any, scale: Any, softcap: float, mask: Any) -> Any:
    check_logits("a log-probability", x=x)
    z = scaled(x, scale, softcap)
    return (z if mask is None else where(mask, z, 0.0)).astype(x.dtype if x.dtype == "float64" else FLOAT32)


@fuse
def _limit(result: Any, temperature: Any) -> Any:
    """Of log-probabilities or an entropy."""
    at_zero = where(result < _LEAST_OF_A_MAXIMUM, -math.inf, result).detached()
    return where(temperature <= COLDEST, at_zero, result).astype(result.dtype)


def _by_fusing(
    op: Op, given: dict[str, Any], temperature: Any, axis: Any, keepdims: Any, dtype: Any, group: object
) -> Arrays:
    x, out = given["x"], given.get("out")
    if is_instance(x, "torch", "Tensor"):
        from ...integrations.torch.route import under_autocast

        dtype = under_autocast(op, list(given.values()), dtype)
    if op.primitive.elementwise and dtype is None:
        dtype = type_of(x).name
    options = op.key, axis, checks.flag("keepdims", keepdims), dtype
    values = [
        None if name == "out" else signed(value) if name == "tokens" else value
        for name, value in given.items()
    ]
    split = [place for place, name in enumerate(op.names, 5) if name in ("x", "mask")]
    results: Arrays = run_fused(_call, group, axis, split, *options, temperature, *values)
    if out is None:
        return results
    checks.check_out_fits(tuple(out.shape), type_of(out), tuple(x.shape), type_of(results[0]))
    out[...] = results[0]
    return (out,)


@fuse
def _call(key: str, axis: Any, keepdims: bool, dtype: Any, temperature: Any, *values: Any) -> Arrays:
    return apply_traced(op_named(key), values, axis, keepdims, dtype, temperature=temperature)

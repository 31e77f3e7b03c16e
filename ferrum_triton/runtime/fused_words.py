"""A primitive's map, monoid and finish, as code on the traced arrays of a fused function."""

import math
from collections.abc import Callable
from typing import Any

from ..backends.interface import implementation
from ..core.call import Arrays
from ..core.primitive import Primitive
from ..trace.fused.derivatives import where
from ..trace.tracer import apply
from .arguments import Arguments

_MAPS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda x: x,
    "absolute": abs,
    "square": lambda x: x * x,
    "nonzero": lambda x: where(x != 0, 1.0, 0.0),
}


def count_of(args: Arguments) -> Any:
    """The elements of each slice that the mask keeps."""
    if args.mask is None:
        return args.x.length(args.axes).to("float")
    return args.mask.to("float").broadcast(args.shape).total(args.axes)


def log_sum(top: Any, rest: Any) -> Any:
    """`log(1 + rest)`. Where there is no distribution it is NaN, and so is its gradient."""
    return apply("log1p", rest + top * 0.0)


def _root(x: Any) -> Any:
    """Flat at 0."""
    return where(x == 0, 0.0, apply("sqrt", x))


def _value(args: Arguments, value: Any) -> Arrays:
    if value.step.value.monoid not in ("max", "min"):
        return (value,)
    if value.kind == "float":
        return (value + 0.0,)  # either zero may win a tie
    low, high = args.x.result_type.limits  # for a slice that is all masked
    return (apply("minimum", apply("maximum", value, low), high).astype(args.x.result_type),)


def _variance(args: Arguments, count: Any, mean: Any, residue: Any, squares: Any) -> Any:
    count = count_of(args) if args.mask is None else count
    freedom = count - args.correction
    return squares / where((freedom > 0) & (count > 0), freedom, math.nan)


_FINISHES: dict[str, Callable[..., Arrays]] = {
    "value": _value,
    "truth": lambda args, value: (value > 0,),
    "magnitude": lambda args, value: (where(value < 0, 0.0, value),),
    "mean": lambda args, total: (total / count_of(args),),
    "sqrt": lambda args, total: (_root(total),),
    "index": lambda args, best, index: (where(index < args.x.length(args.axes), index, 0),),
    "var": lambda args, *state: (_variance(args, *state),),
    "std": lambda args, *state: (_root(_variance(args, *state)),),
    "var_mean": lambda args, *state: (_variance(args, *state), where(state[0] > 0, state[1], math.nan)),
    "log": lambda args, top, rest: (where(abs(top) == math.inf, top, top + apply("log1p", rest)).guarded(),),
}


def by_words(primitive: Primitive, args: Arguments) -> Arrays:
    if primitive.family != "reduce":
        raise TypeError(f"{primitive.name} does not fuse; call it on the fused function's result")
    as_floats = primitive.result_rule == "real" or args.result_dtype.is_float
    x = implementation("ft.fuse", _MAPS, primitive.map)(args.x.to("float") if as_floats else args.x)
    state = x.fold("add" if primitive.monoid == "counted_add" else primitive.monoid, args.axes, args.mask)
    return implementation("ft.fuse", _FINISHES, primitive.finish)(args, *state)

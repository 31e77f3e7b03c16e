"""The functions that `ft.reduction` can trace, beside Python's operators.

Each takes traced values or Python numbers, and gives a traced value.
"""

from math import inf as _inf

from .trace.tracer import Traced as _Traced
from .trace.tracer import apply as _apply

__all__ = [
    "abs",
    "exp",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sqrt",
    "tanh",
    "where",
]

_Value = _Traced | float


def where(condition: _Value, chosen: _Value, other: _Value) -> _Traced:
    """`chosen if condition else other`. Both are computed, and a NaN in the one left out does no harm."""
    return _apply("where", condition, chosen, other)


def minimum(a: _Value, b: _Value) -> _Traced:
    """NaN if either is."""
    return _apply("minimum", a, b)


def maximum(a: _Value, b: _Value) -> _Traced:
    """NaN if either is."""
    return _apply("maximum", a, b)


def abs(x: _Value) -> _Traced:
    return _apply("abs", x)


def exp(x: _Value) -> _Traced:
    return _apply("exp", x)


def log(x: _Value) -> _Traced:
    return _apply("log", x)


def log1p(x: _Value) -> _Traced:
    """`log(1 + x)`, accurate for small x."""
    return where(x == _inf, x, _apply("log1p", x))  # the kernels' own is for finite values


def sqrt(x: _Value) -> _Traced:
    return _apply("sqrt", x)


def tanh(x: _Value) -> _Traced:
    return _apply("tanh", x)


def floor(x: _Value) -> _Traced:
    """A float, as in NumPy."""
    return _apply("floor", x)


def isnan(x: _Value) -> _Traced:
    return _apply("not_equal", x, x)


def isinf(x: _Value) -> _Traced:
    return abs(x) == _inf


def isfinite(x: _Value) -> _Traced:
    return abs(x) < _inf

"""The functions that `ft.fuse` and `ft.reduction` can trace, beside Python's operators.

Each takes traced values or Python numbers, and gives a traced value. To a type checker those are `Any`, so
that a fused function may be annotated with the arrays that it is called on.
"""

from math import inf as _inf
from typing import Any as _Any

from .trace.fused.values import Value as _Array
from .trace.tracer import apply as _apply

__all__ = [
    "abs",
    "clip",
    "exp",
    "expm1",
    "floor",
    "indices",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "logaddexp",
    "maximum",
    "minimum",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sqrt",
    "tanh",
    "where",
]


def where(condition: _Any, chosen: _Any, other: _Any) -> _Any:
    """`chosen if condition else other`. Both are computed, and a NaN in the one left out does no harm."""
    return _apply("where", condition, chosen, other)


def minimum(a: _Any, b: _Any) -> _Any:
    """NaN if either is."""
    return _apply("minimum", a, b)


def maximum(a: _Any, b: _Any) -> _Any:
    """NaN if either is."""
    return _apply("maximum", a, b)


def abs(x: _Any) -> _Any:
    return _apply("abs", x)


def exp(x: _Any) -> _Any:
    return _apply("exp", x)


def log(x: _Any) -> _Any:
    return _apply("log", x)


def log1p(x: _Any) -> _Any:
    """`log(1 + x)`, accurate for small x."""
    return where(x == _inf, x, _apply("log1p", x))  # the kernels' own is for finite values


def sqrt(x: _Any) -> _Any:
    return _apply("sqrt", x)


def tanh(x: _Any) -> _Any:
    return _apply("tanh", x)


def floor(x: _Any) -> _Any:
    """A float, as in NumPy."""
    return _apply("floor", x)


def round(x: _Any) -> _Any:
    """The nearest whole number, and of two the even one, as a float."""
    return _apply("round", x)


def rsqrt(x: _Any) -> _Any:
    return _apply("rsqrt", x)


def expm1(x: _Any) -> _Any:
    """`exp(x) - 1`, accurate for small x."""
    return _apply("expm1", x)


def sigmoid(x: _Any) -> _Any:
    return _apply("sigmoid", x)


def logaddexp(a: _Any, b: _Any) -> _Any:
    """`log(exp(a) + exp(b))`, with no overflow."""
    return _apply("logaddexp", a, b)


def clip(x: _Any, low: _Any = None, high: _Any = None) -> _Any:
    """None is no bound. As in torch, x keeps its gradient on a bound."""
    x = x if low is None else where(_apply("less", x, low) | isnan(low), low, x)
    return x if high is None else where(_apply("less", high, x) | isnan(high), high, x)


def sign(x: _Any) -> _Any:
    """-1, 0 or 1, or NaN for NaN."""
    return where(_apply("less", 0, x), 1, where(_apply("less", x, 0), -1, _apply("multiply", x, 0)))


def indices(x: _Any, axis: int) -> _Any:
    """Each element's position along that axis, as int64 in x's shape. Only `ft.fuse` has axes."""
    if not isinstance(x, _Array):
        raise TypeError(
            "ft.math.indices takes an array of a fused function; in ft.reduction, map takes an index"
        )
    if type(axis) is not int:
        raise TypeError(f"axis must be an integer; got {axis!r}")
    return x.indices(x.axes(axis))


def isnan(x: _Any) -> _Any:
    return _apply("not_equal", x, x)


def isinf(x: _Any) -> _Any:
    return abs(x) == _inf


def isfinite(x: _Any) -> _Any:
    return abs(x) < _inf

"""Reductions. They share these arguments:

x: a torch tensor, an MLX array or a NumPy array, with any strides. The result is of the same kind.
axis, or dim: an axis, several, or None for all of them.
keepdims, or keepdim: keep the reduced axes, with length 1.
dtype: the result's type, as the framework's object or its name. It makes no converted copy of x.
mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.
"""

import math
from typing import Any, SupportsIndex

from .. import normalize, ops
from ..core.call import Array, Operands
from ..gradients import apply
from .spelling import FALSE, NONE, Axis, Omitted, axis_and_keepdims

_NORMS = {1: ops.NORM_1, 2: ops.NORM_2, math.inf: ops.NORM_INF}


def sum(
    x: Array,
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: object = None,
    mask: Array | None = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The sum over `axis`. Halves accumulate in float32; bools and integers give int64, which wraps."""
    return _reduce(ops.SUM, Operands(x, mask), axis, dim, keepdims, keepdim, dtype)


def prod(
    x: Array,
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: object = None,
    mask: Array | None = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The product over `axis`, with the same types as `sum`."""
    return _reduce(ops.PROD, Operands(x, mask), axis, dim, keepdims, keepdim, dtype)


def mean(
    x: Array,
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: object = None,
    mask: Array | None = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The mean over `axis` of the elements that `mask` keeps. Integers give float32."""
    op = ops.MEAN if mask is None else ops.MASKED_MEAN
    return _reduce(op, Operands(x, mask), axis, dim, keepdims, keepdim, dtype)


def max(
    x: Array,
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Array | None = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The largest value over `axis`, or NaN if there is one. A fully masked slice gives the lowest value."""
    return _reduce(ops.MAX, Operands(x, mask), axis, dim, keepdims, keepdim)


def min(
    x: Array,
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Array | None = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The smallest value over `axis`, or NaN if there is one. A fully masked slice gives the highest."""
    return _reduce(ops.MIN, Operands(x, mask), axis, dim, keepdims, keepdim)


def argmax(
    x: Array,
    axis: SupportsIndex | None = NONE,
    *,
    keepdims: bool = FALSE,
    dim: SupportsIndex | None = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The int64 index of the first NaN, else of the first maximum. `axis=None` gives a row-major index."""
    return _reduce(ops.ARGMAX, Operands(x), axis, dim, keepdims, keepdim)


def argmin(
    x: Array,
    axis: SupportsIndex | None = NONE,
    *,
    keepdims: bool = FALSE,
    dim: SupportsIndex | None = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The int64 index of the first NaN, else of the first minimum. `axis=None` gives a row-major index."""
    return _reduce(ops.ARGMIN, Operands(x), axis, dim, keepdims, keepdim)


def any(
    x: Array, axis: Axis = NONE, *, keepdims: bool = FALSE, dim: Axis = NONE, keepdim: bool = FALSE
) -> Array:
    """Whether any element over `axis` is nonzero. NaN counts as nonzero."""
    return _reduce(ops.ANY, Operands(x), axis, dim, keepdims, keepdim)


def all(
    x: Array, axis: Axis = NONE, *, keepdims: bool = FALSE, dim: Axis = NONE, keepdim: bool = FALSE
) -> Array:
    """Whether every element over `axis` is nonzero. NaN counts as nonzero."""
    return _reduce(ops.ALL, Operands(x), axis, dim, keepdims, keepdim)


def var(
    x: Array,
    axis: Axis = NONE,
    *,
    correction: float = 0,
    keepdims: bool = FALSE,
    dtype: object = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The variance over `axis`, divided by `count - correction`; NaN when that is not positive."""
    return _reduce(ops.VAR, _corrected(x, correction), axis, dim, keepdims, keepdim, dtype)


def std(
    x: Array,
    axis: Axis = NONE,
    *,
    correction: float = 0,
    keepdims: bool = FALSE,
    dtype: object = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The square root of `var`."""
    return _reduce(ops.STD, _corrected(x, correction), axis, dim, keepdims, keepdim, dtype)


def var_mean(
    x: Array,
    axis: Axis = NONE,
    *,
    correction: float = 0,
    keepdims: bool = FALSE,
    dtype: object = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> tuple[Array, Array]:
    """`(var, mean)` over `axis`, from one pass."""
    return _reduce(ops.VAR_MEAN, _corrected(x, correction), axis, dim, keepdims, keepdim, dtype)  # type: ignore[no-any-return]


def norm(
    x: Array,
    axis: Axis = NONE,
    *,
    ord: float = 2,
    keepdims: bool = FALSE,
    dtype: object = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """The vector norm over `axis`, of order 1, 2 or `math.inf`."""
    op = _NORMS.get(ord) if normalize.is_number(ord) else None
    if op is None:
        raise ValueError(f"ord must be 1, 2 or math.inf; got {ord!r}")
    return _reduce(op, Operands(x), axis, dim, keepdims, keepdim, dtype)


def logsumexp(
    x: Array,
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: object = None,
    mask: Array | None = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Array:
    """`log(sum(exp(x)))` over `axis`, with no overflow. Integers give float32."""
    return _reduce(ops.LOGSUMEXP, Operands(x, mask), axis, dim, keepdims, keepdim, dtype)


def _corrected(x: Array, correction: object) -> Operands:
    return Operands(x, None, 1.0, None, normalize.correction(correction))  # a keyword is slower


def _reduce(
    op: ops.Op, operands: Operands, axis: Any, dim: Any, keepdims: Any, keepdim: Any, dtype: object = None
) -> Any:
    if type(dim) is Omitted and type(keepdim) is Omitted:  # the usual call, which this spares three more
        axis = None if type(axis) is Omitted else axis
        keepdims = False if type(keepdims) is Omitted else keepdims
    else:
        axis, keepdims = axis_and_keepdims(axis, dim, keepdims, keepdim)
    return apply(op, operands, axis, keepdims, dtype)

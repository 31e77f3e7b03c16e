"""var, std and var_mean."""

import math
from typing import Any, Literal

from ..arrays.plain import Slices
from ..core.call import Array, Arrays
from ..core.dtypes import FLOAT64, wide
from ..core.operands import MASK, Operand, X
from ..core.primitive import Primitive
from ..runtime import checks
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public, register
from .common.affine import AFFINE
from .common.hints import ArrayLike, Axis, DTypeLike, Mask, Result
from .common.slices import across, over_ranks, select, shard_length, total_across
from .common.slopes import Slope, SlopedOp, kept_x, over_length
from .common.spelling import FALSE, NONE, reduce
from .sums import count_kept, count_of

_OPERANDS = X, MASK, Operand("correction", "number")


def _primitive(name: Literal["var", "std", "var_mean"], results: int = 1) -> Primitive:
    return Primitive(
        name, "identity", "moments", name, "real", math.nan, "reduce", _OPERANDS, (None,) * results
    )


# `(var, mean, what rounding took from the mean)`.
STATS_MOMENTS = Primitive(
    "var_mean",
    "identity",
    "moments",
    "stats_moments",
    "real",
    math.nan,
    "reduce",
    _OPERANDS,
    (None,) * 3,
    "_stats",
)
register(STATS_MOMENTS)


class Moments(SlopedOp):
    """The state is that of STATS_MOMENTS, and under a mask the count."""

    other_passes = {STATS_MOMENTS: {}}

    @property
    def is_std(self) -> bool:
        return self.primitive.finish == "std"

    def define(self, slices: Slices) -> Arrays:
        variance, mean = _plain_moments(slices)
        return (slices.root(variance) if self.is_std else variance, mean)[: len(self.primitive.results)]

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        """Centring loses digits as the mean grows."""
        variance, mean = _plain_moments(slices)
        if self.is_std:
            return (slices.root(variance + mean * mean),)
        of_variance = variance + slices.lib.minimum(mean * mean, abs(mean))
        return (of_variance, slices.total(abs(slices.x)) / slices.count())[: len(results)]

    def gradient_error_scale(self, slices: Slices, grad: Array) -> Array:
        """A variance's is a difference from the mean, which may be all that there is."""
        return 0 if self.is_std else abs(grad * _plain_moments(slices)[1]) * 2 / slices.count()

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        state = xp.launch(STATS_MOMENTS, args.axes, True, args.accumulator.name, **args.operands)
        moments = state[: len(self.primitive.results)]
        results = xp.formula(
            _root if self.is_std else _copies, *moments, dtypes=[args.result_dtype] * len(moments)
        )
        counts = () if args.mask is None else (count_kept(xp, args),)
        return tuple(result.reshape(args.reduced_shape) for result in results), (*state, *counts)

    def fused(self, args: Arguments) -> tuple[str, ...]:
        return ("x",)

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        (var, mean, residue, *counts), dtype = tape.state, wide(tape.element)
        grad, *of_mean = (each.reshape(tape.slices) for each in grads)
        centre = xp.dense(mean, dtype)
        weight, offset = xp.formula(
            _weight_and_offset,
            grad,
            of_mean[0] if of_mean else None,
            var if self.is_std else None,
            counts[0] if counts else tape.length,
            tape.correction,
            residue,
            *((None, None) if xp.dtype(mean) is dtype else (mean, centre)),
            dtypes=[dtype, dtype],
        )
        return xp.launch(
            AFFINE, tape.axes, x=tape.x, mask=tape.mask, weight=weight, centre=centre, offset=offset
        )

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        mask, correction = tape.mask, tape.correction
        if mask is None:
            count, freedom = tape.length, tape.length - correction if tape.length > correction else math.nan
        else:  # a fully masked slice has no slope, and its divisors only have to be harmless
            kept = count_of(xp, tape, mask)
            count = xp.lib.clip(kept, 1, None)
            freedom = xp.lib.where(
                kept > correction, kept - correction, xp.lib.where(kept == 0, count, math.nan)
            )
        # `mean` would overflow on large constant data. The second step removes what rounding left.
        centred = select(xp, mask, kept_x(xp, tape) - across(xp, tape, VAR_MEAN.again(xp, tape)[1]))
        centred = centred - total_across(xp, tape, centred) / (
            count if mask is None else across(xp, tape, count)
        )
        if self.is_std:
            spread = self.again(xp, tape)[0]
            return (
                over_length(
                    xp, tape, centred, (spread if mask is None else select(xp, kept > 0, spread)) * freedom
                ),
            )
        return (Slope(centred, freedom / 2, mask), Slope(None, count, mask))[: len(self.primitive.results)]

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        """In float64: a float32 mean has lost the digits by which the shards' means differ."""
        torch, uncorrected = xp.lib, {**args.operands, "correction": 0.0}
        local = xp.launch(VAR_MEAN.primitive, args.axes, True, FLOAT64.name, **uncorrected)
        own_count = shard_length(xp, args) if args.mask is None else count_kept(xp, args)
        variances, means, counts = split.gather(*local, own_count)
        count, held = over_ranks(counts).double(), counts > 0
        origin = torch.where(held, means, -math.inf).amax(0)  # so that equal means differ by exactly 0
        mean = origin + over_ranks(torch.where(held, (means - origin) * counts, 0)) / count
        squares = over_ranks(torch.where(held, (variances + (means - mean).square()) * counts, 0))
        var = squares / torch.where(count > max(args.correction, 0), count - args.correction, math.nan)
        results = (var.sqrt() if self.is_std else var, mean)[: len(self.primitive.results)]
        return results, (var, mean, torch.zeros_like(mean), count)


def _plain_moments(slices: Slices) -> Arrays:
    origin = slices.largest(slices.kept(slices.x, -math.inf))  # so that constant data has an exact mean
    mean = origin + slices.total(slices.kept(slices.x - origin)) / slices.count()
    freedom = slices.count() - slices.given.get("correction", 0) * slices.lib.ones_like(mean)
    return slices.total(slices.kept(slices.x - mean) ** 2) / freedom, mean


def _root(lib: Any, var: Array) -> Arrays:
    return (lib.sqrt(var),)


def _copies(lib: Any, *moments: Array) -> Arrays:
    return moments


def _weight_and_offset(
    lib: Any,
    grad: Array,
    grad_of_mean: Array | None,
    var: Array | None,  # for std
    count: Array,
    correction: Array,
    residue: Array,
    mean: Array | None,  # where it is wider than the centre that the kernel takes
    centre: Array,
) -> Arrays:
    freedom = lib.where(count > correction, count - correction, math.nan)
    weight = grad / (freedom / 2) if var is None else lib.where(var == 0, 0, grad / (lib.sqrt(var) * freedom))
    offset = -weight * (residue if mean is None else residue + (mean - centre))
    return weight, offset if grad_of_mean is None else grad_of_mean / count + offset


def _correction(value: object) -> float:
    result = checks.number("correction", value)
    if not checks.is_within(abs(result), 0, math.nextafter(math.inf, 0)):
        raise ValueError(f"correction must be a finite number; got {value!r}")
    return result


VAR, STD, VAR_MEAN = (
    Moments(_primitive("var")),
    Moments(_primitive("std")),
    Moments(_primitive("var_mean", 2)),
)


@public(VAR)
def var(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    correction: float = 0,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The variance over `axis`, from centred moments.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        correction: the divisor is the count less this. Where that is not positive, the variance is NaN.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind, never negative. Bools and integers give float32.

    Example:
        >>> ft.var(np.arange(4.0))
        array(1.25)
    """
    values = x, mask, _correction(correction)
    result: Result = reduce(VAR, values, axis, dim, keepdims, keepdim, dtype)
    return result


@public(STD)
def std(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    correction: float = 0,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The standard deviation over `axis`: the square root of `var`.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        correction: the divisor is the count less this. Where that is not positive, the variance is NaN.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind. Bools and integers give float32.

    Example:
        >>> ft.std(np.arange(4.0))
        array(1.11803399)
    """
    values = x, mask, _correction(correction)
    result: Result = reduce(STD, values, axis, dim, keepdims, keepdim, dtype)
    return result


@public(VAR_MEAN)
def var_mean(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    correction: float = 0,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> tuple[Result, Result]:
    """The variance and the mean over `axis`, from one pass.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        correction: the divisor is the count less this. Where that is not positive, the variance is NaN.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        `(var, mean)`, both arrays of x's kind. Bools and integers give float32.

    Example:
        >>> ft.var_mean(np.arange(4.0))
        (array(1.25), array(1.5))
    """
    values = x, mask, _correction(correction)
    result: tuple[Result, Result] = reduce(VAR_MEAN, values, axis, dim, keepdims, keepdim, dtype)
    return result

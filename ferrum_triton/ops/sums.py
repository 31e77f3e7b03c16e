"""sum and mean."""

import math
from collections.abc import Mapping
from typing import Any

from ..arrays.plain import Slices
from ..core.call import Array, Arrays
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public
from .common.hints import ArrayLike, Axis, DTypeLike, Mask, Result
from .common.slices import over_ranks
from .common.slopes import Slope, SlopedOp, of_shard
from .common.spelling import FALSE, NONE, reduce


class Sum(SlopedOp):
    widened_by_autocast: tuple[str, ...] = ("gpu",)

    def define(self, slices: Slices) -> Arrays:
        return (slices.total(slices.x),)

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        return (slices.total(abs(slices.x)),)

    def reads_x(self, operands: Mapping[str, Any]) -> bool:
        return False

    def fused(self, args: Arguments) -> tuple[str, ...]:
        return ("x",) if args.mask is None else ()

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        return (xp.broadcast(xp.cast(grads[0].reshape(tape.slices), tape.element), tape.shape),)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (Slope(support=tape.mask),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        return (over_ranks(*split.gather(of_shard(xp, self.primitive, args))),), ()


class Mean(Sum):
    widened_by_autocast = ()

    def define(self, slices: Slices) -> Arrays:
        return (slices.total(slices.x) / slices.count(),)

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        return (slices.total(abs(slices.x)) / slices.count(),)

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        (share,) = xp.formula(_share, grads[0].reshape(tape.slices), tape.length, dtypes=[tape.element])
        return (xp.broadcast(share, tape.shape),)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (Slope(divisor=tape.length) if tape.mask is None else shared_among(xp, tape, tape.mask),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        total = of_shard(xp, SUM.primitive, args)
        if args.mask is None:
            return (over_ranks(*split.gather(total)) / split.length(args.axes),), ()
        totals, counts = split.gather(total, count_kept(xp, args))
        return (over_ranks(totals) / over_ranks(counts),), ()


def _share(lib: Any, grad: Array, count: Array) -> Arrays:
    return (grad / count,)


def count_kept(xp: Steps, args: Arguments) -> Array:
    """The elements of each slice that the mask keeps."""
    return xp.launch(SUM.primitive, args.axes, x=xp.broadcast(args.mask, args.shape))[0]


def count_of(xp: Namespace, tape: Tape, support: Array) -> Array:
    """The same of any mask, as a float, for a composite rule."""
    return xp.call(SUM, tape.axes, True, tape.accumulator.name, x=xp.broadcast(support, tape.shape))[0]


def shared_among(xp: Namespace, tape: Tape, support: Array) -> Slope:
    return Slope(divisor=xp.lib.clip(count_of(xp, tape, support), 1, None), support=support)


SUM = Sum(Primitive("sum", "identity", "add", "value", "total", 0))
MEAN = Mean(Primitive("mean", "identity", "add", "mean", "real", math.nan))
MASKED_MEAN = Mean(Primitive("mean", "identity", "counted_add", "mean", "real", math.nan, variant="_masked"))


@public(SUM)
def sum(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The sum over `axis`.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind. Halves accumulate in float32; bools and integers give int64, which wraps.

    Example:
        >>> ft.sum(np.array([[1, 2], [3, 4]]), axis=0)
        array([4, 6])
    """
    result: Result = reduce(SUM, (x, mask), axis, dim, keepdims, keepdim, dtype)
    return result


@public(MEAN, MASKED_MEAN)
def mean(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The mean over `axis` of the elements that `mask` keeps.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind, with NaN for a slice of no elements. Bools and integers give float32.

    Example:
        >>> ft.mean(np.array([1.0, 2.0, 9.0]), mask=np.array([True, True, False]))
        array(1.5)
    """
    result: Result = reduce(
        MEAN if mask is None else MASKED_MEAN, (x, mask), axis, dim, keepdims, keepdim, dtype
    )
    return result

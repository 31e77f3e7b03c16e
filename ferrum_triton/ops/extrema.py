"""max and min, and argmax and argmin."""

import math
from typing import Any, SupportsIndex

from ..arrays.plain import Slices
from ..core.call import Array, Arrays, Axes, reduced_shape
from ..core.dtypes import INT64
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Op, Split, public
from .common.hints import ArrayLike, Axis, Mask, Result
from .common.slices import both
from .common.slopes import Slope, SlopedOp
from .common.spelling import FALSE, NONE, reduce
from .sums import shared_among

_NO_INDEX = 2**63 - 1


class Extreme(SlopedOp):
    reads_results = True

    def define(self, slices: Slices) -> Arrays:
        lowest, highest = map(float, slices.element.limits)
        if self.primitive.monoid == "max":
            return (slices.largest(slices.kept(slices.x, lowest)),)
        return (-slices.largest(-slices.kept(slices.x, highest)),)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        ties = xp.lib.logical_or(tape.x == tape.results[0].reshape(tape.slices), xp.lib.isnan(tape.x))
        return (shared_among(xp, tape, both(xp, ties, tape.mask)),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        (values,) = split.gather(self.of_shard(xp, args))
        return xp.launch(self.primitive, (0,), False, x=values), ()

    def of_shard(self, xp: Namespace, args: Arguments) -> Array:
        if not args.x.numel():
            return self.identity(xp, args)
        return xp.launch(self.primitive, args.axes, x=args.x, mask=args.mask)[0]

    def identity(self, xp: Namespace, args: Arguments) -> Array:
        return xp.full(args.x, args.slices, args.element.limits[self.primitive.monoid == "min"], args.element)


class ArgExtreme(Op):
    """It takes one axis, or all."""

    def __init__(self, primitive: Primitive, extreme: Extreme) -> None:
        super().__init__(primitive)
        self.extreme = extreme

    def define(self, slices: Slices) -> Arrays:
        signed = slices.x if self.primitive.monoid == "argmax" else -slices.x
        return (slices.kept(signed, -math.inf).argmax(-1)[..., None],)

    def batched(
        self, xp: Namespace, axes: Axes, keepdims: bool, dtype: str | None, **operands: Any
    ) -> Arrays:
        if len(axes) == 1:
            return xp.call(self, axes, keepdims, **operands)
        shape = operands["x"].shape
        rows = shape[0], math.prod(shape[1:])
        flat = {
            name: xp.broadcast(each, shape).reshape(rows)
            for name, each in operands.items()
            if each is not None
        }
        return (xp.call(self, (1,), **flat)[0].reshape(reduced_shape(shape, axes, keepdims)),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        torch = xp.lib
        values, indexes = split.gather(*self._best_of_shard(xp, split, args))
        (best,) = xp.launch(self.extreme.primitive, (0,), x=values)
        wins = (_comparable(torch, values) == _comparable(torch, best)) | _comparable(torch, values).isnan()
        index = torch.where(wins, indexes, _NO_INDEX).amin(0)
        return (torch.where(index == _NO_INDEX, 0, index),), ()

    def _best_of_shard(self, xp: Namespace, split: Split, args: Arguments) -> Arrays:
        """The value, and its index in the whole slice. A slice with no elements has a losing pair."""
        torch, x, axes, identity = xp.lib, args.x, args.axes, self.extreme.identity(xp, args)
        if not x.numel():
            return identity, xp.full(x, args.slices, _NO_INDEX, INT64)
        (index,) = xp.launch(self.primitive, axes, x=x, mask=args.mask)

        def at_index(array: Array) -> Array:
            return array.gather(axes[0], index) if len(axes) == 1 else array.take(index)

        value, whole = at_index(_comparable(torch, x)), split.whole_index(index, x.shape, axes)
        if args.mask is not None:
            kept = at_index(args.mask.expand(x.shape))
            value, whole = value.where(kept, _comparable(torch, identity)), whole.where(kept, _NO_INDEX)
        return value.view(x.dtype), whole


def _comparable(torch: Any, array: Array) -> Array:
    """torch can neither index nor compare most unsigned types."""
    return (
        array if array.is_floating_point() else array.view(getattr(torch, f"int{8 * array.element_size()}"))
    )


def _one_axis(op: Op, axis: object) -> object:
    if isinstance(axis, (tuple, list)):
        raise TypeError(f"{op.name} takes one axis or None; got axis={tuple(axis)}")
    return axis


MAX = Extreme(Primitive("max", "identity", "max", "value", "same", None))
MIN = Extreme(Primitive("min", "identity", "min", "value", "same", None))
ARGMAX = ArgExtreme(Primitive("argmax", "identity", "argmax", "index", "index", None), MAX)
ARGMIN = ArgExtreme(Primitive("argmin", "identity", "argmin", "index", "index", None), MIN)


@public(MAX)
def max(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The largest value over `axis`, or NaN if there is one.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind and type, without indices. A fully masked slice gives the type's lowest value.

    Example:
        >>> ft.max(np.array([[1, 5], [3, 4]]), axis=1)
        array([5, 4])
    """
    result: Result = reduce(MAX, (x, mask), axis, dim, keepdims, keepdim)
    return result


@public(MIN)
def min(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The smallest value over `axis`, or NaN if there is one.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind and type, without indices. A fully masked slice gives the type's highest value.

    Example:
        >>> ft.min(np.array([[1, 5], [3, 4]]), axis=1)
        array([1, 3])
    """
    result: Result = reduce(MIN, (x, mask), axis, dim, keepdims, keepdim)
    return result


@public(ARGMAX)
def argmax(
    x: ArrayLike[Result],
    axis: SupportsIndex | None = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Mask = None,
    dim: SupportsIndex | None = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The index of the first NaN along `axis`, or else of the first maximum.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: one axis, or None for an index into the row-major flattening. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An int64 array of x's kind. A fully masked slice gives 0.

    Example:
        >>> ft.argmax(np.array([[1, 5], [4, 4]]), axis=1)
        array([1, 0])
    """
    result: Result = reduce(
        ARGMAX, (x, mask), _one_axis(ARGMAX, axis), _one_axis(ARGMAX, dim), keepdims, keepdim
    )
    return result


@public(ARGMIN)
def argmin(
    x: ArrayLike[Result],
    axis: SupportsIndex | None = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Mask = None,
    dim: SupportsIndex | None = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The index of the first NaN along `axis`, or else of the first minimum.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: one axis, or None for an index into the row-major flattening. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An int64 array of x's kind. A fully masked slice gives 0.

    Example:
        >>> ft.argmin(np.array([[1, 5], [4, 4]]), axis=1)
        array([0, 0])
    """
    result: Result = reduce(
        ARGMIN, (x, mask), _one_axis(ARGMIN, axis), _one_axis(ARGMIN, dim), keepdims, keepdim
    )
    return result

"""prod."""

import math
import operator

from ..arrays.plain import Slices
from ..core.call import Array, Arrays
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, public
from .common.hints import ArrayLike, Axis, DTypeLike, Mask, Result
from .common.slices import over_ranks, per_slice
from .common.slopes import Slope, SlopedOp, of_shard
from .common.spelling import FALSE, NONE, reduce


class Prod(SlopedOp):
    widened_by_autocast = ("cpu", "gpu")

    def define(self, slices: Slices) -> Arrays:
        return (slices.kept(slices.x, 1).prod(-1)[..., None],)

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        """Every element adds a rounding."""
        return (abs(results[0]) * max(slices.x.shape[-1] / 100, 1),)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        x, axes, last = xp.cast(tape.x, tape.accumulator), tape.axes, len(tape.shape) - 1
        x = x if tape.mask is None else xp.lib.where(tape.mask, x, 1)
        for axis in reversed(axes):
            x, last = xp.lib.moveaxis(x, axis, last), last - 1
        slices = x.reshape((*x.shape[: last + 1], math.prod(x.shape[last + 1 :])))
        others = xp.products_of_others(slices).reshape(x.shape)
        for position, axis in enumerate(axes, last + 1):
            others = xp.lib.moveaxis(others, position, axis)
        return (Slope(others, support=tape.mask),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        """The state is the product of the other shards."""
        (products,) = split.gather(of_shard(xp, self.primitive, args))
        others = products.clone()
        others[split.position].fill_(1)
        return (over_ranks(products, operator.mul),), (over_ranks(others, operator.mul),)

    def backward_of_shard(self, xp: Namespace, split: Split, tape: Tape, grads: Arrays) -> Array:
        if not tape.x.numel():
            return xp.lib.zeros_like(tape.x)
        return self.vjp(xp, tape, (per_slice(xp, tape, grads[0]) * tape.state[0],), ("x",))["x"]


PROD = Prod(Primitive("prod", "identity", "multiply", "value", "total", 1))


@public(PROD)
def prod(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The product over `axis`.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind, of the type that `sum` gives.

    Example:
        >>> ft.prod(np.array([[1, 2], [3, 4]]), axis=1)
        array([ 2, 12])
    """
    result: Result = reduce(PROD, (x, mask), axis, dim, keepdims, keepdim, dtype)
    return result

"""norm, of order 1, 2 and infinity."""

import math
from typing import Any

from ..arrays.formulas import unchanged
from ..arrays.plain import Slices
from ..core.call import Array, Arrays
from ..core.dtypes import wide
from ..core.primitive import Primitive
from ..runtime import checks
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public
from ..trace.fused.values import Value
from .common.affine import AFFINE
from .common.hints import ArrayLike, Axis, DTypeLike, Mask, Result
from .common.slices import both, over_ranks
from .common.slopes import Slope, SlopedOp, kept_x, of_shard, over_length
from .common.spelling import FALSE, NONE, reduce
from .sums import shared_among


class Norm(SlopedOp):
    widened_by_autocast = ("gpu",)


class Norm1(Norm):
    chosen_by = {"ord": 1}

    def define(self, slices: Slices) -> Arrays:
        return (slices.total(abs(slices.x)),)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (Slope(xp.lib.sign(kept_x(xp, tape)), support=tape.mask),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        return (over_ranks(*split.gather(of_shard(xp, self.primitive, args))),), ()


class Norm2(Norm):
    chosen_by = {"ord": 2}

    def define(self, slices: Slices) -> Arrays:
        return (slices.root(slices.total(slices.x * slices.x)),)

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        (length,) = xp.launch(self.primitive, args.axes, True, args.accumulator.name, **args.operands)
        (result,) = xp.formula(unchanged, length, dtypes=[args.result_dtype])
        return (result.reshape(args.reduced_shape),), (length,)

    def fused(self, args: Arguments) -> tuple[str, ...]:
        return ("x",)

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        (weight,) = xp.formula(
            _weight, grads[0].reshape(tape.slices), *tape.state, dtypes=[wide(tape.element)]
        )
        return xp.launch(AFFINE, tape.axes, **tape.operands, weight=weight)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (over_length(xp, tape, kept_x(xp, tape), *self.again(xp, tape)),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        (lengths,) = split.gather(of_shard(xp, self.primitive, args))
        length = over_ranks(lengths.double().square()).sqrt()
        return (length.clone(),), (length,)


class NormInf(Norm):
    chosen_by = {"ord": math.inf}

    def define(self, slices: Slices) -> Arrays:
        return (slices.largest(abs(slices.x)),)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        x, (largest,) = kept_x(xp, tape), self.again(xp, tape)  # the result may have been rounded
        ties = both(xp, xp.lib.logical_or(abs(x) == largest, xp.lib.isnan(x)), tape.mask)
        return (shared_among(xp, tape, ties)._replace(factor=xp.lib.sign(x)),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        return (split.gather(of_shard(xp, self.primitive, args))[0].amax(0),), ()


def _weight(lib: Any, grad: Array, length: Array) -> Arrays:
    return (lib.where(length == 0, 0, grad / length),)


BY_ORDER = {
    2: Norm2(Primitive("norm", "square", "add", "sqrt", "real", 0, variant="_2")),
    1: Norm1(Primitive("norm", "absolute", "add", "value", "real", 0, variant="_1")),
    math.inf: NormInf(Primitive("norm", "absolute", "max", "magnitude", "real", 0, variant="_inf")),
}


@public(*BY_ORDER.values())
def norm(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    ord: float = 2,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """The vector norm over `axis`, however many axes that is.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        ord: 1, 2 or `math.inf`.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind, with 0 for a slice of no elements. Bools and integers give float32.

    Example:
        >>> ft.norm(np.array([3.0, -4.0]))
        array(5.)
    """
    op = BY_ORDER.get(ord) if checks.is_number(ord) else None
    if op is None and issubclass(type(ord), Value):
        raise TypeError(
            "ord must be known as a function is traced, and a float argument is not. Pass an integer, or "
            "write math.inf in the function"
        )
    if op is None:
        raise ValueError(f"ord must be 1, 2 or math.inf; got {ord!r}")
    result: Result = reduce(op, (x, mask), axis, dim, keepdims, keepdim, dtype)
    return result

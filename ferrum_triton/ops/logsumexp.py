"""logsumexp."""

import math

from ..arrays.plain import Slices
from ..core.call import Array, Arrays
from ..core.dtypes import wide
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public
from .common.hints import ArrayLike, Axis, DTypeLike, Mask, Result
from .common.logits import STATS, logits_backward, stats_primitive
from .common.logits_rules import LogitsOp
from .common.slices import both
from .common.slopes import of_shard
from .common.spelling import FALSE, NONE, reduce
from .common.split_logits import merge_stats, shard_stats
from .softmax import SOFTMAX

# The third value is `top * gain + log_sum`, or `top` where that is not finite.
STATS_LOGSUMEXP = stats_primitive("stats_logsumexp", "logsumexp", 3)


class LogSumExp(LogitsOp):
    widened_by_autocast = ("gpu",)
    other_passes = {STATS_LOGSUMEXP: {}}

    def define(self, slices: Slices) -> Arrays:
        return (slices.log_sum(),)

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        top, log_sum, result = xp.launch(
            STATS_LOGSUMEXP, args.axes, True, args.accumulator.name, **args.operands
        )
        return (xp.cast(result, args.result_dtype).reshape(args.reduced_shape),), (top, log_sum)

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        return logits_backward(xp, tape, weight=xp.dense(grads[0].reshape(tape.slices), wide(tape.element)))

    def support(self, xp: Namespace, tape: Tape) -> Array:
        """Masked, a row of only -inf has probabilities of 0 rather than NaN."""
        return both(xp, tape.x != -math.inf, tape.mask)

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        return SOFTMAX.of_logits(xp, tape)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        if args.element.is_float:
            state = shard_stats(xp, STATS, args)
        else:  # which the statistics do not take
            state = (total := of_shard(xp, self.primitive, args)), xp.lib.zeros_like(total)
        merged = merge_stats(xp, split, args, *state)
        return (merged.logsumexp,), merged[:2]


LOGSUMEXP = LogSumExp(Primitive("logsumexp", "identity", "logsumexp", "log", "real", -math.inf))


@public(LOGSUMEXP)
def logsumexp(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    dtype: DTypeLike = None,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """`log(sum(exp(x)))` over `axis`, with no overflow.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        dtype: the result's type, as the framework's object or its name. x is not converted first.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        An array of x's kind, with -inf for a slice of no elements. Bools and integers give float32.

    Example:
        >>> ft.logsumexp(np.array([1000.0, 1000.0]))
        array(1000.69314718)
    """
    result: Result = reduce(LOGSUMEXP, (x, mask), axis, dim, keepdims, keepdim, dtype)
    return result

"""entropy."""

import math
from typing import Any

from ..arrays.formulas import unchanged
from ..arrays.plain import Slices
from ..core.call import Array, Arrays, Shape
from ..core.dtypes import wide
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public
from .common.fused_logits import entropy_of, logits
from .common.hints import ArrayLike, Axis, Mask, Result, Scale, Temperature
from .common.logits import checked_scale, checked_softcap, logits_backward, stats_primitive
from .common.logits_rules import LogitsOp
from .common.slices import over_ranks, select, total_across
from .common.spelling import FALSE, LAST, reduce
from .common.split_logits import Merged, merge_stats, shard_stats
from .softmax import LOG_SOFTMAX

# The third value is `-sum(p * log p)`, to which `u = -inf` adds 0. It is NaN where `log_sum` is.
STATS_ENTROPY = stats_primitive("stats_entropy", "entropy", 3)


class Entropy(LogitsOp):
    saves_state = True

    def define(self, slices: Slices) -> Arrays:
        log_p = slices.log_p()
        terms = slices.lib.exp(log_p) * slices.kept(log_p)
        return (slices.lib.where(slices.log_sum() == -math.inf, math.nan, -slices.total(terms)),)

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        return (args.reduced_shape,)

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        return (xp.launch(STATS_ENTROPY, args.axes, **args.operands)[2].reshape(args.reduced_shape),)

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        state = xp.launch(STATS_ENTROPY, args.axes, **args.operands)
        (result,) = xp.formula(unchanged, state[2], dtypes=[args.result_dtype])
        return (result.reshape(args.reduced_shape),), state

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        grad, dtypes = grads[0].reshape(tape.slices), [wide(tape.element)] * 2
        weight, log_weight = xp.formula(entropy_weights, grad, tape.state[2], dtypes=dtypes)
        return logits_backward(xp, tape, weight=weight, log_weight=log_weight)

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        return entropy_slope(xp, tape, LOG_SOFTMAX.of_logits(xp, tape))

    def in_fuse(self, args: Arguments) -> Arrays:
        return (entropy_of(logits(args), args.axes, args.mask).named(args.result_dtype),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        merged = merge_stats(xp, split, args, *shard_stats(xp, STATS_ENTROPY, args))
        result = merged_entropy(xp, merged)
        return (result.clone(),), (*merged[:2], result)


def entropy_weights(lib: Any, grad: Array, entropy: Array) -> Arrays:
    """`dz = -grad * p * (entropy + log p)`. An entropy that nothing uses may be NaN."""
    return lib.where(grad != 0, -grad * entropy, 0), -grad


def entropy_slope(xp: Namespace, tape: Tape, log_p: Array) -> Array:
    p = xp.lib.exp(log_p)
    terms = p * select(xp, p != 0, log_p)
    return p * total_across(xp, tape, terms) - terms


def merged_entropy(xp: Namespace, merged: Merged) -> Array:
    shares, entropies = merged.shares, merged.fields[0]
    return over_ranks(xp.lib.where(shares == -math.inf, 0, shares.exp() * (entropies - shares)))


ENTROPY = Entropy(STATS_ENTROPY, "entropy")


@public(ENTROPY)
def entropy(
    x: ArrayLike[Result],
    axis: Axis = LAST,
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    keepdims: bool = FALSE,
    group: object = None,
    dim: Axis = LAST,
    keepdim: bool = FALSE,
) -> Result:
    """The entropy of `softmax(x)` over `axis`, in nats, from one pass that makes no probabilities.

    Args:
        x: logits: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        scale: a number, or an array that broadcasts to x with length 1 on the reduced axes.
        softcap: a positive bound on the logits, or None.
        temperature: divides the logits last: 0 or more, or an array with a value for each slice.
        mask: a bool array that broadcasts to x. False gives probability 0, whatever x holds there.
        group: a torch process group over which the last axis is split, in rank order, or None.

    Returns:
        An array of x's kind: float32, unless x is float64. A logit of -inf adds nothing to it.

    Example:
        >>> ft.entropy(np.zeros(2))
        array(0.69314718)
    """
    values = x, mask, checked_scale(scale), checked_softcap(softcap)
    result: Result = reduce(ENTROPY, values, axis, dim, keepdims, keepdim, None, group, temperature)
    return result

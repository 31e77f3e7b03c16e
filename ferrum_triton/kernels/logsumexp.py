"""The online softmax state, `(top, rest)`, which stands for the sum `exp(top * gain) * (1 + rest)`.

`top` is the largest element, and `rest` sums `exp((x - top) * gain)` over all the others. Leaving that 1
out lets the finish be log1p. The gain is a positive scale; applying it after the subtraction keeps large
logits accurate. Where `top` is not finite, `rest` means nothing.
"""

import triton
import triton.language as tl

from .collectives import block_reduce, block_reduce_max, candidates
from .folding import across_lanes, within_lanes
from .numerics import INF, add, add_pairs, at_least_32_bits, exp_of_product, is_finite, log1p, maximum
from .tiles import REDUCED_AXIS, UNROLL_AXIS


@triton.jit
def origin(top: tl.tensor) -> tl.tensor:
    """What to subtract from the elements. With only -inf among them, that must not be -inf."""
    return tl.where(top == -INF, 0, top)


@triton.jit
def fold(
    slabs: tl.tuple, gain: tl.tensor, TILE: tl.constexpr, WHOLE: tl.constexpr, PRECISE: tl.constexpr
) -> tl.tuple:
    """The state of some tiles, per lane or, with WHOLE, per slice.

    Without PRECISE, `rest` is only good for `1 + rest`, and costs less.
    """
    top = within_lanes(slabs[0], maximum, TILE)
    for slab in tl.static_range(1, len(slabs)):
        top = maximum(top, within_lanes(slabs[slab], maximum, TILE))
    if WHOLE:
        top = block_reduce_max(top, (UNROLL_AXIS, REDUCED_AXIS))

    total, small = 0.0, 0.0
    for slab in tl.static_range(len(slabs)):
        terms = exp_of_product(slabs[slab] - origin(top), gain)
        total += within_lanes(terms, add, TILE)
        if PRECISE:  # this drops the top's 1, and keeps every term up to a half as it is
            small += within_lanes(tl.minimum(terms, 1 - terms), add, TILE)

    if PRECISE:
        if WHOLE:
            total, small = across_lanes((total, small), add_pairs, TILE)
        return top, tl.where(total < 1.5, small, total - 1)
    else:
        if WHOLE:
            total = across_lanes((total,), add, TILE)[0]
        return top, tl.maximum(total - 1, 0)


@triton.jit
def softmax_state(x: tl.tensor, mask: tl.tensor = None) -> tl.tuple:
    """The state of each element alone. That of -inf, which stands in where the mask is false, is neutral."""
    tl.static_assert(x.dtype.is_floating(), "softmax_state takes floats; convert with x.to(tl.float32)")
    top = candidates(x, mask)
    return top, tl.full(top.shape, 0, top.dtype)


@triton.jit
def combine(a: tl.tuple, b: tl.tuple, gain: tl.tensor = 1.0) -> tl.tuple:
    """Merges two states, element by element."""
    top = maximum(a[0], b[0])
    a_leads = a[0] >= b[0]
    shrink = exp_of_product(tl.where(a_leads, b[0], a[0]) - origin(top), gain)
    return top, tl.where(a_leads, a[1], b[1]) + (1 + tl.where(a_leads, b[1], a[1])) * shrink


@triton.jit
def _shares(state: tl.tuple, top: tl.tensor, gain: tl.tensor) -> tl.tuple:
    """What each state adds to the rest about `top`, and whether it ties with that."""
    below = state[0] - origin(top)
    rest = tl.where(below == 0, state[1], (1 + state[1]) * exp_of_product(below, gain))
    return rest, (below == 0).to(rest.dtype)


@triton.jit
def block_reduce_softmax(state: tl.tuple, axis: tl.constexpr = None, gain: tl.tensor = 1.0) -> tl.tuple:
    """The `block_reduce` of states, at one exponential each."""
    top = block_reduce_max(state[0], axis)
    rest, ties = block_reduce(_shares(state, top, gain), add_pairs, axis)
    return top, tl.maximum(rest + (ties - 1), 0)


@triton.jit
def merge_lanes(state: tl.tuple, gain: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    top = block_reduce_max(state[0], (UNROLL_AXIS, REDUCED_AXIS))
    rest, ties = across_lanes(_shares(state, top, gain), add_pairs, TILE)
    return top, tl.maximum(rest + (ties - 1), 0)


@triton.jit
def log_of_sum(state: tl.tuple) -> tl.tensor:
    """`log(1 + rest)`, or NaN where there is no distribution."""
    return tl.where(is_finite(state[0]), log1p(state[1]), float("nan"))


@triton.jit
def softmax_logsumexp(state: tl.tuple, gain: tl.tensor = 1.0) -> tl.tensor:
    """The log of the sum that the state stands for."""
    return tl.where(is_finite(state[0]), state[0] * gain + log_of_sum(state), state[0])


@triton.jit
def softmax_probability(x: tl.tensor, state: tl.tuple, gain: tl.tensor = 1.0) -> tl.tensor:
    """The share of x in the state's sum, or NaN where there is no distribution."""
    top = tl.where(is_finite(state[0]), state[0], float("nan"))
    return exp_of_product(at_least_32_bits(x) - top, gain) * (1 / (1 + state[1]))

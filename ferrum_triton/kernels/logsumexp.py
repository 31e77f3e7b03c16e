"""The online softmax state, `(top, rest)`, which stands for the sum `exp(top * gain) * (1 + rest)`.

`top` is the largest element, and `rest` sums `exp((x - top) * gain)` over all the others. Leaving that 1
out lets the finish be log1p. The gain is a positive scale; applying it after the subtraction keeps large
logits accurate. Where `top` is not finite, `rest` means nothing.
"""

import triton
import triton.language as tl

from .collectives import block_reduce, block_reduce_max, candidates
from .folding import across_lanes, dot_within_lanes, within_valid_vectors
from .numerics import INF, add, add_pairs, at_least_32_bits, exp_of_product, is_finite, log1p, maximum
from .tiles import REDUCED_AXIS, UNROLL_AXIS, VECTOR_AXIS


@triton.jit
def origin(top: tl.tensor) -> tl.tensor:
    """What to subtract from the elements. With only -inf among them, that must not be -inf."""
    return tl.where(top == -INF, 0, top)


@triton.jit
def as_slab(x: tl.tensor, keep: tl.tensor) -> tl.tuple:
    """A tile and its `valid`, as `within_valid_vectors` takes them. Whole vectors cost less to drop."""
    if keep.shape[VECTOR_AXIS] < x.shape[VECTOR_AXIS]:
        return x, (keep,)
    else:
        return tl.where(keep, x, -INF), ()


@triton.jit
def to_keep(valid: tl.tensor, x: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """What `as_slab` takes: a vector that runs across slices has to be left out of each."""
    return tl.broadcast(valid, x)[0] if TILE.columns else valid


@triton.jit
def fold(
    slabs: tl.tuple, gain: tl.tensor, TILE: tl.constexpr, WHOLE: tl.constexpr, PRECISE: tl.constexpr
) -> tl.tuple:
    """The state of some slabs, per lane or, with WHOLE, per slice.

    Without PRECISE, `rest` is only good for `1 + rest`, and costs less.
    """
    top = within_valid_vectors(slabs[0][0], slabs[0][1], -INF, maximum, TILE)
    for slab in tl.static_range(1, len(slabs)):
        top = maximum(top, within_valid_vectors(slabs[slab][0], slabs[slab][1], -INF, maximum, TILE))
    if WHOLE:
        top = block_reduce_max(top, (UNROLL_AXIS, REDUCED_AXIS))

    total, small = 0.0, 0.0
    for slab in tl.static_range(len(slabs)):
        x, valid = slabs[slab]
        below = x - origin(top)
        terms = exp_of_product(below, gain)
        total += within_valid_vectors(terms, valid, 0.0, add, TILE)
        if PRECISE:  # this drops the top's 1; with a tie, `total` is accurate enough
            small += dot_within_lanes(terms, (below != 0).to(x.dtype), valid, TILE)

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

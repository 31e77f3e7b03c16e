"""The online softmax state, `(top, rest)`, which stands for the sum `exp(top * gain) * (1 + rest)`.

`top` is the largest element, and `rest` sums `exp((x - top) * gain)` over all the others. Leaving that 1
out lets the finish be log1p. The gain is a positive scale; applying it after the subtraction keeps large
logits accurate. Where `top` is not finite, `rest` means nothing.
"""

import triton
import triton.language as tl

from .folding import across_lanes, within_lanes
from .numerics import INF, add, exp_of_product, is_finite, log1p, maximum


@triton.jit
def origin(top: tl.tensor) -> tl.tensor:
    """What to subtract from the elements. With only -inf among them, that must not be -inf."""
    return tl.where(top == -INF, 0, top)


@triton.jit
def _add_pairs(a0: tl.tensor, a1: tl.tensor, b0: tl.tensor, b1: tl.tensor) -> tl.tuple:
    return a0 + b0, a1 + b1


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
        top = across_lanes((top,), maximum)[0]

    total, small = 0.0, 0.0
    for slab in tl.static_range(len(slabs)):
        terms = exp_of_product(slabs[slab] - origin(top), gain)
        total += within_lanes(terms, add, TILE)
        if PRECISE:  # this drops the top's 1, and keeps every term up to a half as it is
            small += within_lanes(tl.minimum(terms, 1 - terms), add, TILE)

    if PRECISE:
        if WHOLE:
            total, small = across_lanes((total, small), _add_pairs)
        return top, tl.where(total < 1.5, small, total - 1)
    else:
        if WHOLE:
            total = across_lanes((total,), add)[0]
        return top, tl.maximum(total - 1, 0)


@triton.jit
def combine(a: tl.tuple, b: tl.tuple, gain: tl.tensor) -> tl.tuple:
    top = maximum(a[0], b[0])
    a_leads = a[0] >= b[0]
    shrink = exp_of_product(tl.where(a_leads, b[0], a[0]) - origin(top), gain)
    return top, tl.where(a_leads, a[1], b[1]) + (1 + tl.where(a_leads, b[1], a[1])) * shrink


@triton.jit
def merge_lanes(state: tl.tuple, gain: tl.tensor) -> tl.tuple:
    top = across_lanes(state[:1], maximum)[0]
    below = state[0] - origin(top)
    rest = tl.where(below == 0, state[1], (1 + state[1]) * exp_of_product(below, gain))
    rest, ties = across_lanes((rest, (below == 0).to(rest.dtype)), _add_pairs)
    return top, tl.maximum(rest + (ties - 1), 0)


@triton.jit
def log_of_sum(state: tl.tuple) -> tl.tensor:
    """`log(1 + rest)`, or NaN where there is no distribution."""
    return tl.where(is_finite(state[0]), log1p(state[1]), float("nan"))

"""The maps and monoids of `core/primitive.py`."""

from dataclasses import dataclass

import triton
import triton.language as tl

from . import logsumexp
from .compiled_in import CompiledIn
from .folding import across_lanes, dot_within_lanes, within_lanes
from .numerics import (
    INF,
    add,
    add_pairs,
    divide,
    highest,
    is_finite,
    lowest,
    maximum,
    minimum,
    multiply,
    next_below,
    reciprocal,
)
from .tiles import UNROLL_AXIS, VECTOR_AXIS, Site, axis_range, coordinates, strided_offset


@dataclass(frozen=True, repr=False)
class Monoid(CompiledIn):
    """A state is a tuple of tensors of one shape.

    Attributes:
        identity: `(zero, zero_index) -> state`, shaped and typed after its arguments.
        fold: `(x, index, valid, TILE) -> state`, of the valid elements that each lane holds. A whole tile
            goes in at once, because updating the state per element costs 10 to 30%.
        combine: `(*a, *b) -> state`; a bare tensor when the state has one field.
        fields: the length of the state.
        commutes: whether `combine` gives the same bits with its two states swapped, which saves some work.
    """

    identity: triton.JITFunction
    fold: triton.JITFunction
    combine: triton.JITFunction
    fields: int = 1
    commutes: bool = False


@triton.jit
def logical_index(source: tl.tuple, site: Site, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    index = strided_offset(coordinates(site), source.index_strides)
    if not TILE.columns:
        index = index + axis_range(TILE.vector, VECTOR_AXIS) * source.index_strides[-1]
    return index


@triton.jit
def index_in_two(source: tl.tuple, site: Site, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """The logical index, as a part that a lane's elements share and a part that is mostly a constant."""
    if len(site.reduced) == 1 and site.reduced[0].shape[UNROLL_AXIS] == 1:
        return site.reduced[0], site.further + axis_range(1 if TILE.columns else TILE.vector, VECTOR_AXIS)
    else:
        return 0, logical_index(source, site, DTYPE, TILE)


@dataclass(frozen=True, repr=False)
class Reduction(CompiledIn):
    """`finish` takes the state and `(count, count - correction)`, and returns a tuple of results.

    `context` gives the monoid's fold its second argument.
    """

    accumulator: tl.dtype
    map: triton.JITFunction
    monoid: Monoid
    finish: triton.JITFunction
    context: triton.JITFunction = logical_index
    in_step: tl.dtype | None = None  # a narrower accumulator, which is enough for one step of a lane


# Maps


@triton.jit
def unchanged(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def square(x: tl.tensor) -> tl.tensor:
    return x * x


@triton.jit
def nonzero(x: tl.tensor) -> tl.tensor:
    return (x != 0).to(tl.int32)


# add, counted_add, multiply


@triton.jit
def _zero(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return (zero,)


@triton.jit
def _fold_add(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return (within_lanes(tl.where(valid, x, 0), add, TILE),)


@triton.jit
def _zero_and_count(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return zero, zero


@triton.jit
def count_valid(x: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    # The zero gives the count x's layout of threads. With one of its own, a loop would convert at each step.
    zero = (x != x).to(tl.int32) >> 1
    return within_lanes(valid.to(tl.int32) + zero, add, TILE).to(x.dtype)


@triton.jit
def _fold_counted_add(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return _fold_add(x, index, valid, TILE)[0], count_valid(x, valid, TILE)


@triton.jit
def _one(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return (zero + 1,)


@triton.jit
def _fold_multiply(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return (within_lanes(tl.where(valid, x, 1), multiply, TILE),)


# max, min


@triton.jit
def _lowest(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return (lowest(zero),)


@triton.jit
def _fold_max(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return (within_lanes(tl.where(valid, x, lowest(x)), maximum, TILE),)


@triton.jit
def _highest(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return (highest(zero),)


@triton.jit
def _fold_min(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return (within_lanes(tl.where(valid, x, highest(x)), minimum, TILE),)


# argmax, argmin: the state is (value, logical index)


@triton.jit
def _bar_for(largest: tl.tensor) -> tl.tensor:
    """Only the elements that tie for largest fail to be at most this. If there are NaNs, only they do."""
    return tl.where(largest == largest, next_below(largest), INF)


@triton.jit
def _first_index(found: tl.tensor, index: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    shared, own = index
    first = within_lanes(tl.where(found, own.to(TILE.index), highest(own.to(TILE.index))), minimum, TILE)
    return tl.where(first == highest(first), first, shared + first)


@triton.jit
def _pick(b_beats_a: tl.tensor, a: tl.tensor, i: tl.tensor, b: tl.tensor, j: tl.tensor) -> tl.tuple:
    take_b = tl.where(b != b, (a == a) | (j < i), b_beats_a | ((b == a) & (j < i)))
    return tl.where(take_b, b, a), tl.where(take_b, j, i)


@triton.jit
def _lowest_and_last(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return lowest(zero), highest(zero_index)


@triton.jit
def _fold_argmax(x: tl.tensor, index: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    best = _fold_max(x, index, valid, TILE)[0]
    found = ~(x <= _bar_for(best)) if x.dtype.is_floating() else x == best
    return best, _first_index(valid & found, index, TILE)


@triton.jit
def _argmax(a: tl.tensor, i: tl.tensor, b: tl.tensor, j: tl.tensor) -> tl.tuple:
    return _pick(b > a, a, i, b, j)


@triton.jit
def _highest_and_last(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return highest(zero), highest(zero_index)


@triton.jit
def _fold_argmin(x: tl.tensor, index: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    best = _fold_min(x, index, valid, TILE)[0]
    found = ~(x >= _bar_for(best * -1) * -1) if x.dtype.is_floating() else x == best
    return best, _first_index(valid & found, index, TILE)


@triton.jit
def _argmin(a: tl.tensor, i: tl.tensor, b: tl.tensor, j: tl.tensor) -> tl.tuple:
    return _pick(b < a, a, i, b, j)


# moments: the state is (count, mean, the mean's rounding error, sum of squared deviations).
# Without the third field, the means of 1e5 + noise are too coarse to subtract from one another.


@triton.jit
def _no_moments(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return zero, zero, zero, zero


@triton.jit
def _sum_and_error(large: tl.tensor, small: tl.tensor) -> tl.tuple:
    total = large + small
    return total, small - (total - large)


@triton.jit
def _fold_moments(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    # Centring on an element, rather than on a rounded mean, makes constant data exactly 0.
    pivot = _fold_max(x, index, valid, TILE)[0]
    pivot = tl.where(is_finite(pivot), pivot, 0)
    below = tl.where(valid, x - pivot, 0)
    count, total = count_valid(x, valid, TILE), within_lanes(below, add, TILE)
    shift = total * reciprocal(tl.maximum(count, 1))
    squares = maximum(dot_within_lanes(below, below, (), TILE) - total * shift, 0.0)
    mean, error = _sum_and_error(pivot, shift)
    return count, mean, error, squares


@triton.jit
def _shrinkage(centre: tl.tensor) -> tl.tuple:
    """1, or a power of two where even the centre's rounding would overflow when squared; and its inverse."""
    HALF: tl.constexpr = 512 if centre.dtype == tl.float64 else 64  # of the exponent's range
    is_huge = tl.abs(centre) > tl.full((), 2.0 ** (HALF - 8), centre.dtype)
    small, large = tl.full((), 2.0 ** -(HALF + 8), centre.dtype), tl.full((), 2.0 ** (HALF + 8), centre.dtype)
    return tl.where(is_huge, small, 1), tl.where(is_huge, large, 1)


@triton.jit
def moments_of_slices(slabs: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """The state of all lanes' `(x, valid)`. Two plain sums across lanes cost less than merging states."""
    HEADROOM: tl.constexpr = 2.0**24  # so that no sum of a held slice overflows
    count, total = 0.0, 0.0
    for k in tl.static_range(len(slabs)):
        x, valid = slabs[k]
        count += count_valid(x, valid, TILE)
        total += dot_within_lanes(tl.where(valid, x, 0), tl.full(x.shape, 1 / HEADROOM, x.dtype), (), TILE)
    count, total = across_lanes((count, total), add_pairs, TILE)
    divisor = tl.maximum(count, 1)
    centre = tl.where(is_finite(total), total * reciprocal(divisor), 0)
    shrink, grow = _shrinkage(centre * HEADROOM)
    centre *= shrink * HEADROOM
    total, squares = 0.0, 0.0
    for k in tl.static_range(len(slabs)):
        below = tl.where(slabs[k][1], tl.fma(slabs[k][0], shrink, -centre), 0)
        total += within_lanes(below, add, TILE)
        squares += dot_within_lanes(below, below, (), TILE)
    total, squares = across_lanes((total, squares), add_pairs, TILE)
    shift = divide(total, divisor)  # exact for constant data, whose squares then come to exactly 0
    mean, error = _sum_and_error(centre, shift)
    return count, mean * grow, error * grow, maximum(squares - total * shift, 0.0) * grow * grow


@triton.jit
def _moments(
    count_a: tl.tensor,
    mean_a: tl.tensor,
    error_a: tl.tensor,
    squares_a: tl.tensor,
    count_b: tl.tensor,
    mean_b: tl.tensor,
    error_b: tl.tensor,
    squares_b: tl.tensor,
) -> tl.tuple:
    # Chan's update, moving the heavier side's mean, so that an empty side changes nothing.
    count, a_leads = count_a + count_b, count_a >= count_b
    gap = (mean_b - mean_a) + (error_b - error_a)
    move = gap * (tl.minimum(count_a, count_b) * reciprocal(tl.maximum(count, 1)))
    mean, error = _sum_and_error(
        tl.where(a_leads, mean_a, mean_b), tl.where(a_leads, error_a + move, error_b - move)
    )
    squares = squares_a + squares_b + move * tl.maximum(count_a, count_b) * gap
    return count, tl.where(is_finite(gap), mean, mean_a + mean_b), error, squares


# logsumexp


@triton.jit
def _no_terms(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return lowest(zero), zero


@triton.jit
def _fold_logsumexp(x: tl.tensor, index: tl.tensor, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    slab = logsumexp.as_slab(x, logsumexp.to_keep(valid, x, TILE))
    return logsumexp.fold((slab,), 1.0, TILE, WHOLE=False, PRECISE=True)


@triton.jit
def _logsumexp(top_a: tl.tensor, rest_a: tl.tensor, top_b: tl.tensor, rest_b: tl.tensor) -> tl.tuple:
    return logsumexp.combine((top_a, rest_a), (top_b, rest_b), 1.0)


MAPS = {"identity": unchanged, "absolute": absolute, "square": square, "nonzero": nonzero}

MONOIDS = {
    "add": Monoid(_zero, _fold_add, add, commutes=True),
    "counted_add": Monoid(_zero_and_count, _fold_counted_add, add_pairs, fields=2, commutes=True),
    "multiply": Monoid(_one, _fold_multiply, multiply, commutes=True),
    "max": Monoid(_lowest, _fold_max, maximum, commutes=True),
    "min": Monoid(_highest, _fold_min, minimum, commutes=True),
    "argmax": Monoid(_lowest_and_last, _fold_argmax, _argmax, fields=2, commutes=True),
    "argmin": Monoid(_highest_and_last, _fold_argmin, _argmin, fields=2, commutes=True),
    "moments": Monoid(_no_moments, _fold_moments, _moments, fields=4),
    "logsumexp": Monoid(_no_terms, _fold_logsumexp, _logsumexp, fields=2),
}

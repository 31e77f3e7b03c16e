"""Chooses the best k elements of each slice, going down from the maxima that `maxima.py` left.

The best k elements lie in the k best blocks, where a tie goes to the earlier block. So a program chooses k
blocks, then k of their vectors, and then k of those vectors' elements. No step's work grows with the ties,
or depends on the order of the values. A very long slice has maxima of its maxima, and more such steps.

Between steps, the numbers of what was chosen wait in the result's indices, in rising order.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import triton
import triton.language as tl

from .coalescing import load_tile, store_tile
from .compiled_in import CompiledIn
from .launch_order import take_turn
from .maxima import PARTS, Ranked, scores_of
from .memory import load
from .monoids import Reduction
from .numerics import maximum, narrow, widen, widen_vectors
from .ordering import fold_axis
from .pick import at_tokens, log_probabilities
from .sorting import sort_with_places
from .tiles import (
    VECTOR_AXIS,
    Shape,
    Site,
    Slices,
    Strides,
    Tile,
    axis_range,
    locate_slices,
    slice_offsets,
)


@dataclass(frozen=True, repr=False)
class Choice(CompiledIn):
    op: Reduction  # that of the pass over x, whose map gives the scores
    tile: Tile  # for x. Its lanes along a slice are k, rounded up
    groups: int  # the blocks that cover the top level, or else the vectors
    starts_with_blocks: bool
    bits: int  # of an element

    @property
    def of_maxima(self) -> Tile:
        return replace(self.tile, overhangs=True)


class Level(NamedTuple):
    """x, or the maxima of the level below."""

    source: Ranked
    length: tl.tensor


class Best(NamedTuple):
    """The results, which are row-major."""

    found: tl.tensor  # the values, a name that Triton keeps for itself
    indices: tl.tensor
    slices: Strides  # of each slice's row-major number
    stride: tl.tensor  # along a slice
    k: tl.tensor


class _Chosen(NamedTuple):
    """A program's rows of the indices."""

    pointers: tl.tensor
    stride: tl.tensor
    k: tl.tensor
    valid: tl.tensor


@triton.jit
def _as_rows(tile: tl.tensor) -> tl.tensor:
    return tl.reshape(tile, (tile.shape[1], tile.numel // tile.shape[1]))


@triton.jit
def _as_tile(rows: tl.tensor) -> tl.tensor:
    return rows[None, :, :, None, None]


@triton.jit
def _ranks(scores: tl.tensor, DTYPE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Unsigned integers that fall as the scores rise. NaN has the least, and the two zeros share one."""
    RAW: tl.constexpr = tl.core.get_int_dtype(BITS, False)
    WORD: tl.constexpr = tl.uint64 if BITS == 64 else tl.uint32
    sign = tl.full((), 1 << (BITS - 1), WORD)
    if DTYPE.is_floating():
        bits = narrow(scores, DTYPE).to(RAW, bitcast=True).to(WORD)
        return tl.where(scores == scores, tl.where(bits > sign, bits, (sign - 1) - (bits & (sign - 1))), 0)
    else:
        return scores.to(RAW).to(WORD) ^ (sign - 1 if DTYPE.is_int_signed() else sign + (sign - 1))


@triton.jit
def _scores(
    level: Level, numbers: tl.tensor, slices: Slices, CHOICE: tl.constexpr, IS_X: tl.constexpr
) -> tl.tensor:
    """Of the vectors with these numbers. Past the slice's end they are the lowest, and lose every tie."""
    TILE: tl.constexpr = CHOICE.tile if IS_X else CHOICE.of_maxima
    OP: tl.constexpr = CHOICE.op
    vectors, last = _as_tile(numbers), tl.program_id(0) == tl.num_programs(0) - 1
    source, end = level.source, (level.length - 1) // PARTS
    first, exists = tl.minimum(vectors, end) * PARTS, vectors <= end
    valid = exists
    if TILE.overhangs:
        valid = axis_range(PARTS, VECTOR_AXIS) < tl.where(exists, level.length - first, 0)
    site = Site(slices, (first,), 0, level.length, exists, valid, last)
    x = widen_vectors(load(source.x, site, TILE), OP.accumulator)
    if len(source.mask) > 0:
        valid = valid & load(source.mask, site, TILE)
    return scores_of(source, OP.map(x) if IS_X else x, valid, slices, TILE)


@triton.jit
def _apart(groups: tl.tensor) -> tl.tuple:
    """`[rows, groups, 2, ...]` as a tile for each part. That puts each group in one thread."""
    if len(groups.shape) == 2:
        return (groups,)
    else:
        even, odd = tl.split(groups)
        evens, odds = _apart(even), _apart(odd)
        parts: tl.tuple = ()
        for i in tl.static_range(len(evens)):
            parts = parts + (evens[i], odds[i])
        return parts


@triton.jit
def _reaching(ranks: tl.tuple, bar: tl.tensor) -> tl.tensor:
    count = (ranks[0] <= bar).to(tl.int32)
    for i in tl.static_range(1, len(ranks)):
        count += (ranks[i] <= bar).to(tl.int32)
    return count


@triton.jit
def _last_rank(ranks: tl.tuple, k: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """A rank that k candidates reach, and no more than k pass. It bisects the range from `low` to `high`."""
    # Triton would give a loop's column the wrong layout of threads, and then the candidates too.
    low, high, unsettled = tl.broadcast_to(low, ranks[0].shape), tl.broadcast_to(high, ranks[0].shape), 1
    while unsettled > 0:
        middle = low + ((high - low) >> 1)
        sums = tl.sum(_reaching(ranks, middle) + ((high - low > 1).to(tl.int32) << 16), 1, keep_dims=True)
        count, unsettled = sums & 0xFFFF, tl.max(sums >> 16)
        high = tl.where(count >= k, middle, high)
        low = tl.where(count > k, low, tl.where(count == k, middle, middle + 1))
    return high


@triton.jit
def _choose(chosen: _Chosen, candidates: tl.tensor, groups: tl.tensor, bounds: tl.tuple) -> tl.tuple:
    """Stores the numbers of the k best candidates, which are the ranks of the parts of these groups.

    The k-th best lies within `bounds`, which are optional. This gives those of the next step.
    """
    ranks = _apart(tl.reshape(candidates, (groups.shape[0], groups.shape[1], 2, 2, 2)))
    if len(bounds) == 0:  # the best of all, and the worst of the first k
        best, worst = ranks[0], ranks[0]
        for i in tl.static_range(1, PARTS):
            best, worst = tl.minimum(best, ranks[i]), tl.maximum(worst, ranks[i])
        worst = tl.where(tl.arange(0, groups.shape[1])[None, :] * PARTS < chosen.k, worst, 0)
        bounds = tl.min(best, 1, keep_dims=True), tl.max(worst, 1, keep_dims=True)
    last = _last_rank(ranks, chosen.k, bounds[0], bounds[1])
    passes = tl.where(last == 0, 0, _reaching(ranks, last - 1))
    room = chosen.k - tl.sum(passes, 1, keep_dims=True)
    own = passes + ((_reaching(ranks, last) - passes) << 16)  # with the ties, so that one scan does for both
    before = tl.cumsum(own, 1) - own
    place, room = (before & 0xFFFF) + tl.minimum(before >> 16, room), room - (before >> 16)
    tl.debug_barrier()
    for i in tl.static_range(PARTS):
        stays = (ranks[i] < last) | ((ranks[i] == last) & (room > 0))
        store_tile(chosen.pointers + place * chosen.stride, groups * PARTS + i, stays & chosen.valid)
        place, room = place + stays.to(tl.int32), room - (ranks[i] == last).to(tl.int32)
    tl.debug_barrier()
    return bounds[0], tl.max(last, 1, keep_dims=True)


@triton.jit
def _recalled(chosen: _Chosen, place: tl.tensor, past: tl.tensor) -> tl.tensor:
    """The numbers at these places. Those past k get `past`, which is the first that does not exist."""
    numbers = load_tile(chosen.pointers + tl.minimum(place, chosen.k - 1) * chosen.stride)
    return tl.where(place < chosen.k, tl.minimum(numbers.to(past.dtype), past), past)


@triton.jit
def _every(COUNT: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    return tl.broadcast_to(tl.arange(0, COUNT).to(TILE.index)[None, :], (TILE.outer, COUNT))


@triton.jit
def choose_best(
    levels: tl.tuple, best: Best, state: tl.tuple, shape: Shape, CHOICE: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """`levels` begin with x. With the `state` of its slices, the values are log-probabilities."""
    take_turn(OVERLAP)
    TILE: tl.constexpr = CHOICE.tile
    OP: tl.constexpr = CHOICE.op
    DTYPE: tl.constexpr = levels[0].source.x.pointer.dtype.element_ty
    TOP: tl.constexpr = len(levels) - 1
    BITS: tl.constexpr = CHOICE.bits
    slices = locate_slices(tl.program_id(0).to(TILE.index), shape, TILE)
    number = _as_rows(slice_offsets(slices, best.slices))
    starts = number // best.stride * (best.k * best.stride) + number % best.stride
    chosen, bounds = _Chosen(best.indices + starts, best.stride, best.k, _as_rows(slices.valid)), ()

    for at in tl.static_range(TOP, -1, -1):
        if at == TOP and not CHOICE.starts_with_blocks:
            vectors = _every(CHOICE.groups, TILE)
        else:
            if at == TOP:
                blocks, vectors = _every(CHOICE.groups, TILE), _every(CHOICE.groups * PARTS, TILE)
            else:
                blocks = _recalled(chosen, _every(TILE.reduced, TILE), levels[at + 1].length)
                lane = _every(TILE.reduced * PARTS, TILE)
                vectors = _recalled(chosen, lane // PARTS, levels[at + 1].length) * PARTS + lane % PARTS
            scores = _scores(levels[at], vectors, slices, CHOICE, at == 0)
            maxima = _as_rows(fold_axis((scores,), VECTOR_AXIS, maximum, False)[0])
            bounds = _choose(chosen, _ranks(maxima, DTYPE, BITS), blocks, bounds)
            vectors = _recalled(chosen, _every(TILE.reduced, TILE), (levels[at].length - 1) // PARTS + 1)
        scores = _as_rows(_scores(levels[at], vectors, slices, CHOICE, at == 0))
        bounds = _choose(chosen, _ranks(scores, DTYPE, BITS), vectors, bounds)

    source, length = levels[0]
    places = _every(TILE.reduced, TILE)
    exists = _as_tile(places < best.k)
    DIGIT: tl.constexpr = 32 if BITS > 32 else BITS  # which must share a word with its place
    for shift in tl.static_range(0, BITS, DIGIT):
        x, keep = at_tokens(source, _as_tile(_recalled(chosen, places, length)), exists, slices)
        scores = scores_of(source, OP.map(widen(x, OP.accumulator)), keep, slices, TILE)
        ranks = (_ranks(_as_rows(scores), DTYPE, BITS) >> shift).to(tl.uint32)
        ranks = tl.where(places < best.k, ranks, (1 << DIGIT) - 1)
        index = _recalled(chosen, sort_with_places(ranks, DIGIT)[1], length)
        tl.debug_barrier()
        store_tile(chosen.pointers + places * best.stride, index, chosen.valid & (places < best.k))
        tl.debug_barrier()
    if len(state) > 0:
        values = log_probabilities(source, _as_tile(index), exists, state, slices, TILE)
    else:
        values = at_tokens(source, _as_tile(index), exists, slices)[0]
    store_tile(best.found + _as_tile(starts + places * best.stride), values, slices.valid & exists)

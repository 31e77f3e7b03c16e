"""The row-wise kernel for long slices: one launch, and one read from device memory.

Slices are cut into pieces of one tile. Each piece is visited twice: first to publish its state in the zeroed
`words`, then, `lag` pieces later, to write it. By then its peers have published and it is still in L2.

CUDA promises no order between programs. So after `patience` polls a program computes a missing state
itself, with the same code and thus the same bits. It can never wait for ever.
"""

import triton
import triton.language as tl

from .coalescing import FIRST, mirrored
from .launch_order import take_turn
from .memory import store
from .numerics import join_floats, split_word
from .row_op import Rows, Visit, begin, fold_step, load_ends, write_ends, write_step
from .tiles import (
    REDUCED_AXIS,
    UNROLL_AXIS,
    axis_range,
    locate,
    locate_slices,
    slice_slots,
    unmasked,
    unravel,
)


@triton.jit
def _pack(state: tl.tuple) -> tl.tensor:
    """Two float32 as one word, which is read and written whole. The spare sign bit tells it from 0."""
    return join_floats(state[0], state[1]) | (1 << 31)


@triton.jit
def _unpack(words: tl.tensor) -> tl.tuple:
    high, low = split_word(words)
    return high, tl.abs(low)


@triton.jit
def _record(words: tl.tensor, piece: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Pointers to a piece's words, one for each slice of its tile."""
    return words + (piece * TILE.slices + slice_slots(TILE))


@triton.jit
def _publish(
    piece: tl.tensor,
    visit: Visit,
    words: tl.tensor,
    parts: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    IN_PLACE: tl.constexpr,
) -> None:
    tile, part = unravel(piece, (visit.shape.outer_count, parts))
    rows = begin(tile, visit, OP, TILE)
    word = _pack(fold_step(part, load_ends(part, rows, visit, OP, TILE), rows, visit, OP, TILE, True))
    pointers, word = mirrored(_record(words, piece, TILE)), mirrored(word)
    if IN_PLACE:
        # A piece is overwritten only after its word was seen. So if this program came late and read
        # results rather than inputs, the word is already set, and the first one must stand.
        tl.atomic_cas(pointers, tl.zeros_like(word), word, sem="relaxed")
    else:
        tl.atomic_or(pointers, word, sem="relaxed")  # by PTX's rules, a plain store would race with the polls


@triton.jit
def _first_missing(seen: tl.tensor, peer: tl.tensor, parts: tl.tensor) -> tl.tensor:
    """The lowest part with no word yet, or `parts`. As a reduction, it is the same in every thread."""
    return tl.min(tl.where((seen == 0) & (peer < parts), peer, parts))


@triton.jit
def rowwise_relay(
    reading: Visit,
    writing: Visit,
    words: tl.tensor,
    parts: tl.tensor,
    lag: tl.tensor,
    patience: tl.tensor,
    OP: tl.constexpr,
    READ_TILE: tl.constexpr,
    TILE: tl.constexpr,
    POLLS: tl.constexpr,
    PAIRED: tl.constexpr,
    IN_PLACE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """With PAIRED, a program makes one visit of each kind and has both loads in flight at once.

    Otherwise programs take turns, which needs fewer registers. Each visit has vectors of its own.
    """
    take_turn(OVERLAP)
    inputs, out, shape = writing
    piece, turns = tl.program_id(0).to(TILE.index), tl.num_programs(0)
    if PAIRED:
        computes, writes = piece < turns - lag, piece >= lag
    else:
        piece, odd = piece // 2, piece % 2 == 1
        computes, writes = ~odd & (piece < turns // 2 - lag), odd & (piece >= lag)
    tile, part = unravel(tl.maximum(piece - lag, 0), (shape.outer_count, parts))
    slices = locate_slices(tile, shape, TILE)
    site = locate(part, slices, out, shape, TILE)
    if PAIRED:
        loaded = OP.load(inputs, unmasked(site, TILE), TILE, FIRST)

    peer = axis_range(POLLS, UNROLL_AXIS) * TILE.reduced + axis_range(TILE.reduced, REDUCED_AXIS)
    awaited = tl.where(writes, parts, 0)
    pointers = _record(words, tile * parts + peer, TILE)
    seen, polls = tl.zeros(pointers.shape, tl.int64), 0
    waiting = polls == 0
    while waiting:
        if computes:
            _publish(piece, reading, words, parts, OP, READ_TILE, IN_PLACE)
        seen = mirrored(tl.load(mirrored(pointers), mirrored(peer < awaited), 0, volatile=True))
        missing = _first_missing(seen, peer, awaited)
        piece, computes, waiting = tile * parts + missing, polls >= patience, missing < awaited
        polls += 1

    if writes:
        # Loaded before the merge, so that the wait overlaps it. A peeled step does its own loading.
        PEELS: tl.constexpr = TILE.peels and not PAIRED
        if not (PAIRED or PEELS):
            loaded = OP.load(inputs, unmasked(site, TILE), TILE, FIRST)
        row = OP.begin(inputs, slices, OP.accumulator, TILE)
        first, second = _unpack(seen)
        state = OP.settle(OP.merge_lanes((tl.where(peer < parts, first, OP.empty), second), row, READ_TILE))
        if PEELS:
            write_step(part, state, Rows(slices, row), writing, OP, TILE)
        else:
            store(out, site, OP.emit(inputs, loaded, state, row), TILE, FIRST)
        if part == 0:
            write_ends(state, Rows(slices, row), writing, OP, TILE)

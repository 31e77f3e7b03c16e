"""The row-wise kernels in which no program waits for another: the variants resident, stream and split."""

import triton
import triton.language as tl

from .launch_order import take_turn
from .memory import NORMALLY, prefetch, store
from .row_op import Rows, Visit, begin, fold_part, identity, record_slots, write_ends, write_part, write_step
from .tiles import REDUCED_AXIS, axis_range, locate, locate_ends, locate_slices, tile_and_part


@triton.jit
def rowwise_resident(
    visit: Visit,
    ahead: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    SLABS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A program holds whole slices in registers, as SLABS tiles, so the width need not be a power of two.

    With `ahead`, which is optional, it prefetches for the program that many tiles on.
    """
    take_turn(OVERLAP)
    tile = tl.program_id(0).to(TILE.index)
    inputs, out, shape = visit
    slices, row = begin(tile, visit, OP, TILE)
    slabs: tl.tuple = ()
    for slab in tl.static_range(SLABS):
        slabs = slabs + (OP.load(inputs, locate(slab, slices, out, shape, TILE), TILE, NORMALLY),)
    if len(ahead) > 0:
        later = locate_slices(tile + ahead[0], shape, TILE)
        for slab in tl.static_range(SLABS):
            prefetch(inputs.x, locate(slab, later, out, shape, TILE))
    if TILE.ragged:  # loaded now, so that the wait overlaps the others
        ENDS: tl.constexpr = TILE.ends
        ends_site = locate_ends(slices, out, shape, TILE)
        ends = OP.load(inputs, ends_site, ENDS, NORMALLY)
    settled = OP.settle(OP.fold(inputs, slabs, row, TILE, True))
    if TILE.ragged:
        store(out, ends_site, OP.emit(inputs, ends, settled, row), ENDS)
    for slab in tl.static_range(SLABS):
        site = locate(slab, slices, out, shape, TILE)
        store(out, site, OP.emit(inputs, slabs[slab], settled, row), TILE)


@triton.jit
def rowwise_stream(visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    """A program reads its slices twice, the second time from L2 if they are short enough."""
    take_turn(OVERLAP)
    rows, part = begin(tl.program_id(0).to(TILE.index), visit, OP, TILE), tl.zeros((), TILE.index)
    settled = OP.settle(fold_part(part, part + 1, rows, visit, OP, TILE))
    write_part(part, part + 1, settled, rows, visit, OP, TILE)


@triton.jit
def _state_slots(partials: tl.tensor, piece: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Pointers into `partials[tile, part, field, slot]`, for each field."""
    return record_slots(partials, 2 * piece, TILE), record_slots(partials, 2 * piece + 1, TILE)


@triton.jit
def _save(state: tl.tuple, partials: tl.tensor, piece: tl.tensor, TILE: tl.constexpr) -> None:
    first, second = _state_slots(partials, piece, TILE)
    tl.store(first, state[0])
    tl.store(second, state[1])


@triton.jit
def _merge(
    partials: tl.tensor, tile: tl.tensor, parts: tl.tensor, rows: Rows, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The settled state of a tile's slices, from those of their parts."""
    state, merged = identity(OP, TILE), 0
    while merged < parts:
        peer = merged + axis_range(TILE.reduced, REDUCED_AXIS)
        first, second = _state_slots(partials, tile * parts + tl.minimum(peer, parts - 1), TILE)
        loaded = tl.where(peer < parts, tl.load(first), OP.empty), tl.where(peer < parts, tl.load(second), 0)
        state = OP.combine(state, loaded, rows.constants)
        merged += TILE.reduced
    return OP.settle(OP.merge_lanes(state, rows.constants, TILE))


@triton.jit
def rowwise_fold_parts(
    visit: Visit,
    partials: tl.tensor,
    parts: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The first launch of a split, which saves the state of each part."""
    take_turn(OVERLAP)
    tile, part = tile_and_part(tl.program_id(0), parts, visit.shape, TILE)
    state = fold_part(part, parts, begin(tile, visit, OP, TILE), visit, OP, TILE)
    _save(state, partials, tile * parts + part, TILE)


@triton.jit
def rowwise_merge_parts(
    visit: Visit,
    partials: tl.tensor,
    parts: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """For a large input, this merges the parts once for all the writers, into the first part's place."""
    take_turn(OVERLAP)
    tile = tl.program_id(0).to(TILE.index)
    _save(_merge(partials, tile, parts, begin(tile, visit, OP, TILE), OP, TILE), partials, tile * parts, TILE)


@triton.jit
def rowwise_write_parts(
    visit: Visit,
    partials: tl.tensor,
    parts: tl.tensor,
    steps: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The last launch. Each program merges the parts and writes one; given the slice's `steps`, which are
    optional, it finds them merged and writes a single step.
    """
    take_turn(OVERLAP)
    # The last pieces of the first launch are the ones still in L2.
    piece = tl.num_programs(0) - 1 - tl.program_id(0)
    tile, part = tile_and_part(piece, steps[0] if len(steps) > 0 else parts, visit.shape, TILE)
    rows = begin(tile, visit, OP, TILE)
    if len(steps) > 0:
        first, second = _state_slots(partials, tile * parts, TILE)
        settled = tl.load(first), tl.load(second)
        write_step(part, settled, rows, visit, OP, TILE)
        if part == 0:
            write_ends(settled, rows, visit, OP, TILE)
    else:
        write_part(part, parts, _merge(partials, tile, parts, rows, OP, TILE), rows, visit, OP, TILE)

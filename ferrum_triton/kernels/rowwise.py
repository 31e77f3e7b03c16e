"""Kernels that reduce each slice and then write every element of it, as softmax does."""

from dataclasses import dataclass

import triton
import triton.language as tl

from .launch_order import take_turn
from .memory import FIRST, LAST, NORMALLY, prefetch, store
from .tiles import (
    INNER_AXIS,
    OUTER_AXIS,
    REDUCED_AXIS,
    VECTOR_AXIS,
    Operand,
    Shape,
    Slices,
    axis_range,
    is_interior,
    lane_zeros,
    last_step,
    locate,
    locate_ends,
    locate_slices,
    tile_and_part,
    tile_pointers,
)
from .values import Value


@dataclass(frozen=True, repr=False)
class RowOp(Value):
    """An op for these kernels. Its `inputs` are a named tuple of its own. Tiles follow `out`'s alignment.

    Its state is a pair of accumulators, the second never negative, and `(empty, 0)` is the identity.

    Attributes:
        begin: `(inputs, slices, DTYPE, TILE) -> row`, whatever is constant along a slice.
        load: `(inputs, site, TILE, EVICT) -> loaded`. It computes nothing, so it does not stall.
        fold: `(inputs, (loaded, ...), row, TILE, WHOLE) -> state`, per lane or, with WHOLE, per slice.
        combine: `(state, state, row) -> state`.
        merge_lanes: `(state, row, TILE) -> state`, from per lane to per slice.
        settle: `state -> pair`, all the work on a slice's state that its elements share.
        emit: `(inputs, loaded, settled, row) -> values` to store.
    """

    accumulator: tl.dtype
    empty: float
    begin: triton.JITFunction
    load: triton.JITFunction
    fold: triton.JITFunction
    combine: triton.JITFunction
    merge_lanes: triton.JITFunction
    settle: triton.JITFunction
    emit: triton.JITFunction


@triton.jit
def _identity(OP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    zero = lane_zeros(OP.accumulator, TILE)
    return zero + OP.empty, zero


@triton.jit
def record_slots(workspace: tl.tensor, record: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Pointers into a record of a workspace. A record has a value for each slice of a tile."""
    slot = axis_range(TILE.outer, OUTER_AXIS) * TILE.inner + axis_range(TILE.inner, INNER_AXIS)
    slot = slot * TILE.kept_vector + axis_range(TILE.kept_vector, VECTOR_AXIS)
    return tile_pointers(workspace, record * TILE.slices + slot)


@triton.jit
def _fold_tile(
    step: tl.tensor,
    inputs: tl.tuple,
    anchor: Operand,
    slices: Slices,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
) -> tl.tuple:
    loaded = OP.load(inputs, locate(step, slices, anchor, shape, TILE), TILE, LAST)
    return OP.fold(inputs, (loaded,), row, TILE, WHOLE)


@triton.jit
def fold_step(
    step: tl.tensor,
    inputs: tl.tuple,
    anchor: Operand,
    slices: Slices,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
) -> tl.tuple:
    INSIDE: tl.constexpr = TILE.inside
    if TILE.peels and is_interior(step, shape, TILE):
        state = _fold_tile(step, inputs, anchor, slices, row, shape, OP, INSIDE, WHOLE)
    else:
        state = _fold_tile(step, inputs, anchor, slices, row, shape, OP, TILE, WHOLE)
    return state


@triton.jit
def _write_tile(
    step: tl.tensor,
    inputs: tl.tuple,
    out: Operand,
    slices: Slices,
    state: tl.tuple,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    site = locate(step, slices, out, shape, TILE)
    store(out, site, OP.emit(inputs, OP.load(inputs, site, TILE, FIRST), state, row), TILE, FIRST)


@triton.jit
def write_step(
    step: tl.tensor,
    inputs: tl.tuple,
    out: Operand,
    slices: Slices,
    state: tl.tuple,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    INSIDE: tl.constexpr = TILE.inside
    if TILE.peels and is_interior(step, shape, TILE):
        _write_tile(step, inputs, out, slices, state, row, shape, OP, INSIDE)
    else:
        _write_tile(step, inputs, out, slices, state, row, shape, OP, TILE)


@triton.jit
def _fold_steps(
    first: tl.tensor,
    last: tl.tensor,
    inputs: tl.tuple,
    out: Operand,
    slices: Slices,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    state, step = _identity(OP, TILE), first
    while step <= last:
        state = OP.combine(state, fold_step(step, inputs, out, slices, row, shape, OP, TILE, False), row)
        step += 1
    return OP.merge_lanes(state, row, TILE)


@triton.jit
def write_ends(
    inputs: tl.tuple,
    out: Operand,
    slices: Slices,
    state: tl.tuple,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Writes what vector stores leave of ragged rows."""
    if TILE.ragged:
        ENDS: tl.constexpr = TILE.ends
        site = locate_ends(slices, out, shape, TILE)
        store(out, site, OP.emit(inputs, OP.load(inputs, site, ENDS, NORMALLY), state, row), ENDS)


@triton.jit
def _write_steps(
    first: tl.tensor,
    last: tl.tensor,
    inputs: tl.tuple,
    out: Operand,
    slices: Slices,
    state: tl.tuple,
    row: tl.tuple,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # Backwards, since what was read last is the likeliest to be in L2 still.
    step = last
    while step >= first:
        write_step(step, inputs, out, slices, state, row, shape, OP, TILE)
        step -= 1
    if first == 0:
        write_ends(inputs, out, slices, state, row, shape, OP, TILE)


@triton.jit
def rowwise_resident(
    inputs: tl.tuple,
    out: Operand,
    shape: Shape,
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
    slices = locate_slices(tile, shape, TILE)
    row = OP.begin(inputs, slices, OP.accumulator, TILE)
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
    state = OP.settle(OP.fold(inputs, slabs, row, TILE, True))
    if TILE.ragged:
        store(out, ends_site, OP.emit(inputs, ends, state, row), ENDS)
    for slab in tl.static_range(SLABS):
        site = locate(slab, slices, out, shape, TILE)
        store(out, site, OP.emit(inputs, slabs[slab], state, row), TILE)


@triton.jit
def rowwise_stream(
    inputs: tl.tuple, out: Operand, shape: Shape, OP: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """A program reads its slices twice, the second time from L2 if they are short enough."""
    take_turn(OVERLAP)
    slices = locate_slices(tl.program_id(0).to(TILE.index), shape, TILE)
    row = OP.begin(inputs, slices, OP.accumulator, TILE)
    first, last = tl.zeros((), TILE.index), (shape.slice_vectors.to(TILE.index) - 1) // TILE.step
    state = _fold_steps(first, last, inputs, out, slices, row, shape, OP, TILE)
    _write_steps(first, last, inputs, out, slices, OP.settle(state), row, shape, OP, TILE)


@triton.jit
def _save(partials: tl.tensor, record: tl.tensor, state: tl.tuple, TILE: tl.constexpr) -> None:
    tl.store(record_slots(partials, 2 * record, TILE), state[0])
    tl.store(record_slots(partials, 2 * record + 1, TILE), state[1])


@triton.jit
def _merge(
    partials: tl.tensor,
    tile: tl.tensor,
    parts: tl.tensor,
    row: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The settled state of a tile's slices, from those of their parts."""
    state, merged = _identity(OP, TILE), 0
    while merged < parts:
        peer = merged + axis_range(TILE.reduced, REDUCED_AXIS)
        first = tl.load(record_slots(partials, 2 * (tile * parts + peer), TILE), peer < parts, OP.empty)
        second = tl.load(record_slots(partials, 2 * (tile * parts + peer) + 1, TILE), peer < parts, 0)
        state = OP.combine(state, (first, second), row)
        merged += TILE.reduced
    return OP.settle(OP.merge_lanes(state, row, TILE))


@triton.jit
def rowwise_fold_parts(
    inputs: tl.tuple,
    out: Operand,
    partials: tl.tensor,
    shape: Shape,
    parts: tl.tensor,
    steps: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The first launch of a split: the state of each part, into `partials[tile, part, field, slot]`."""
    take_turn(OVERLAP)
    tile, part = tile_and_part(tl.program_id(0), parts, shape, TILE)
    slices = locate_slices(tile, shape, TILE)
    row = OP.begin(inputs, slices, OP.accumulator, TILE)
    first = part * steps
    state = _fold_steps(
        first, last_step(first, steps, shape, TILE), inputs, out, slices, row, shape, OP, TILE
    )
    _save(partials, tile * parts + part, state, TILE)


@triton.jit
def rowwise_merge_parts(
    inputs: tl.tuple,
    partials: tl.tensor,
    shape: Shape,
    parts: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Where parts are many, this merges them once for all the writers, into the first part's record."""
    take_turn(OVERLAP)
    tile = tl.program_id(0).to(TILE.index)
    row = OP.begin(inputs, locate_slices(tile, shape, TILE), OP.accumulator, TILE)
    _save(partials, tile * parts, _merge(partials, tile, parts, row, OP, TILE), TILE)


@triton.jit
def rowwise_write_parts(
    inputs: tl.tuple,
    out: Operand,
    partials: tl.tensor,
    shape: Shape,
    parts: tl.tensor,
    pieces: tl.tensor,
    steps: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    MERGED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The last launch: each program writes one of a slice's `pieces`. Unless MERGED, it merges the parts first."""
    take_turn(OVERLAP)
    # The last pieces of the first launch are the ones still in L2.
    tile, piece = tile_and_part(tl.num_programs(0) - 1 - tl.program_id(0), pieces, shape, TILE)
    slices = locate_slices(tile, shape, TILE)
    row = OP.begin(inputs, slices, OP.accumulator, TILE)
    if MERGED:
        record = 2 * tile * parts
        state = (
            tl.load(record_slots(partials, record, TILE)),
            tl.load(record_slots(partials, record + 1, TILE)),
        )
    else:
        state = _merge(partials, tile, parts, row, OP, TILE)
    start = piece * steps
    _write_steps(
        start, last_step(start, steps, shape, TILE), inputs, out, slices, state, row, shape, OP, TILE
    )

"""The row-wise kernels that read each slice twice: the variants stream and split."""

from typing import NamedTuple

import triton
import triton.language as tl

from .coalescing import load_tile, store_tile
from .launch_order import take_turn
from .memory import slice_pointers
from .row_op import Rows, Visit, begin, fold_part, identity, write_ends, write_part, write_step
from .tiles import REDUCED_AXIS, Operand, axis_range, tile_and_part, unravel

STATE_GRAIN = tl.constexpr(16)


class States(NamedTuple):
    """The states of a split: an array with a value per slice, for each field of each part."""

    first: Operand
    grains: tl.tensor  # from one array to the next; the unit proves them aligned
    parts: tl.tensor


@triton.jit
def rowwise_stream(visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    """A program reads its slices twice, the second time from L2 if they are short enough."""
    take_turn(OVERLAP)
    rows, part = begin(tl.program_id(0).to(TILE.index), visit, OP, TILE), tl.zeros((), TILE.index)
    settled = OP.settle(fold_part(part, part + 1, rows, visit, OP, TILE))
    write_part(part, part + 1, settled, rows, visit, OP, TILE)


@triton.jit
def _pointers(
    states: States, part: tl.tensor, further: tl.tensor, rows: Rows, TILE: tl.constexpr
) -> tl.tuple:
    """To both fields of a part's states, for the slices that lie `further` on than these."""
    first, size = slice_pointers(states.first, rows.slices, TILE), states.grains.to(tl.int64) * STATE_GRAIN
    return first + (2 * part * size + further), first + ((2 * part + 1) * size + further)


@triton.jit
def _save(state: tl.tuple, pointers: tl.tuple, valid: tl.tensor) -> None:
    store_tile(pointers[0], state[0], valid)
    store_tile(pointers[1], state[1], valid)


@triton.jit
def _merge(
    states: States, copies: tl.tensor, rows: Rows, width: tl.tensor, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The settled state of a tile's slices, from those of all parts of all their copies."""
    state, merged, count = identity(OP, TILE), 0, states.parts * copies
    while merged < count:
        peer = merged + axis_range(TILE.reduced, REDUCED_AXIS)
        part, copy = unravel(tl.minimum(peer, count - 1), (states.parts, copies))
        first, second = _pointers(states, part, copy * width, rows, TILE)
        loaded = (
            tl.where(peer < count, load_tile(first), OP.empty),
            tl.where(peer < count, load_tile(second), 0),
        )
        state = OP.combine(state, loaded, rows.constants)
        merged += TILE.reduced
    return OP.settle(OP.merge_lanes(state, rows.constants, TILE))


@triton.jit
def rowwise_fold_parts(
    visit: Visit, states: States, OP: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """The first launch of a split, which saves the state of each part."""
    take_turn(OVERLAP)
    tile, part = tile_and_part(tl.program_id(0), states.parts, visit.shape, TILE)
    rows = begin(tile, visit, OP, TILE)
    state = fold_part(part, states.parts, rows, visit, OP, TILE)
    _save(state, _pointers(states, part, 0, rows, TILE), rows.slices.valid)


@triton.jit
def rowwise_merge_parts(
    visit: Visit,
    states: States,
    copies: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """For a large input, this merges the parts once for all the writers, into the first part's place.

    Where the other launches take several rows as one, each column has so many `copies`, side by side.
    """
    take_turn(OVERLAP)
    rows, width = begin(tl.program_id(0).to(TILE.index), visit, OP, TILE), visit.shape.inner
    settled, copy = _merge(states, copies, rows, width, OP, TILE), axis_range(TILE.reduced, REDUCED_AXIS)
    _save(settled, _pointers(states, 0, copy * width, rows, TILE), rows.slices.valid & (copy < copies))


@triton.jit
def rowwise_write_parts(
    visit: Visit, states: States, steps: tl.tuple, OP: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """The last launch. Each program merges the parts and writes one; given the slice's `steps`, which are
    optional, it finds them merged and writes a single step.
    """
    take_turn(OVERLAP)
    # The last pieces of the first launch are the ones still in L2.
    piece = tl.num_programs(0) - 1 - tl.program_id(0)
    tile, part = tile_and_part(piece, steps[0] if len(steps) > 0 else states.parts, visit.shape, TILE)
    rows = begin(tile, visit, OP, TILE)
    if len(steps) > 0:
        first, second = _pointers(states, 0, 0, rows, TILE)
        settled = load_tile(first), load_tile(second)
        write_step(part, settled, rows, visit, OP, TILE)
        if part == 0:
            write_ends(settled, rows, visit, OP, TILE)
    else:
        write_part(part, states.parts, _merge(states, 1, rows, 0, OP, TILE), rows, visit, OP, TILE)

"""The ops of the row-wise kernels, such as softmax, and the steps that those kernels are made of."""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .coalescing import FIRST, LAST, NORMALLY
from .compiled_in import CompiledIn
from .memory import store
from .tiles import (
    Operand,
    Shape,
    Slices,
    end_peeled_step,
    is_interior,
    lane_zeros,
    last_step,
    locate,
    locate_ends,
    locate_slices,
    unmasked,
)


@dataclass(frozen=True, repr=False)
class RowOp(CompiledIn):
    """An op that folds each slice and then writes all of it. Its `inputs` are a named tuple of its own.

    The first two of them are operands with a value per element, and the second is optional.
    Its state is a pair of accumulators, the second never negative, and `(empty, 0)` is the identity.

    Attributes:
        begin: `(inputs, slices, DTYPE, TILE) -> row`, whatever is constant along a slice.
        load: `(inputs, site, TILE, EVICT) -> loaded`. It computes nothing, so it does not stall.
        fold: `(inputs, (loaded, ...), row, TILE, WHOLE) -> state`, per lane or, with WHOLE, per slice.
        combine: `(state, state, row) -> state`.
        merge_lanes: `(state, row, TILE) -> state`, from per lane to per slice.
        settle: `state -> pair`, all the work on a slice's state that its elements share.
        rebase: `(settled, own, row) -> settled`, the same in terms of one part's own state, so that `emit`
            can use again what that part's `fold` computed.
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
    rebase: triton.JITFunction
    emit: triton.JITFunction


class Visit(NamedTuple):
    """What a kernel needs to go over the elements. Vectors start where they are aligned in the anchor."""

    inputs: tl.tuple
    anchor: Operand  # the result, in a visit that writes
    shape: Shape


class Rows(NamedTuple):
    """The slices of a tile, and what the op's `begin` gave for them."""

    slices: Slices
    constants: tl.tuple


@triton.jit
def begin(tile: tl.tensor, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr) -> Rows:
    slices = locate_slices(tile, visit.shape, TILE)
    return Rows(slices, OP.begin(visit.inputs, slices, OP.accumulator, TILE))


@triton.jit
def identity(OP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    zero = lane_zeros(OP.accumulator, TILE)
    return zero + OP.empty, zero


@triton.jit
def load_ends(part: tl.tensor, rows: Rows, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """One more slab for a part to fold if rows are trimmed, and otherwise none."""
    if TILE.trimmed:
        ENDS: tl.constexpr = TILE.ends
        site = locate_ends(part, rows.slices, visit.anchor, visit.shape, TILE)
        return (OP.load(visit.inputs, site, ENDS, NORMALLY),)
    else:
        return ()


@triton.jit
def _fold_tile(
    step: tl.tensor,
    ends: tl.tuple,
    rows: Rows,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
) -> tl.tuple:
    loaded = OP.load(visit.inputs, locate(step, rows.slices, visit.anchor, visit.shape, TILE), TILE, LAST)
    return OP.fold(visit.inputs, (loaded,) + ends, rows.constants, TILE, WHOLE)


@triton.jit
def fold_step(
    step: tl.tensor,
    ends: tl.tuple,
    rows: Rows,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
) -> tl.tuple:
    INSIDE: tl.constexpr = TILE.inside
    if TILE.peels and is_interior(step, visit.shape, TILE):
        state = _fold_tile(step, ends, rows, visit, OP, INSIDE, WHOLE)
        end_peeled_step()
    else:
        state = _fold_tile(step, ends, rows, visit, OP, TILE, WHOLE)
    return state


@triton.jit
def fold_part(
    part: tl.tensor, parts: tl.tensor, rows: Rows, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The state of each slice over one step in every `parts`."""
    state, step = identity(OP, TILE), part
    ends = load_ends(part, rows, visit, OP, TILE)
    while step <= last_step(visit.shape, TILE):
        state = OP.combine(state, fold_step(step, (), rows, visit, OP, TILE, False), rows.constants)
        step += parts
    if TILE.trimmed:
        state = OP.combine(state, OP.fold(visit.inputs, ends, rows.constants, TILE, False), rows.constants)
    return OP.merge_lanes(state, rows.constants, TILE)


@triton.jit
def _write_tile(
    step: tl.tensor, settled: tl.tuple, rows: Rows, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr
) -> None:
    site = locate(step, rows.slices, visit.anchor, visit.shape, TILE)
    loaded = OP.load(visit.inputs, unmasked(site, TILE), TILE, FIRST)
    store(visit.anchor, site, OP.emit(visit.inputs, loaded, settled, rows.constants), TILE, FIRST)


@triton.jit
def write_step(
    step: tl.tensor, settled: tl.tuple, rows: Rows, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr
) -> None:
    INSIDE: tl.constexpr = TILE.inside
    if TILE.peels and is_interior(step, visit.shape, TILE):
        _write_tile(step, settled, rows, visit, OP, INSIDE)
    else:
        _write_tile(step, settled, rows, visit, OP, TILE)


@triton.jit
def write_ends(settled: tl.tuple, rows: Rows, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr) -> None:
    if TILE.trimmed:
        ENDS: tl.constexpr = TILE.ends
        site = locate_ends(0, rows.slices, visit.anchor, visit.shape, TILE)
        loaded = OP.load(visit.inputs, site, ENDS, NORMALLY)
        store(visit.anchor, site, OP.emit(visit.inputs, loaded, settled, rows.constants), ENDS)


@triton.jit
def write_part(
    part: tl.tensor,
    parts: tl.tensor,
    settled: tl.tuple,
    rows: Rows,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # Backwards, since what was read last is the likeliest to be in L2 still.
    step = last_step(visit.shape, TILE).to(TILE.index) - part
    while step >= 0:
        write_step(step, settled, rows, visit, OP, TILE)
        step -= parts
    if part == 0:
        write_ends(settled, rows, visit, OP, TILE)

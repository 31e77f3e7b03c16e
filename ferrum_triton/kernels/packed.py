"""Kernels for short rows that lie back to back, and start anywhere within a vector.

A program reads its rows as one flat run of aligned vectors, and deals them out through shared memory, a whole
row to a thread. The width is compiled in, so the padding up to a power of two costs next to nothing.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from .coalescing import NORMALLY
from .compiled_in import CompiledIn
from .launch_order import take_turn
from .memory import load, store, store_per_slice
from .numerics import join_floats, split_word, widen
from .reduce import Source
from .row_op import Visit
from .tiles import (
    OUTER_AXIS,
    REDUCED_AXIS,
    UNROLL_AXIS,
    Operand,
    Site,
    Slices,
    Strides,
    Tile,
    axis_range,
)


@dataclass(frozen=True, repr=False)
class Packing(CompiledIn):
    width: int
    rows: Tile  # a row on the unroll axis, for each place on the outer
    flat: Tile  # as many elements, in the order of memory

    @property
    def elements(self) -> int:
        """Those of a program."""
        return self.width * self.rows.outer


@triton.jit
def _locate_flat(rows: tl.tensor, PACKING: tl.constexpr) -> Site:
    """This program's elements, as a part of one long row."""
    FLAT: tl.constexpr = PACKING.flat
    place, length = axis_range(FLAT.reduced, REDUCED_AXIS) * FLAT.vector, rows * PACKING.width
    tile = tl.program_id(0).to(FLAT.index)
    start = tile * PACKING.elements
    first = tl.minimum(start + tl.minimum(place, PACKING.elements - FLAT.vector), (length - 1) & -FLAT.vector)
    zero = tl.zeros((1, 1, 1, 1, 1), FLAT.index)
    slices, is_last = Slices((zero,), zero, zero == 0, tile), start + PACKING.elements > length
    return Site(slices, (first,), 0, length, place < PACKING.elements, zero == 0, is_last)


@triton.jit
def _locate_rows(rows: tl.tensor, PACKING: tl.constexpr) -> Site:
    ROWS: tl.constexpr = PACKING.rows
    tile = tl.program_id(0).to(ROWS.index)
    row = tile * ROWS.outer + axis_range(ROWS.outer, OUTER_AXIS)
    column = axis_range(ROWS.unroll, UNROLL_AXIS)
    slices = Slices((tl.minimum(row, rows - 1),), tl.zeros((1, 1, 1, 1, 1), ROWS.index), row < rows, tile)
    valid, width = column < PACKING.width, rows * 0 + PACKING.width
    return Site(slices, (slices.inner,), column.to(ROWS.index), width, slices.valid & valid, valid, False)


@triton.jit
def _deal(flat: tl.tensor, PACKING: tl.constexpr) -> tl.tensor:
    """From the flat tile to that of rows."""
    ROWS: tl.constexpr = PACKING.rows
    place = tl.arange(0, flat.numel)
    source = place % ROWS.outer * PACKING.width + tl.minimum(place // ROWS.outer, PACKING.width - 1)
    dealt = tl.gather(tl.reshape(flat, (flat.numel,)), source, 0)
    return tl.reshape(dealt, (ROWS.unroll, ROWS.outer, 1, 1, 1))


@triton.jit
def _deal_loaded(loaded: tl.tensor, in_row: tl.tensor, PACKING: tl.constexpr) -> tl.tensor:
    """One member of what a `RowOp` loaded. A boolean one says which elements count."""
    if not loaded.dtype.is_bool():
        return _deal(loaded, PACKING)
    elif loaded.numel == 1:
        return in_row
    else:
        return in_row & (_deal(loaded.to(tl.int8), PACKING) != 0)


@triton.jit
def _spread(per_row: tl.tensor, PACKING: tl.constexpr) -> tl.tensor:
    """Gives each element of the flat tile the value of its row."""
    FLAT: tl.constexpr = PACKING.flat
    place = tl.arange(0, FLAT.reduced * FLAT.vector).to(tl.uint32)
    row = tl.minimum(place // PACKING.width, per_row.numel - 1).to(tl.int32)
    spread = tl.gather(tl.reshape(per_row, (per_row.numel,)), row, 0)
    return tl.reshape(spread, (1, 1, FLAT.reduced, 1, FLAT.vector))


@triton.jit
def _spread_pair(state: tl.tuple, PACKING: tl.constexpr) -> tl.tuple:
    if state[0].dtype == tl.float32:  # one word takes half the loads
        return split_word(_spread(join_floats(state[0], state[1]), PACKING))
    else:
        return _spread(state[0], PACKING), _spread(state[1], PACKING)


@triton.jit
def reduce_packed(
    source: Source,
    results: tl.tuple,
    counts: tl.tuple,
    rows: tl.tensor,
    OP: tl.constexpr,
    PACKING: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    take_turn(OVERLAP)
    ROWS: tl.constexpr = PACKING.rows
    FLAT: tl.constexpr = PACKING.flat
    flat, site = _locate_flat(rows, PACKING), _locate_rows(rows, PACKING)
    x = OP.map(widen(_deal(load(source.x, flat, FLAT), PACKING), OP.accumulator))
    valid = site.valid
    if len(source.mask) > 0:
        valid = _deal_loaded(load(source.mask, flat, FLAT), valid, PACKING)
    state = OP.monoid.fold(x, OP.context(source, site, OP.accumulator, ROWS), valid, ROWS)
    values = OP.finish(state, counts)
    for i in tl.static_range(len(results)):
        store_per_slice(results[i], site.slices, values[i], ROWS, False)


@triton.jit
def rowwise_packed(
    visit: Visit,
    OP: tl.constexpr,
    PACKING: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The rows' states go back to the flat tile, which is then written as it was read."""
    take_turn(OVERLAP)
    ROWS: tl.constexpr = PACKING.rows
    FLAT: tl.constexpr = PACKING.flat
    inputs, out, rows = visit.inputs, visit.anchor, visit.shape.outer_count
    flat, site = _locate_flat(rows, PACKING), _locate_rows(rows, PACKING)
    row = OP.begin(inputs, site.slices, OP.accumulator, ROWS)
    loaded = OP.load(inputs, flat, FLAT, NORMALLY)
    dealt: tl.tuple = ()
    for i in tl.static_range(len(loaded)):
        dealt = dealt + (_deal_loaded(loaded[i], site.valid, PACKING),)
    state = OP.settle(OP.fold(inputs, (dealt,), row, ROWS, True))
    if tl.program_id(0) < rows // ROWS.outer:
        WHOLE: tl.constexpr = FLAT.of_whole_vectors
        store(out, flat, OP.emit(inputs, loaded, _spread_pair(state, PACKING), row), WHOLE)
    else:  # the last rows may end inside a vector
        by_rows = Strides((site.length,), out.strides.inner, out.strides.reduced)
        store(Operand(out.pointer, by_rows, (), ()), site, OP.emit(inputs, dealt, state, row), ROWS)

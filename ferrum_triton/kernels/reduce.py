"""The reduction kernels, for any op, axes and strides."""

from typing import NamedTuple

import triton
import triton.language as tl

from .coalescing import load_tile, store_tile
from .collectives import combine_states
from .launch_order import take_turn
from .memory import load, store_per_slice
from .numerics import narrow, widen_vectors
from .ordering import fold_threads
from .tiles import (
    REDUCED_AXIS,
    Operand,
    Shape,
    Slices,
    Strides,
    end_peeled_step,
    is_interior,
    lane_zeros,
    last_step,
    locate,
    locate_slices,
    tile_and_part,
)


class Source(NamedTuple):
    """What a reduction reads. Any named tuple with `x` and `mask` will do, if it suits the op's `context`."""

    x: Operand
    mask: tl.tuple  # an optional Operand
    index_strides: tl.tuple  # of the logical index, on the reduced dims


class Partials(NamedTuple):
    """The states of a split reduction: per field, an array of `[parts, results]`."""

    pointer: tl.tensor
    field_bytes: tl.tensor
    parts: tl.tensor
    results: tl.tensor


@triton.jit
def _fold_step(
    step: tl.tensor, slices: Slices, source: Source, shape: Shape, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    site = locate(step, slices, source.x, shape, TILE)
    x = OP.map(
        widen_vectors(load(source.x, site, TILE), OP.accumulator if OP.in_step is None else OP.in_step)
    )
    valid = site.valid
    if len(source.mask) > 0:
        valid = valid & load(source.mask, site, TILE)
    state = OP.monoid.fold(x, OP.context(source, site, OP.accumulator, TILE), valid, TILE)
    return state if OP.in_step is None else (state[0].to(OP.accumulator),)


@triton.jit
def _identity(zero_index: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    return OP.monoid.identity(OP.map(zero_index.to(OP.accumulator)), zero_index)


@triton.jit
def _fold_part(
    first: tl.tensor,
    stride: tl.tuple,
    slices: Slices,
    source: Source,
    shape: Shape,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The state of each slice over one step in every `stride`, which is optional: one step needs no loop.

    Parts take turns, rather than a stretch each, so that programs that run together read side by side.
    """
    if len(stride) == 0:
        state = _fold_step(first, slices, source, shape, OP, TILE)
    else:
        INSIDE: tl.constexpr = TILE.inside
        state = _identity(lane_zeros(TILE.index, TILE), OP)
        step, last = first, last_step(shape, TILE)
        while step <= last:  # Triton 3.6's interpreter cannot run `range` to a run-time bound
            if TILE.peels and is_interior(step, shape, TILE):
                folded = _fold_step(step, slices, source, shape, OP, INSIDE)
                end_peeled_step()
            else:
                folded = _fold_step(step, slices, source, shape, OP, TILE)
            state = combine_states(state, folded, OP.monoid.combine)
            step += stride[0]
    return fold_threads(state, REDUCED_AXIS, OP, TILE.ordered)


@triton.jit
def _field(partials: Partials, FIELD: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    return (partials.pointer + FIELD * partials.field_bytes.to(tl.int64)).to(tl.pointer_type(DTYPE))


@triton.jit
def reduce_slices(
    source: Source,
    results: tl.tuple,
    counts: tl.tuple,
    shape: Shape,
    stride: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    TRANSPOSE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each program reduces a tile of whole slices."""
    take_turn(OVERLAP)
    tile = tl.program_id(0).to(TILE.index)
    slices = locate_slices(tile, shape, TILE)
    values = OP.finish(_fold_part(tile * 0, stride, slices, source, shape, OP, TILE), counts)
    for i in tl.static_range(len(results)):
        store_per_slice(results[i], slices, values[i], TILE, TRANSPOSE)


@triton.jit
def reduce_parts(
    source: Source,
    partials: Partials,
    result_strides: Strides,
    shape: Shape,
    stride: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    TRANSPOSE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each program reduces one part of a tile of slices, and leaves its state for `merge_parts`."""
    take_turn(OVERLAP)
    tile, part = tile_and_part(tl.program_id(0), partials.parts, shape, TILE)
    slices = locate_slices(tile, shape, TILE)
    state = _fold_part(part, stride, slices, source, shape, OP, TILE)
    for i in tl.static_range(len(state)):
        field = Operand(_field(partials, i, state[i].dtype) + part * partials.results, result_strides, (), ())
        store_per_slice(field, slices, state[i], TILE, TRANSPOSE)


@triton.jit
def merge_parts(
    partials: Partials,
    results: tl.tuple,
    counts: tl.tuple,
    OP: tl.constexpr,
    INDEX: tl.constexpr,
    PARTS: tl.constexpr,
    RESULTS: tl.constexpr,
    ORDERED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Merges the parts' states in a fixed order, so the bits do not depend on which finished first."""
    take_turn(OVERLAP)
    # Threads follow the last axis. An ordered fold starts with neighbouring parts, which must share a warp.
    PART_AXIS: tl.constexpr = 1 if ORDERED else 0
    result = tl.program_id(0).to(INDEX) * RESULTS + tl.expand_dims(tl.arange(0, RESULTS), PART_AXIS)
    lanes = tl.expand_dims(tl.arange(0, PARTS), 1 - PART_AXIS).to(INDEX)
    identity = _identity(tl.zeros_like(lanes + result), OP)
    state, first = identity, 0
    while first < partials.parts:
        part = first + lanes
        place = tl.minimum(part, partials.parts - 1) * partials.results + tl.minimum(
            result, partials.results - 1
        )
        loaded: tl.tuple = ()
        for i in tl.static_range(len(identity)):
            pointers = _field(partials, i, identity[i].dtype) + place
            loaded = loaded + (tl.where(part < partials.parts, load_tile(pointers), identity[i]),)
        state = combine_states(state, loaded, OP.monoid.combine)
        first += PARTS
    values = OP.finish(fold_threads(state, PART_AXIS, OP, ORDERED), counts)
    for i in tl.static_range(len(results)):
        store_tile(
            results[i] + result, narrow(values[i], results[i].dtype.element_ty), result < partials.results
        )

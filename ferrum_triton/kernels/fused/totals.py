"""The fused kernel for a pass that also sums over its slices, as a weight's gradient or a mean loss does.

A program takes one tile in every `groups`, and each lane keeps its place along the slices, so it can keep
the sums for that place. `merge_parts` then adds those of the groups. With only tallies, each tile is a group.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..coalescing import store_tile
from ..collectives import reduce_axis
from ..launch_order import take_turn
from ..numerics import add, narrow
from ..tiles import (
    INNER_AXIS,
    OUTER_AXIS,
    VECTOR_AXIS,
    Site,
    Slices,
    axis_range,
    coordinates,
    locate_slices,
    strided_offset,
)
from .resident import fold_held, load_slabs, prefetch_slabs, site_of, write_slabs
from .steps import Visit, begin, fields, write_slices
from .streaming import States, merged_fields


class Sums(NamedTuple):
    totals: tl.tuple  # for each, a pointer to an array of `[groups, length]`; with one group, to the result
    tallies: tl.tuple  # the same, with a length of 1
    groups: tl.tensor
    length: tl.tensor


@triton.jit
def _terms(slab: tl.tuple, slices: Slices, known: tl.tuple, OP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    values = OP.compute(OP.stages + 1, slab[0], known)
    terms: tl.tuple = ()
    for i in tl.static_range(len(values)):
        term = tl.broadcast(values[i], slab[3])[0]
        if TILE.columns:
            term = reduce_axis((term,), VECTOR_AXIS, add)[0]
        terms = terms + (tl.where(slices.valid, term, 0),)
    return terms


@triton.jit
def _of_slices(slices: Slices, known: tl.tuple, OP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """The terms of the tallies. A lane that has moved back leaves out the columns that its neighbour has."""
    is_own = slices.valid & (
        axis_range(TILE.kept_vector, VECTOR_AXIS) >= (-slices.inner & (TILE.kept_vector - 1))
    )
    values = OP.compute(OP.stages + 2, (), known)
    terms: tl.tuple = ()
    for i in tl.static_range(len(values)):
        terms = terms + reduce_axis((tl.where(is_own, values[i], 0),), VECTOR_AXIS, add)
    return terms


@triton.jit
def _of_tile(sums: tl.tensor, pointer: tl.tensor) -> tl.tensor:
    return narrow(
        reduce_axis(reduce_axis((sums,), INNER_AXIS, add), OUTER_AXIS, add)[0], pointer.dtype.element_ty
    )


@triton.jit
def _store(pointer: tl.tensor, site: Site, sums: tl.tensor, visit: Visit, TILE: tl.constexpr) -> None:
    place = strided_offset(coordinates(site), visit.index_strides)
    if not TILE.columns:
        place = place + axis_range(TILE.vector, VECTOR_AXIS) * visit.index_strides[-1]
    store_tile(pointer + place, _of_tile(sums, pointer), site.valid)


@triton.jit
def _take(
    tile: tl.tensor,
    later: tl.tuple,
    start: tl.tensor,
    visit: Visit,
    states: States,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    SLABS: tl.constexpr,
) -> tl.tuple:
    """Gives a tile's terms of the totals and of the tallies. It prefetches `later`, which is optional."""
    slices = locate_slices(tile, visit.shape, TILE)
    known = begin(slices, visit, TILE)
    if len(later) > 0:  # after the loads, ptxas would put it off until the arithmetic was done
        prefetch_slabs(later[0], start, visit, OP, TILE, SLABS)
    slabs = load_slabs(start, slices, visit, OP, TILE, SLABS)
    if len(states) > 0:
        known = known + merged_fields(states, OP.stages, slices, OP, TILE)
    else:
        for stage in tl.static_range(OP.stages):
            known = known + fields(fold_held(slabs, slices, known, visit, stage, OP, TILE))
        write_slices(slices, known, visit, OP, TILE)
    write_slabs(start, slabs, slices, known, visit, OP, TILE)
    return fields([_terms(slab, slices, known, OP, TILE) for slab in slabs]), _of_slices(
        slices, known, OP, TILE
    )


@triton.jit
def fused_totals(
    visit: Visit,
    states: States,
    sums: Sums,
    tiles: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    SLABS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """With `states`, which are optional, it takes one step of slices that are folded. Else it holds them."""
    take_turn(OVERLAP)
    program = tl.program_id(0).to(TILE.index)
    step, group = program // sums.groups, program % sums.groups
    start, tile = step * TILE.step, group
    COUNT: tl.constexpr = len(sums.totals)
    if COUNT == 0:  # a loop would keep every address in registers
        kept, tallied = _take(tile, (), start, visit, states, OP, TILE, SLABS)
    else:
        VECTOR: tl.constexpr = 1 if TILE.columns else TILE.vector
        kept, tallied = (), ()
        for _ in tl.static_range(SLABS * COUNT):
            kept = kept + (
                tl.full((TILE.unroll, TILE.outer, TILE.reduced, TILE.inner, VECTOR), 0, OP.floats),
            )
        for _ in tl.static_range(len(sums.tallies)):
            tallied = tallied + (tl.full((1, TILE.outer, 1, TILE.inner, 1), 0, OP.floats),)
        while tile < tiles:
            later = (tl.minimum(tile + sums.groups, tiles - 1),)
            terms, of_slices = _take(tile, later, start, visit, states, OP, TILE, SLABS)
            kept, tallied = _plus(kept, terms), _plus(tallied, of_slices)
            tile += sums.groups
    first = locate_slices(group, visit.shape, TILE)
    for i in tl.static_range(SLABS * COUNT):
        site = site_of(start, i // COUNT, first, visit, TILE)
        _store(sums.totals[i % COUNT] + group * sums.length, site, kept[i], visit, TILE)
    for i in tl.static_range(len(tallied)):
        place = group + axis_range(1, VECTOR_AXIS)
        store_tile(
            sums.tallies[i] + place, _of_tile(tallied[i], sums.tallies[i]), (place == group) & (step == 0)
        )


@triton.jit
def _plus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    found: tl.tuple = ()
    for i in tl.static_range(len(a)):
        found = found + (a[i] + b[i],)
    return found

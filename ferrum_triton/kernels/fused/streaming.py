"""The fused kernels that read each slice once for each stage: the variants stream and split."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..coalescing import FIRST, LAST, NORMALLY, load_tile, store_tile
from ..launch_order import take_turn
from ..memory import slice_pointers
from ..tiles import (
    REDUCED_AXIS,
    Operand,
    Slices,
    Strides,
    axis_range,
    end_peeled_step,
    is_interior,
    last_step,
    locate,
    locate_slices,
    tile_and_part,
)
from .steps import (
    Visit,
    begin,
    combine,
    fields,
    fold,
    identities,
    load_ends,
    load_slab,
    merge_lanes,
    write_ends,
    write_slab,
    write_slices,
)


class States(NamedTuple):
    """The states of a split. Each field is an array of `[parts + 1, slices]`, whose last row is the merge."""

    pointer: tl.tensor
    field_bytes: tl.tensor
    parts: tl.tensor
    slices: tl.tensor
    strides: Strides


@triton.jit
def _pointers(
    states: States,
    FIELD: tl.constexpr,
    DTYPE: tl.constexpr,
    part: tl.tensor,
    slices: Slices,
    TILE: tl.constexpr,
) -> tl.tensor:
    first = (states.pointer + FIELD * states.field_bytes.to(tl.int64)).to(tl.pointer_type(DTYPE))
    return slice_pointers(Operand(first, states.strides, (), ()), slices, TILE) + part * states.slices


@triton.jit
def _load(
    states: States, FIELD: tl.constexpr, like: tl.tuple, part: tl.tensor, slices: Slices, TILE: tl.constexpr
) -> tl.tuple:
    """A part's states of the stage whose first field this is. They have the types of those `like` them."""
    if len(like) == 0:
        return ()
    else:
        state: tl.tuple = ()
        for k in tl.static_range(len(like[0])):
            state = state + (load_tile(_pointers(states, FIELD + k, like[0][k].dtype, part, slices, TILE)),)
        return (state,) + _load(states, FIELD + len(state), like[1:], part, slices, TILE)


@triton.jit
def _save(
    states: States, FIELD: tl.constexpr, saved: tl.tuple, part: tl.tensor, slices: Slices, TILE: tl.constexpr
) -> None:
    for k in tl.static_range(len(saved)):
        store_tile(_pointers(states, FIELD + k, saved[k].dtype, part, slices, TILE), saved[k], slices.valid)


@triton.jit
def merged_fields(
    states: States, STAGES: tl.constexpr, slices: Slices, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Of the first so many stages, which earlier launches have folded."""
    found: tl.tuple = ()
    for stage in tl.static_range(STAGES):
        found = found + fields(
            _load(states, len(found), identities(stage, OP, TILE), states.parts, slices, TILE)
        )
    return found


@triton.jit
def _fold_tile(
    step: tl.tensor,
    slices: Slices,
    known: tl.tuple,
    visit: Visit,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    IS_LAST: tl.constexpr = OP.stages == STAGE + 1
    REVISITS: tl.constexpr = not IS_LAST or (len(visit.elements) > 0 and not OP.writes_early)
    site = locate(step, slices, visit.anchor, visit.shape, TILE)
    slab = load_slab(site, visit, OP, TILE, LAST if REVISITS else FIRST if STAGE > 0 else NORMALLY)
    if IS_LAST and OP.writes_early:
        write_slab(site, slab, known, visit, OP, TILE, NORMALLY)
    return fold((slab,), known, STAGE, OP, TILE, False)


@triton.jit
def _fold_part(
    part: tl.tensor,
    parts: tl.tensor,
    slices: Slices,
    known: tl.tuple,
    visit: Visit,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The states of each slice over one step in every `parts`."""
    INSIDE: tl.constexpr = TILE.inside
    states, turn, last = identities(STAGE, OP, TILE), part, last_step(visit.shape, TILE)
    ends = load_ends(part, slices, visit, OP, TILE)
    while turn <= last:
        # Every other stage goes backwards, since what was read last is the likeliest to be in L2 still.
        step = last - turn if STAGE % 2 == 1 and not TILE.ordered else turn
        if TILE.peels and is_interior(step, visit.shape, TILE):
            folded = _fold_tile(step, slices, known, visit, STAGE, OP, INSIDE)
            end_peeled_step()
        else:
            folded = _fold_tile(step, slices, known, visit, STAGE, OP, TILE)
        states = combine(states, folded, known, STAGE, OP)
        turn += parts
    if TILE.trimmed:
        states = combine(states, fold(ends, known, STAGE, OP, TILE, False), known, STAGE, OP)
        if OP.stages == STAGE + 1 and OP.writes_early:
            write_ends(part, ends, slices, known, visit, OP, TILE)
    return merge_lanes(states, known, STAGE, OP, TILE)


@triton.jit
def _write_step(
    step: tl.tensor, slices: Slices, known: tl.tuple, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr
) -> None:
    site = locate(step, slices, visit.anchor, visit.shape, TILE)
    write_slab(site, load_slab(site, visit, OP, TILE, FIRST), known, visit, OP, TILE, FIRST)


@triton.jit
def fused_stream(visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    """A program loops over its slices for each stage, and once more to write."""
    take_turn(OVERLAP)
    slices, first = (
        locate_slices(tl.program_id(0).to(TILE.index), visit.shape, TILE),
        tl.zeros((), TILE.index),
    )
    known = begin(slices, visit, TILE)
    for stage in tl.static_range(OP.stages):
        known = known + fields(_fold_part(first, first + 1, slices, known, visit, stage, OP, TILE))
    write_slices(slices, known, visit, OP, TILE)
    if len(visit.elements) > 0 and not OP.writes_early:
        step = last_step(visit.shape, TILE).to(TILE.index)
        while step >= 0:  # backwards, since what was read last is the likeliest to be in L2 still
            _write_step(step, slices, known, visit, OP, TILE)
            step -= 1
        write_ends(first, load_ends(first, slices, visit, OP, TILE), slices, known, visit, OP, TILE)


@triton.jit
def fused_fold_parts(
    visit: Visit,
    states: States,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each program folds one part of its slices, for one stage."""
    take_turn(OVERLAP)
    tile, part = tile_and_part(tl.program_id(0), states.parts, visit.shape, TILE)
    slices = locate_slices(tile, visit.shape, TILE)
    earlier = merged_fields(states, STAGE, slices, OP, TILE)
    folded = _fold_part(
        part, states.parts, slices, begin(slices, visit, TILE) + earlier, visit, STAGE, OP, TILE
    )
    _save(states, len(earlier), fields(folded), part, slices, TILE)


@triton.jit
def _or_identities(loaded: tl.tuple, valid: tl.tensor, spare: tl.tuple) -> tl.tuple:
    states: tl.tuple = ()
    for i in tl.static_range(len(loaded)):
        state: tl.tuple = ()
        for k in tl.static_range(len(loaded[i])):
            state = state + (tl.where(valid, loaded[i][k], spare[i][k]),)
        states = states + (state,)
    return states


@triton.jit
def fused_merge_parts(
    visit: Visit,
    states: States,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Merges a stage's parts, with a lane for each. After the last stage it writes the slices' results."""
    take_turn(OVERLAP)
    slices = locate_slices(tl.program_id(0).to(TILE.index), visit.shape, TILE)
    earlier, spare = merged_fields(states, STAGE, slices, OP, TILE), identities(STAGE, OP, TILE)
    known, merged, first = begin(slices, visit, TILE) + earlier, spare, 0
    while first < states.parts:
        part = first + axis_range(TILE.reduced, REDUCED_AXIS)
        loaded = _load(states, len(earlier), spare, tl.minimum(part, states.parts - 1), slices, TILE)
        merged = combine(merged, _or_identities(loaded, part < states.parts, spare), known, STAGE, OP)
        first += TILE.reduced
    whole = fields(merge_lanes(merged, known, STAGE, OP, TILE))
    _save(states, len(earlier), whole, states.parts, slices, TILE)
    if OP.stages == STAGE + 1:
        write_slices(slices, known + whole, visit, OP, TILE)


@triton.jit
def fused_write(
    visit: Visit,
    states: States,
    steps: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each program writes one tile. A pass with no stages has no `states`."""
    take_turn(OVERLAP)
    # Backwards, since what the previous kernel read last is the likeliest to be in L2 still.
    tile, step = tile_and_part(tl.num_programs(0) - 1 - tl.program_id(0), steps, visit.shape, TILE)
    slices = locate_slices(tile, visit.shape, TILE)
    site = locate(step, slices, visit.anchor, visit.shape, TILE)
    slab = load_slab(site, visit, OP, TILE, NORMALLY)
    known = begin(slices, visit, TILE) + merged_fields(states, OP.stages, slices, OP, TILE)
    write_slab(site, slab, known, visit, OP, TILE, NORMALLY)
    if TILE.trimmed and step == 0:
        write_ends(step, load_ends(step, slices, visit, OP, TILE), slices, known, visit, OP, TILE)

"""The steps of a fused pass. `trace/fused/passes.py` says what its parts are.

`known` holds all that is constant along a slice: the inputs that are, and then the fields of the states so
far. `states` has a state for each fold of one stage. A slab is `(loaded, valid, index, like)`: its inputs,
which of its elements count, their indexes as `index_in_two` gives them, and a tensor of its shape. It is no
named tuple, since Triton 3.6 forgets the names of one that is inside another tuple.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .. import logsumexp
from ..coalescing import NORMALLY
from ..collectives import combine_states
from ..compiled_in import CompiledIn
from ..memory import load, load_per_slice, store, store_per_slice
from ..monoids import MONOIDS, Monoid, index_in_two, moments_of_slices
from ..ordering import fold_threads
from ..tiles import (
    REDUCED_AXIS,
    UNROLL_AXIS,
    VECTOR_AXIS,
    Operand,
    Shape,
    Site,
    Slices,
    Strides,
    axis_range,
    coordinates,
    lane_zeros,
    locate_ends,
    slice_offsets,
    strided_offset,
)


@dataclass(frozen=True, repr=False)
class Fold(CompiledIn):
    monoid: Monoid
    dtype: tl.dtype
    name: str  # of one of ours; or else of the user's module, which holds a digest of its source
    picked_by: int | None = None  # in `known`, the index of the one element that it sums, to load that alone

    @property
    def is_logsumexp(self) -> bool:
        return self.name == "logsumexp"

    @property
    def is_moments(self) -> bool:
        return self.name == "moments"

    @property
    def is_custom(self) -> bool:
        return self.name not in MONOIDS


@dataclass(frozen=True, repr=False)
class FusedOp(CompiledIn):
    compute: triton.JITFunction  # `(PART, loaded, known) -> results`
    folds: tuple[tuple[Fold, ...], ...]  # of each stage
    floats: tl.dtype
    whole: int  # so many of the first arrays are not broadcast
    writes_early: bool
    module: str
    leaders: int = 0  # in a joined pass, the folds of the first stage that its sums follow

    @property
    def stages(self) -> tl.constexpr:
        return tl.constexpr(len(self.folds))


@triton.constexpr_function
def fold_of(op: FusedOp, stage: int, place: int) -> Fold:
    return op.folds[stage][place]


@triton.constexpr_function
def fold_count(op: FusedOp, stage: int) -> int:
    return len(op.folds[stage])


@triton.constexpr_function
def _leaders(op: FusedOp, stage: int) -> int:
    """The folds that follow no others."""
    return op.leaders if op.leaders and stage == 0 else len(op.folds[stage])


class Visit(NamedTuple):
    """All that a pass reads and writes. Vectors start where they are aligned in the anchor."""

    arrays: tl.tuple
    indexes: tl.tuple  # the Strides of each, or () for the row-major index in a slice
    constants: tl.tuple  # each is an Operand, or a tuple of one number
    slice_indexes: tl.tuple
    index_strides: tl.tuple  # of the row-major index in a slice
    elements: tl.tuple
    per_slice: tl.tuple
    anchor: Operand
    shape: Shape


@triton.jit
def begin(slices: Slices, visit: Visit, TILE: tl.constexpr) -> tl.tuple:
    """What is known of some slices before the first stage."""
    known: tl.tuple = ()
    for i in tl.static_range(len(visit.constants)):
        if len(visit.constants[i]) == 1:
            known = known + (visit.constants[i][0],)
        else:
            known = known + (load_per_slice(visit.constants[i], slices, TILE),)
    for i in tl.static_range(len(visit.slice_indexes)):
        across = axis_range(TILE.kept_vector, VECTOR_AXIS) * visit.slice_indexes[i].inner
        known = known + (slice_offsets(slices, visit.slice_indexes[i]) + across,)
    return known


@triton.jit
def _index(strides: Strides, site: Site, TILE: tl.constexpr) -> tl.tuple:
    within = axis_range(TILE.vector, VECTOR_AXIS) * (strides.inner if TILE.columns else strides.reduced[-1])
    return slice_offsets(site.slices, strides), strided_offset(coordinates(site), strides.reduced) + within


@triton.jit
def load_slab(
    site: Site, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, EVICT: tl.constexpr
) -> tl.tuple:
    """Triton drops the loads that a stage does not use."""
    loaded: tl.tuple = ()
    for i in tl.static_range(len(visit.arrays)):
        loaded = loaded + (load(visit.arrays[i], site, TILE, EVICT if i < OP.whole else NORMALLY),)
    along = index_in_two(visit, site, tl.int32, TILE)
    for i in tl.static_range(len(visit.indexes)):
        loaded = loaded + (_index(visit.indexes[i], site, TILE) if len(visit.indexes[i]) > 0 else along,)
    like = tl.full((TILE.unroll, TILE.outer, TILE.reduced, TILE.inner, TILE.vector), 0, tl.int1)
    return loaded, site.valid, along, like


@triton.jit
def load_ends(
    part: tl.tensor, slices: Slices, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """One more slab if rows are trimmed, and otherwise none."""
    if TILE.trimmed:
        ENDS: tl.constexpr = TILE.ends
        return (
            load_slab(locate_ends(part, slices, visit.anchor, visit.shape, TILE), visit, OP, ENDS, NORMALLY),
        )
    else:
        return ()


@triton.jit
def identities(STAGE: tl.constexpr, OP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    states: tl.tuple = ()
    for i in tl.static_range(fold_count(OP, STAGE)):
        states = states + (_identity(fold_of(OP, STAGE, i), TILE),)
    return states


@triton.jit
def _identity(FOLD: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return FOLD.monoid.identity(lane_zeros(FOLD.dtype, TILE), lane_zeros(TILE.index, TILE))


@triton.jit
def _combine(a: tl.tuple, b: tl.tuple, FOLD: tl.constexpr) -> tl.tuple:
    return combine_states(a, b, FOLD.monoid.combine)


@triton.jit
def _moved(states: tl.tuple, leading: tl.tuple, known: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """The sums among joined `states`, as measured from the tops of `leading`."""
    return OP.compute(OP.stages + 5, (), known + fields(states) + fields(leading))


@triton.jit
def combine(a: tl.tuple, b: tl.tuple, known: tl.tuple, STAGE: tl.constexpr, OP: tl.constexpr) -> tl.tuple:
    states: tl.tuple = ()
    for i in tl.static_range(_leaders(OP, STAGE)):
        states = states + (_combine(a[i], b[i], fold_of(OP, STAGE, i)),)
    if len(states) < len(a):
        of_a, of_b = _moved(a, states, known, OP), _moved(b, states, known, OP)
        for i in tl.static_range(len(of_a)):
            states = states + ((of_a[i] + of_b[i],),)
    return states


@triton.jit
def _merge_lanes(state: tl.tuple, FOLD: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    if FOLD.is_logsumexp:
        return logsumexp.merge_lanes(state, 1.0, TILE)
    else:
        return fold_threads(
            fold_threads(state, UNROLL_AXIS, FOLD, TILE.ordered), REDUCED_AXIS, FOLD, TILE.ordered
        )


@triton.jit
def merge_lanes(
    states: tl.tuple, known: tl.tuple, STAGE: tl.constexpr, OP: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    merged: tl.tuple = ()
    for i in tl.static_range(_leaders(OP, STAGE)):
        merged = merged + (_merge_lanes(states[i], fold_of(OP, STAGE, i), TILE),)
    if len(merged) < len(states):
        sums = _moved(states, merged, known, OP)
        for i in tl.static_range(len(sums)):
            merged = merged + (_merge_lanes((sums[i],), fold_of(OP, STAGE, OP.leaders + i), TILE),)
    return merged


@triton.jit
def _fold_lanes(
    x: tl.tensor, valid: tl.tensor, index: tl.tuple, FOLD: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    if FOLD.is_custom:
        return FOLD.monoid.fold(x, index[0] + index[1], valid, TILE)
    else:
        return FOLD.monoid.fold(x, index, valid, TILE)


@triton.jit
def _fold(
    slabs: tl.tuple,
    computed: tl.tuple,
    AT: tl.constexpr,
    FOLD: tl.constexpr,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
) -> tl.tuple:
    """Each slab's elements are at AT in what was computed from it, and their mask is next."""
    terms: tl.tuple = ()
    for k in tl.static_range(len(slabs)):
        _, valid, index, like = slabs[k]
        x, valid = tl.broadcast(computed[k][AT], like)[0], valid & computed[k][AT + 1]
        if FOLD.is_logsumexp:
            terms = terms + (logsumexp.as_slab(x, logsumexp.to_keep(valid, x, TILE)),)
        elif FOLD.is_moments and WHOLE:
            terms = terms + ((x, valid),)
        elif k == 0:
            state = _fold_lanes(x, valid, index, FOLD, TILE)
        else:
            state = _combine(state, _fold_lanes(x, valid, index, FOLD, TILE), FOLD)
    if FOLD.is_logsumexp:
        return logsumexp.fold(terms, 1.0, TILE, WHOLE, True)
    elif FOLD.is_moments and WHOLE:
        return moments_of_slices(terms, TILE)
    elif WHOLE:
        return _merge_lanes(state, FOLD, TILE)
    else:
        return state


@triton.jit
def fold(
    slabs: tl.tuple,
    known: tl.tuple,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
) -> tl.tuple:
    """The states of some slabs, per lane or, with WHOLE, per slice."""
    computed = [OP.compute(STAGE, slab[0], known) for slab in slabs]
    states: tl.tuple = ()
    for i in tl.static_range(_leaders(OP, STAGE)):
        states = states + (_fold(slabs, computed, 2 * i, fold_of(OP, STAGE, i), TILE, WHOLE),)
    if len(states) < fold_count(OP, STAGE):
        terms = [OP.compute(OP.stages + 4, slab[0], known + fields(states)) for slab in slabs]
        for i in tl.static_range(len(terms[0]) // 2):
            states = states + (_fold(slabs, terms, 2 * i, fold_of(OP, STAGE, OP.leaders + i), TILE, WHOLE),)
    return states


@triton.jit
def fields(states: tl.tuple) -> tl.tuple:
    found: tl.tuple = ()
    for i in tl.static_range(len(states)):
        found = found + states[i]
    return found


@triton.jit
def write_slab(
    site: Site,
    slab: tl.tuple,
    known: tl.tuple,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    EVICT: tl.constexpr,
) -> None:
    if len(visit.elements) > 0:
        values = OP.compute(OP.stages, slab[0], known)
        for i in tl.static_range(len(visit.elements)):
            store(visit.elements[i], site, tl.broadcast(values[i], slab[3])[0], TILE, EVICT)


@triton.jit
def write_ends(
    part: tl.tensor,
    ends: tl.tuple,
    slices: Slices,
    known: tl.tuple,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`ends` ends with what `load_ends` gave."""
    if TILE.trimmed:
        ENDS: tl.constexpr = TILE.ends
        site = locate_ends(part, slices, visit.anchor, visit.shape, TILE)
        write_slab(site, ends[-1], known, visit, OP, ENDS, NORMALLY)


@triton.jit
def write_slices(slices: Slices, known: tl.tuple, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr) -> None:
    if len(visit.per_slice) > 0:
        values = OP.compute(OP.stages + 3, (), known)
        like = tl.full((1, TILE.outer, 1, TILE.inner, TILE.kept_vector), 0, tl.int1)
        for i in tl.static_range(len(visit.per_slice)):
            store_per_slice(visit.per_slice[i], slices, tl.broadcast(values[i], like)[0], TILE, False)

"""How a program's tile maps onto strided memory.

Every kernel works on tiles of one shape, `[unroll, outer, reduced, inner, vector]`. Threads are spread
from the right (`coalescing.py`), so a lane, which is one place on the three middle axes, holds `unroll`
vectors in its own registers.

    rows     the vector runs along the reduced dim, and `inner` is 1
    columns  the vector runs along the kept dim that `inner` covers

Where a tile reaches past the input, its coordinates are clamped, so loads need no mask. With one, ptxas waits
for each load before it issues the next.

A tuple argument that is optional is `()` when absent.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import triton
import triton.language as tl

from .compiled_in import CompiledIn
from .indexing import strided_offset as strided_offset
from .indexing import unravel as unravel
from .numerics import INTERPRETED

UNROLL_AXIS = tl.constexpr(0)
OUTER_AXIS = tl.constexpr(1)
REDUCED_AXIS = tl.constexpr(2)
INNER_AXIS = tl.constexpr(3)
VECTOR_AXIS = tl.constexpr(4)


@dataclass(frozen=True, repr=False)
class Tile(CompiledIn):
    """Everything about a layout that is compiled in. Sizes and strides are not, so new shapes reuse it."""

    unroll: int
    outer: int
    reduced: int
    inner: int
    vector: int
    columns: bool
    ragged: bool  # rows start or end inside a vector: each is read through the aligned vectors around it
    index_bits: int
    trimmed: bool = False  # as ragged, but vectors keep within each row, and `ends` takes what they leave
    overhangs: bool = False  # rows start with a vector, wherever that lies in memory, and end inside one
    ordered: bool = False  # folds take one order, however threads are laid out
    group: int = 1  # with no vectors, a lane still holds what vectors of this length would give it
    peers: int = 1  # programs of a cluster, whose lanes lie side by side along the slices
    in_bounds: int = 0  # so many of every lane's first vectors are whole, and need no mask or clamp
    peels: bool = False  # steps away from the ends get code of their own, with no masks
    interior: bool = False  # this is that code

    @property
    def index(self) -> tl.dtype:
        return tl.int64 if self.index_bits == 64 else tl.int32

    @property
    def vector_shift(self) -> int:
        return self.vector.bit_length() - 1

    @property
    def kept_vector(self) -> int:
        """The length of a per-slice value on the vector axis."""
        return self.vector if self.columns else 1

    @property
    def slices(self) -> int:
        return self.outer * self.inner * self.kept_vector

    @property
    def lanes(self) -> int:
        """Those along a slice, in all peers."""
        return self.reduced * self.peers

    @property
    def step(self) -> int:
        """The vectors of one slice that the tile covers."""
        return self.unroll * self.lanes

    @property
    def cuts_vectors(self) -> bool:
        """Whether only some elements of a vector may be valid."""
        return (self.ragged or self.overhangs) and not self.interior

    @property
    def of_peers(self) -> "Tile":
        """The tile that has a place for each peer's state."""
        places = triton.next_power_of_2(self.peers)
        return replace(self, unroll=max(places // self.reduced, 1), reduced=min(places, self.reduced))

    @property
    def inside(self) -> "Tile":
        return replace(self, interior=True)

    @property
    def of_whole_vectors(self) -> "Tile":
        return replace(self, overhangs=False)

    @property
    def ends(self) -> "Tile":
        """The tile for single elements at both ends of trimmed rows. Its threads are laid out as ours."""
        return replace(self, unroll=max(2 * self.vector // self.reduced, 1), vector=1, trimmed=False)


class Shape(NamedTuple):
    """The sizes of the plan's dims, slowest first."""

    outer: tl.tuple
    outer_count: tl.tensor
    inner: tl.tensor
    reduced: tl.tuple
    run_vectors: tl.tensor  # vectors that cover the last reduced dim; for columns, its size
    slice_vectors: tl.tensor  # the same for a whole slice


class Strides(NamedTuple):
    outer: tl.tuple
    inner: tl.tensor
    reduced: tl.tuple


# How an operand lies along the tile's vectors. Any other is read and written singly.
LINED_UP = tl.constexpr(1)  # contiguous, and aligned where they are
SHIFTED = tl.constexpr(3)  # contiguous, but not so aligned
REPEATED = tl.constexpr(5)  # broadcast


class Operand(NamedTuple):
    """`alignment` holds the elements since a 16-byte boundary, and its length is how the operand lies, or 0.

    That has to be a length. Triton names a function's instances by their flattened argument types, so with a
    field for each case, two operands of one type would both be loaded by the first one's code. The lengths
    are odd, so that a `span` makes none into another.

    `span` is optional: the elements from the array's first to its last, where a wide load could pass either.
    """

    pointer: tl.tensor
    strides: Strides
    alignment: tl.tuple
    span: tl.tuple = ()


class Slices(NamedTuple):
    """The slices of a tile, by their coordinates on the kept dims."""

    outer: tl.tuple
    inner: tl.tensor
    valid: tl.tensor
    tile: tl.tensor  # in rows, its number


class Site(NamedTuple):
    """The elements of a tile. Each vector starts `further` along the last of the coordinates `reduced`.

    They are kept apart so that a lane needs one address, and mostly constants to add to it.
    """

    slices: Slices
    reduced: tl.tuple
    further: tl.tensor
    length: tl.tensor  # of the last reduced dim
    whole: tl.tensor  # per vector: all its elements are valid
    valid: tl.tensor  # per element; unless rows are ragged, it ignores `slices.valid`, to save a select
    outermost: tl.tensor  # a scalar: whether a vector may reach past the ends of the whole array


@triton.jit
def axis_range(SIZE: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    """0 to SIZE along one axis of a tile."""
    index = tl.arange(0, SIZE)
    for axis in tl.static_range(5):
        if axis != AXIS:
            index = tl.expand_dims(index, axis)
    return index


@triton.jit
def lane_zeros(DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """A zero for each lane of each slice: the shape of a state before lanes are merged."""
    return tl.full((1, TILE.outer, TILE.reduced, TILE.inner, TILE.kept_vector), 0, DTYPE)


@triton.jit
def slice_slots(TILE: tl.constexpr) -> tl.tensor:
    """Numbers the slices of a tile, for records that hold a value for each."""
    slot = axis_range(TILE.outer, OUTER_AXIS) * TILE.inner + axis_range(TILE.inner, INNER_AXIS)
    return slot * TILE.kept_vector + axis_range(TILE.kept_vector, VECTOR_AXIS)


@triton.jit
def inner_tiles(shape: Shape, TILE: tl.constexpr) -> tl.tensor:
    return (shape.inner - 1) // (TILE.inner * TILE.vector) + 1


@triton.jit
def tile_and_part(piece: tl.tensor, parts: tl.tensor, shape: Shape, TILE: tl.constexpr) -> tl.tuple:
    """Numbers the pieces in the order of memory, so that programs that run together share its lines."""
    if TILE.columns:
        across = inner_tiles(shape, TILE)
        outer, part, inner = unravel(piece.to(TILE.index), (shape.outer_count, parts, across))
        return outer * across + inner, part
    else:
        return unravel(piece.to(TILE.index), (shape.outer_count, parts))


@triton.jit
def last_step(shape: Shape, TILE: tl.constexpr) -> tl.tensor:
    return (shape.slice_vectors - 1) // TILE.step


@triton.jit
def locate_slices(tile: tl.tensor, shape: Shape, TILE: tl.constexpr) -> Slices:
    """The slices of the tile with this number."""
    if TILE.columns:
        tile, inner_tile = unravel(tile, (shape.outer_count, inner_tiles(shape, TILE)))
        inner = (inner_tile * TILE.inner + axis_range(TILE.inner, INNER_AXIS)) * TILE.vector
    else:
        inner = tl.zeros((1, 1, 1, 1, 1), TILE.index)
    outer = tile * TILE.outer + axis_range(TILE.outer, OUTER_AXIS)
    valid = outer < shape.outer_count
    if TILE.columns:
        valid = valid & (inner < shape.inner)
        inner = tl.minimum(inner, shape.inner - TILE.vector)
    return Slices(unravel(tl.minimum(outer, shape.outer_count - 1), shape.outer), inner, valid, tile)


@triton.jit
def slice_offsets(slices: Slices, strides: Strides) -> tl.tensor:
    return strided_offset(slices.outer, strides.outer) + slices.inner * strides.inner


@triton.jit
def _head(slices: Slices, anchor: Operand, TILE: tl.constexpr) -> tl.tensor:
    """The elements of each row that come before its first aligned vector."""
    return -(slice_offsets(slices, anchor.strides) + anchor.alignment[0]) & (TILE.vector - 1)


@triton.jit
def _is_outermost(start: tl.tensor, slices: Slices, shape: Shape, TILE: tl.constexpr) -> tl.tensor:
    """Whether a step holds the first vector of the first row, or one of the last two of the last."""
    is_last = (slices.tile + 1) * TILE.outer >= shape.outer_count
    outermost = is_last & (start + TILE.step + 1 >= shape.slice_vectors)
    return outermost | ((slices.tile == 0) & (start == 0)) if TILE.ragged else outermost


@triton.jit
def locate(step: tl.tensor, slices: Slices, anchor: Operand, shape: Shape, TILE: tl.constexpr) -> Site:
    """The elements at this step along the slices. Vectors start where they are aligned in `anchor`."""
    site: Site = locate_slab(step * TILE.step, 0, slices, anchor, shape, TILE)
    return site


@triton.jit
def locate_slab(
    start: tl.tensor, SLAB: tl.constexpr, slices: Slices, anchor: Operand, shape: Shape, TILE: tl.constexpr
) -> Site:
    """The elements SLAB steps on from the vector numbered `start`."""
    length = shape.reduced[-1]
    head = _head(slices, anchor, TILE) if TILE.trimmed else 0
    vectors = (length - head) >> TILE.vector_shift if TILE.trimmed else shape.slice_vectors
    index = start + axis_range(TILE.reduced, REDUCED_AXIS).to(TILE.index) * TILE.group
    held = SLAB * TILE.unroll + axis_range(TILE.unroll, UNROLL_AXIS).to(TILE.index)
    further = held // TILE.group * (TILE.lanes * TILE.group) + held % TILE.group
    in_bounds = tl.full(held.shape, 1, tl.int1) if TILE.interior else held < TILE.in_bounds
    valid = in_bounds
    if not TILE.interior:
        valid = in_bounds | (further < vectors - index)
        if TILE.in_bounds == 0:
            index = tl.minimum(index, vectors - 1)
        further = tl.where(in_bounds, further, tl.minimum(further, vectors - 1 - index))
    whole = slices.valid & valid
    if len(shape.reduced) > 1 or (TILE.ragged and not TILE.interior):
        index, further = index + further, 0

    reduced = unravel(index, shape.reduced[:-1] + (shape.run_vectors,))
    ELEMENTS: tl.constexpr = 1 if TILE.columns else TILE.vector
    first, further = head + reduced[-1] * ELEMENTS, further * ELEMENTS
    if TILE.ragged:
        offset = slice_offsets(slices, anchor.strides) + strided_offset(
            reduced[:-1] + (first,), anchor.strides.reduced
        )
        first -= (offset + anchor.alignment[0]) & (TILE.vector - 1)
    if TILE.cuts_vectors and TILE.ragged:
        touched = whole & (first < length)
        whole = whole & (first >= 0) & (first <= length - TILE.vector)
        # One bit per element costs less than two comparisons each.
        skipped = tl.maximum(-first, 0).to(tl.int32)
        ending = tl.where(touched, tl.minimum(length - first, TILE.vector), skipped).to(tl.int32)
        valid = (((1 << ending) - (1 << skipped)) & (1 << axis_range(TILE.vector, VECTOR_AXIS))) != 0
        # A row that starts near a boundary needs one vector fewer than `run_vectors`.
        first = tl.where(first < length, first, first - TILE.vector)
    elif TILE.cuts_vectors:
        valid = axis_range(TILE.vector, VECTOR_AXIS) < tl.where(valid, length - first - further, 0)
        if len(shape.reduced) == 1:
            valid = in_bounds | valid
    outermost = _is_outermost(start + SLAB * TILE.step, slices, shape, TILE) if TILE.cuts_vectors else False
    return Site(slices, reduced[:-1] + (first,), further, length, whole, valid, outermost)


@triton.jit
def coordinates(site: Site) -> tl.tuple:
    """Those of each vector's first element, on the reduced dims."""
    return site.reduced[:-1] + (site.reduced[-1] + site.further,)


@triton.jit
def unmasked(site: Site, TILE: tl.constexpr) -> Site:
    """For loads whose values are only written: the store leaves out those that are not valid."""
    valid = site.valid if TILE.cuts_vectors else tl.full(site.valid.shape, 1, tl.int1)
    return Site(site.slices, site.reduced, site.further, site.length, site.whole, valid, site.outermost)


@triton.jit
def is_interior(step: tl.tensor, shape: Shape, TILE: tl.constexpr) -> tl.tensor:
    """Whether every element of this step is valid, so that `TILE.inside` may take it."""
    inside = (step + 1) * TILE.step + (2 * TILE.ragged + TILE.trimmed + TILE.overhangs) <= shape.slice_vectors
    return inside & (step > 0) if TILE.ragged else inside


@triton.jit
def end_peeled_step() -> None:
    """Or LLVM would merge the ends of the two copies, and keep a whole tile in registers to get there."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("mov.u32 $0, 0;", "=r", [], tl.int32, False, 1)


@triton.jit
def locate_ends(part: tl.tensor, slices: Slices, anchor: Operand, shape: Shape, TILE: tl.constexpr) -> Site:
    """What vectors leave of trimmed rows, as a site of `TILE.ends`. It all belongs to the first part."""
    length, head = shape.reduced[0], _head(slices, anchor, TILE)
    tail = (length - head) & (TILE.vector - 1)
    lane = axis_range(TILE.ends.unroll, UNROLL_AXIS) * TILE.reduced + axis_range(TILE.reduced, REDUCED_AXIS)
    valid = slices.valid & (lane < head + tail) & (part == 0)
    position = tl.where(lane < head, lane, tl.minimum(lane - head + length - tail, length - 1))
    return Site(slices, (position,), 0, length, valid, valid, False)

"""How a program's tile maps onto strided memory.

Every kernel works on tiles of one shape, `[unroll, outer, reduced, inner, vector]`. Threads are spread
from the right, so a lane (one place on the three middle axes) holds `unroll` vectors in its own registers.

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

from .indexing import strided_offset as strided_offset
from .indexing import unravel as unravel
from .values import Value

UNROLL_AXIS = tl.constexpr(0)
OUTER_AXIS = tl.constexpr(1)
REDUCED_AXIS = tl.constexpr(2)
INNER_AXIS = tl.constexpr(3)
VECTOR_AXIS = tl.constexpr(4)


@dataclass(frozen=True, repr=False)
class Tile(Value):
    """Everything about a layout that is compiled in. Sizes and strides are not, so new shapes reuse it."""

    unroll: int
    outer: int
    reduced: int
    inner: int
    vector: int
    columns: bool
    ragged: bool  # rows start or end inside a vector: each is read through the aligned vectors around it
    index_bits: int
    overhangs: bool = False  # rows start with a vector, wherever that lies in memory, and end inside one
    ordered: bool = False  # folds take one order, however threads are laid out
    group: int = 1  # with no vectors, a lane still holds what vectors of this length would give it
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
    def step(self) -> int:
        """The vectors of one slice that the tile covers."""
        return self.unroll * self.reduced

    @property
    def cuts_vectors(self) -> bool:
        """Whether only some elements of a vector may be valid."""
        return (self.ragged or self.overhangs) and not self.interior

    @property
    def inside(self) -> "Tile":
        return replace(self, interior=True)

    @property
    def of_whole_vectors(self) -> "Tile":
        return replace(self, overhangs=False)

    @property
    def ends(self) -> "Tile":
        """The tile for single elements at both ends of ragged rows. Its threads are laid out as ours."""
        return replace(self, unroll=max(2 * self.vector // self.reduced, 1), vector=1, ragged=False)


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
SHIFTED = tl.constexpr(2)  # contiguous, but not so aligned
REPEATED = tl.constexpr(3)  # broadcast


class Operand(NamedTuple):
    """`lead` holds the elements since a 16-byte boundary, and its length is how the operand lies, or 0.

    That has to be a length. Triton names a function's instances by their flattened argument types, so with a
    field for each case, two operands of one type would both be loaded by the first one's code.
    """

    pointer: tl.tensor
    strides: Strides
    lead: tl.tuple


class Slices(NamedTuple):
    """The slices of a tile, by their coordinates on the kept dims."""

    outer: tl.tuple
    inner: tl.tensor
    valid: tl.tensor


class Site(NamedTuple):
    """The elements of a tile. Coordinates are those of each vector's first element."""

    slices: Slices
    reduced: tl.tuple
    length: tl.tensor  # of the last reduced dim
    whole: tl.tensor  # per vector: all its elements are valid
    valid: tl.tensor  # per element; unless rows are ragged, it ignores `slices.valid`, to save a select


@triton.jit
def axis_range(SIZE: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    """0 to SIZE along one axis of a tile."""
    index = tl.arange(0, SIZE)
    for axis in tl.static_range(5):
        if axis != AXIS:
            index = tl.expand_dims(index, axis)
    return index


@triton.jit
def tile_pointers(base: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    """`base + offsets`, with Triton told to spread threads over the tile's axes from the right.

    It ranks axes by contiguity, and how it breaks ties differs between versions. These figures are only a
    ranking: no load is widened on their word alone, without proof of alignment.
    """
    pointers = base + offsets
    if pointers.numel > 1:  # a single pointer is folded to a scalar, on which five figures crash the compiler
        pointers = tl.max_contiguous(pointers, (1, 2, 4, 8, 16))
    return pointers


@triton.jit
def lane_zeros(DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """A zero for each lane of each slice: the shape of a state before lanes are merged."""
    return tl.full((1, TILE.outer, TILE.reduced, TILE.inner, TILE.kept_vector), 0, DTYPE)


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
    return Slices(unravel(tl.minimum(outer, shape.outer_count - 1), shape.outer), inner, valid)


@triton.jit
def slice_offsets(slices: Slices, strides: Strides) -> tl.tensor:
    return strided_offset(slices.outer, strides.outer) + slices.inner * strides.inner


@triton.jit
def locate(step: tl.tensor, slices: Slices, anchor: Operand, shape: Shape, TILE: tl.constexpr) -> Site:
    """The elements at this step along the slices. Vectors start where they are aligned in `anchor`."""
    held = axis_range(TILE.unroll, UNROLL_AXIS)
    lane = held // TILE.group * TILE.reduced + axis_range(TILE.reduced, REDUCED_AXIS)
    lane = lane * TILE.group + held % TILE.group
    length = shape.reduced[-1]
    index = step * TILE.step + lane.to(TILE.index)
    if TILE.interior:
        valid = tl.full(index.shape, 1, tl.int1)
    else:
        valid, index = index < shape.slice_vectors, tl.minimum(index, shape.slice_vectors - 1)
    whole = slices.valid & valid
    reduced = unravel(index, shape.reduced[:-1] + (shape.run_vectors,))
    first = reduced[-1] if TILE.columns else reduced[-1] * TILE.vector
    if TILE.ragged:
        offset = slice_offsets(slices, anchor.strides) + strided_offset(
            reduced[:-1] + (first,), anchor.strides.reduced
        )
        first -= (offset + anchor.lead[0]) & (TILE.vector - 1)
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
        valid = axis_range(TILE.vector, VECTOR_AXIS) < tl.where(valid, length - first, 0)
    return Site(slices, reduced[:-1] + (first,), length, whole, valid)


@triton.jit
def is_interior(step: tl.tensor, shape: Shape, TILE: tl.constexpr) -> tl.tensor:
    """Whether every element of this step is valid, so that `TILE.inside` may take it."""
    inside = (step + 1) * TILE.step + (2 * TILE.ragged + TILE.overhangs) <= shape.slice_vectors
    return inside & (step > 0) if TILE.ragged else inside


@triton.jit
def locate_ends(slices: Slices, anchor: Operand, shape: Shape, TILE: tl.constexpr) -> Site:
    """The elements of ragged rows that lie in no whole vector, as a site of `TILE.ends`."""
    length = shape.reduced[0]
    start = slice_offsets(slices, anchor.strides) + anchor.lead[0]
    head, tail = -start & (TILE.vector - 1), (start + length) & (TILE.vector - 1)
    lane = axis_range(TILE.ends.unroll, UNROLL_AXIS) * TILE.reduced + axis_range(TILE.reduced, REDUCED_AXIS)
    valid = slices.valid & (lane < head + tail)
    position = tl.where(lane < head, lane, tl.minimum(lane - head + length - tail, length - 1))
    return Site(slices, (position,), length, valid, valid)

"""How a program's tile maps onto strided memory.

Every kernel works on tiles of one shape, `[unroll, outer, reduced, inner, vector]`. Threads are spread
from the right, so a lane (one place on the three middle axes) holds `unroll` vectors in its own registers.

    rows     the vector runs along the reduced dim, and `inner` is 1
    columns  the vector runs along the kept dim that `inner` covers

Where a tile overhangs the input, its coordinates are clamped, so loads need no mask. With one, ptxas waits
for each load before it issues the next.

A tuple argument that is optional is `()` when absent.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import triton
import triton.language as tl

from .indexing import strided_offset as strided_offset
from .indexing import unravel as unravel
from .numerics import narrow
from .values import Value

UNROLL_AXIS = tl.constexpr(0)
OUTER_AXIS = tl.constexpr(1)
REDUCED_AXIS = tl.constexpr(2)
INNER_AXIS = tl.constexpr(3)
VECTOR_AXIS = tl.constexpr(4)

# When L2 should evict what is loaded or stored.
NORMALLY = tl.constexpr("")
FIRST = tl.constexpr("evict_first")
LAST = tl.constexpr("evict_last")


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


class Operand(NamedTuple):
    pointer: tl.tensor
    strides: Strides
    lead: tl.tuple  # optional: elements since a vector boundary, if its vectors line up with the tile's


class Slices(NamedTuple):
    """The slices of a tile, by their coordinates on the kept dims."""

    outer: tl.tuple
    inner: tl.tensor
    valid: tl.tensor


class Site(NamedTuple):
    """The elements of a tile. Coordinates are those of each vector's first element."""

    slices: Slices
    reduced: tl.tuple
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
def last_step(first: tl.tensor, steps: tl.tensor, shape: Shape, TILE: tl.constexpr) -> tl.tensor:
    """The last of `steps` steps from `first`, or of the slice if that ends sooner."""
    return tl.minimum(first + steps - 1, (shape.slice_vectors - 1) // TILE.step)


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
    lane = axis_range(TILE.unroll, UNROLL_AXIS) * TILE.reduced + axis_range(TILE.reduced, REDUCED_AXIS)
    index = step * TILE.step + lane.to(TILE.index)
    valid = index < shape.slice_vectors
    whole = slices.valid & valid
    reduced = unravel(tl.minimum(index, shape.slice_vectors - 1), shape.reduced[:-1] + (shape.run_vectors,))
    if not TILE.columns:
        reduced = reduced[:-1] + (reduced[-1] * TILE.vector,)
    if TILE.ragged:
        length = shape.reduced[-1]
        offset = slice_offsets(slices, anchor.strides) + strided_offset(reduced, anchor.strides.reduced)
        first = reduced[-1] - ((offset + anchor.lead[0]) & (TILE.vector - 1))
        touched = whole & (first < length)
        whole = whole & (first >= 0) & (first <= length - TILE.vector)
        # A row that starts near a boundary needs one vector fewer than `run_vectors`.
        reduced = reduced[:-1] + (tl.where(first < length, first, first - TILE.vector),)
        # One bit per element costs less than two comparisons each.
        skipped = tl.maximum(-first, 0).to(tl.int32)
        ending = tl.where(touched, tl.minimum(length - first, TILE.vector), skipped).to(tl.int32)
        valid = (((1 << ending) - (1 << skipped)) & (1 << axis_range(TILE.vector, VECTOR_AXIS))) != 0
    return Site(slices, reduced, whole, valid)


@triton.jit
def locate_ends(slices: Slices, anchor: Operand, shape: Shape, TILE: tl.constexpr) -> Site:
    """The elements of ragged rows that lie in no whole vector, as a site of `TILE.ends`."""
    length = shape.reduced[0]
    start = slice_offsets(slices, anchor.strides) + anchor.lead[0]
    head, tail = -start & (TILE.vector - 1), (start + length) & (TILE.vector - 1)
    lane = axis_range(TILE.ends.unroll, UNROLL_AXIS) * TILE.reduced + axis_range(TILE.reduced, REDUCED_AXIS)
    valid = slices.valid & (lane < head + tail)
    position = tl.where(lane < head, lane, tl.minimum(lane - head + length - tail, length - 1))
    return Site(slices, (position,), valid, valid)


@triton.jit
def element_offsets(site: Site, strides: Strides, TILE: tl.constexpr) -> tl.tensor:
    offset = slice_offsets(site.slices, strides) + strided_offset(site.reduced, strides.reduced)
    return offset + axis_range(TILE.vector, VECTOR_AXIS) * (
        strides.inner if TILE.columns else strides.reduced[-1]
    )


@triton.jit
def vector_pointers(operand: Operand, offset: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Triton vectorises only what it can prove aligned. The shifts change nothing, and are that proof."""
    base = tl.multiple_of(operand.pointer - operand.lead[0], 16)
    offset = (offset + operand.lead[0]) >> TILE.vector_shift << TILE.vector_shift
    return tile_pointers(base + offset, axis_range(TILE.vector, VECTOR_AXIS))


@triton.jit
def load(operand: Operand, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr = NORMALLY) -> tl.tensor:
    """The operand's elements. Where `site.valid` is false they hold anything.

    A ragged row's first and last vector reach outside it, but never into another aligned 16 bytes.
    """
    if TILE.vector > 1 and len(operand.lead) > 0:
        offset = slice_offsets(site.slices, operand.strides)
        offset += strided_offset(site.reduced, operand.strides.reduced)
        return tl.load(vector_pointers(operand, offset, TILE), eviction_policy=EVICT)
    else:
        pointers = tile_pointers(operand.pointer, element_offsets(site, operand.strides, TILE))
        return tl.load(pointers, site.valid if TILE.ragged else None, eviction_policy=EVICT)


@triton.jit
def store(
    operand: Operand, site: Site, values: tl.tensor, TILE: tl.constexpr, EVICT: tl.constexpr = NORMALLY
) -> None:
    """Writes the valid elements, but for those of `locate_ends` when the operand is written by vectors."""
    values = narrow(values, operand.pointer.dtype.element_ty)
    if TILE.vector > 1 and len(operand.lead) > 0:
        offset = slice_offsets(site.slices, operand.strides)
        offset += strided_offset(site.reduced, operand.strides.reduced)
        tl.store(vector_pointers(operand, offset, TILE), values, site.whole, eviction_policy=EVICT)
    else:
        pointers = tile_pointers(operand.pointer, element_offsets(site, operand.strides, TILE))
        tl.store(pointers, values, site.valid if TILE.ragged else site.whole, eviction_policy=EVICT)


@triton.jit
def _per_slice_offsets(slices: Slices, strides: Strides, TILE: tl.constexpr) -> tl.tensor:
    return slice_offsets(slices, strides) + axis_range(TILE.kept_vector, VECTOR_AXIS) * strides.inner


@triton.jit
def slice_pointers(operand: Operand, slices: Slices, TILE: tl.constexpr) -> tl.tensor:
    """Pointers into an operand that has one value per slice."""
    if len(operand.lead) > 0:
        return vector_pointers(operand, slice_offsets(slices, operand.strides), TILE)
    else:
        return tile_pointers(operand.pointer, _per_slice_offsets(slices, operand.strides, TILE))


@triton.jit
def load_per_slice(operand: Operand, slices: Slices, TILE: tl.constexpr) -> tl.tensor:
    return tl.load(slice_pointers(operand, slices, TILE))


@triton.jit
def store_per_slice(
    operand: Operand, slices: Slices, values: tl.tensor, TILE: tl.constexpr, TRANSPOSE: tl.constexpr
) -> None:
    values = narrow(values, operand.pointer.dtype.element_ty)
    if TRANSPOSE:  # with `outer` last, neighbouring threads write neighbouring results
        offsets = tl.permute(_per_slice_offsets(slices, operand.strides, TILE), (0, 2, 3, 4, 1))
        valid = tl.permute(slices.valid, (0, 2, 3, 4, 1))
        tl.store(tile_pointers(operand.pointer, offsets), tl.permute(values, (0, 2, 3, 4, 1)), valid)
    else:
        tl.store(slice_pointers(operand, slices, TILE), values, slices.valid)

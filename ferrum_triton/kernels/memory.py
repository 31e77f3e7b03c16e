"""Loads and stores of tiles. Each operand moves in the widest way that its strides and alignment allow."""

import triton
import triton.language as tl

from .coalescing import NORMALLY, load_tile, store_tile
from .numerics import INTERPRETED, narrow
from .shifting import load_shifted
from .tiles import (
    LINED_UP,
    REPEATED,
    SHIFTED,
    VECTOR_AXIS,
    Operand,
    Site,
    Slices,
    Strides,
    axis_range,
    coordinates,
    slice_offsets,
    strided_offset,
)


@triton.jit
def _lane_offsets(site: Site, strides: Strides) -> tl.tensor:
    return slice_offsets(site.slices, strides) + strided_offset(site.reduced, strides.reduced)


@triton.jit
def _aligned(offset: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Triton vectorises only what it can prove aligned. The shifts change nothing, and are that proof."""
    return offset >> TILE.vector_shift << TILE.vector_shift


@triton.jit
def _aligned_pointers(operand: Operand, offset: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    base = tl.multiple_of(operand.pointer - operand.alignment[0], 16)
    return base + _aligned(offset + operand.alignment[0], TILE)


@triton.jit
def _starts(operand: Operand, site: Site, TILE: tl.constexpr) -> tl.tensor:
    """Pointers to the first element of each vector."""
    offset, stride = _lane_offsets(site, operand.strides), operand.strides.reduced[-1]
    if TILE.vector > 1 and len(operand.alignment) == LINED_UP:
        further = site.further * _aligned(stride, TILE) if TILE.columns else site.further
        return _aligned_pointers(operand, offset, TILE) + further
    else:
        return operand.pointer + offset + site.further * stride


@triton.jit
def _pointers(operand: Operand, site: Site, TILE: tl.constexpr) -> tl.tensor:
    elements = axis_range(TILE.vector, VECTOR_AXIS)
    if len(operand.alignment) != LINED_UP and len(operand.alignment) != SHIFTED:
        elements = elements * (operand.strides.inner if TILE.columns else operand.strides.reduced[-1])
    return _starts(operand, site, TILE) + elements


@triton.jit
def load(operand: Operand, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr = NORMALLY) -> tl.tensor:
    """The operand's elements. Where `site.valid` is false they hold anything.

    A row's first and last vector may reach outside it, but never before the array's first element or past its
    last.
    """
    if TILE.vector > 1 and len(operand.alignment) == LINED_UP:
        pointers = _pointers(operand, site, TILE)
        if len(operand.span) > 0 and TILE.cuts_vectors and site.outermost:
            place = coordinates(site)[-1] + axis_range(TILE.vector, VECTOR_AXIS)
            values = load_tile(pointers, (place >= 0) & (place < site.length))
        else:
            values = load_tile(pointers, EVICT=EVICT)
        return values
    elif TILE.vector > 1 and len(operand.alignment) == SHIFTED:
        return load_shifted(operand, _lane_offsets(site, operand.strides), site, TILE, EVICT)
    elif TILE.vector > 1 and len(operand.alignment) == REPEATED:
        values = load_tile(_starts(operand, site, TILE))
        DOUBLINGS: tl.constexpr = TILE.vector_shift
        for _ in tl.static_range(DOUBLINGS):  # a broadcast would spread the copies over threads
            values = tl.interleave(values, values)
        return values
    else:
        valid = site.valid if TILE.cuts_vectors else None
        return load_tile(_pointers(operand, site, TILE), valid, EVICT)


@triton.jit
def store(
    operand: Operand, site: Site, values: tl.tensor, TILE: tl.constexpr, EVICT: tl.constexpr = NORMALLY
) -> None:
    values = narrow(values, operand.pointer.dtype.element_ty)
    valid = site.whole & site.valid if TILE.overhangs else site.whole
    store_tile(_pointers(operand, site, TILE), values, valid, EVICT)


@triton.jit
def prefetch(operand: Operand, site: Site, TILE: tl.constexpr) -> None:
    """Asks L2 for the start of each vector. It takes no registers, and nothing waits for it."""
    if not INTERPRETED:
        addresses = _starts(operand, site, TILE).to(tl.int64)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [addresses], tl.int32, False, 1
        )


@triton.jit
def _per_slice_offsets(slices: Slices, strides: Strides, TILE: tl.constexpr) -> tl.tensor:
    return slice_offsets(slices, strides) + axis_range(TILE.kept_vector, VECTOR_AXIS) * strides.inner


@triton.jit
def slice_pointers(operand: Operand, slices: Slices, TILE: tl.constexpr) -> tl.tensor:
    """Pointers into an operand that has one value per slice."""
    if len(operand.alignment) == LINED_UP:
        starts = _aligned_pointers(operand, slice_offsets(slices, operand.strides), TILE)
        return starts + axis_range(TILE.vector, VECTOR_AXIS)
    else:
        return operand.pointer + _per_slice_offsets(slices, operand.strides, TILE)


@triton.jit
def _load_in_pieces(starts: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Triton would spread more than 16 bytes over several threads, and then move whole tiles to meet them."""
    if COUNT * starts.dtype.element_ty.primitive_bitwidth <= 128:
        return load_tile(starts + axis_range(COUNT, VECTOR_AXIS))
    else:
        halves = tl.join(
            _load_in_pieces(starts, COUNT // 2), _load_in_pieces(starts + COUNT // 2, COUNT // 2)
        )
        return tl.reshape(tl.permute(halves, (0, 1, 2, 3, 5, 4)), starts.shape[:4] + [COUNT])


@triton.jit
def load_per_slice(operand: Operand, slices: Slices, TILE: tl.constexpr) -> tl.tensor:
    if len(operand.alignment) == LINED_UP:
        starts = _aligned_pointers(operand, slice_offsets(slices, operand.strides), TILE)
        return _load_in_pieces(starts, TILE.vector)
    else:
        return load_tile(slice_pointers(operand, slices, TILE))


@triton.jit
def load_at(operand: Operand, slices: Slices, index: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """One element of each slice, which has one dim."""
    offsets = _per_slice_offsets(slices, operand.strides, TILE) + index * operand.strides.reduced[0]
    return load_tile(operand.pointer + offsets)


@triton.jit
def store_per_slice(
    operand: Operand, slices: Slices, values: tl.tensor, TILE: tl.constexpr, TRANSPOSE: tl.constexpr
) -> None:
    values = narrow(values, operand.pointer.dtype.element_ty)
    if TRANSPOSE:  # with `outer` last, neighbouring threads write neighbouring results
        offsets = tl.permute(_per_slice_offsets(slices, operand.strides, TILE), (0, 2, 3, 4, 1))
        valid = tl.permute(slices.valid, (0, 2, 3, 4, 1))
        store_tile(operand.pointer + offsets, tl.permute(values, (0, 2, 3, 4, 1)), valid)
    else:
        store_tile(slice_pointers(operand, slices, TILE), values, slices.valid)

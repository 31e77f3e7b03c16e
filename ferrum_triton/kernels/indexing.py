"""From indices to offsets. Sizes and strides may be constexprs, as a launch makes of any that equal 1."""

import triton
import triton.language as tl


@triton.jit
def unravel(index: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """The coordinates of a row-major index, which must not be negative."""
    unsigned: tl.constexpr = (
        tl.uint64 if index.dtype.primitive_bitwidth == 64 else tl.uint32
    )  # divides faster
    coordinates: tl.tuple = ()
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        quotient = (index.to(unsigned) // tl.cast(sizes[dim], unsigned)).to(index.dtype)
        coordinates = (index - quotient * sizes[dim],) + coordinates
        index = quotient
    return (index,) + coordinates


@triton.jit
def strided_offset(coordinates: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """The sum of each coordinate times its stride. Offsets past 2**31 need int64 coordinates."""
    offset = coordinates[0] * strides[0]
    for dim in tl.static_range(1, len(coordinates)):
        offset += coordinates[dim] * strides[dim]
    return offset


@triton.jit
def swizzle(offset: tl.tensor, bits: tl.constexpr, base: tl.constexpr, shift: tl.constexpr) -> tl.tensor:
    """What `layout.Swizzle(bits, base, shift)` makes of each offset."""
    tl.static_assert(bits >= 0 and base >= 0, "a swizzle's bits and base must not be negative")
    tl.static_assert(
        shift >= bits or -shift >= bits, "the bit fields overlap; abs(shift) must be at least bits"
    )
    field: tl.constexpr = ((1 << bits) - 1) << base
    if shift >= 0:
        return offset ^ ((offset >> shift) & field)
    else:
        return offset ^ ((offset & field) << -shift)

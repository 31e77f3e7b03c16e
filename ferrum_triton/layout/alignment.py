"""How wide a vector the addresses allow."""

import math
from numbers import Integral
from typing import Any

from .addresses import memory_of
from .pointer import Pointer
from .swizzle import Swizzle

VECTOR_BYTES = 16  # the widest load of NVIDIA and Apple GPUs alike
LINE_BYTES = 128  # of a cache
SECTOR_BYTES = 32  # the least that a GPU's memory reads or writes


def checked_alignment(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    alignment = int(value)
    if alignment < 1 or alignment & (alignment - 1):
        raise ValueError(f"{name} must be a power of two; got {alignment}")
    return alignment


def address_of(place: Any) -> int:
    if isinstance(place, (int, Integral)):
        return int(place)
    return place.address if isinstance(place, Pointer) else memory_of(place).address


def is_byte_aligned(address_or_array: Any, n: int) -> bool:
    """Whether an address, a `Pointer` or an array's first element lies at a multiple of `n` bytes."""
    return address_of(address_or_array) % checked_alignment(n, "the alignment") == 0


def max_alignment(*constraints: Any, limit: int = VECTOR_BYTES) -> int:
    """The bytes in the widest aligned vector that every constraint allows: a power of two up to `limit`.

    Args:
        constraints: each is an address, stride or length in bytes; a `Swizzle`, which allows what its
            untouched low bits span; a `Pointer`, for its address and its swizzle; or an array, for its
            address, the length of its contiguous axis and its other strides.
    """
    return math.gcd(checked_alignment(limit, "limit"), *map(_multiple, constraints))


def _multiple(constraint: Any) -> int:
    """A number that the vector's bytes must divide."""
    if isinstance(constraint, (int, Integral)):
        return int(constraint)
    if isinstance(constraint, Swizzle):
        return 1 << constraint.base if constraint.bits else 0
    if isinstance(constraint, Pointer):
        return math.gcd(constraint.address, _multiple(constraint.swizzle))
    address, size, shape, byte_strides = memory_of(constraint)
    strides, run = list(byte_strides), size
    if size in strides:
        axis = strides.index(size)
        run = strides.pop(axis) * shape[axis]
    return math.gcd(address, run, *strides)


def align_up(count: int, alignment: int) -> int:
    return -(-count // alignment) * alignment

"""How wide a vector the addresses allow."""

import math

VECTOR_BYTES = 16  # the widest load of NVIDIA and Apple GPUs alike


def max_alignment(*byte_counts: int, limit: int = VECTOR_BYTES) -> int:
    """The largest power of two, up to `limit`, that divides every address, stride and length given."""
    return math.gcd(limit, *byte_counts)


def align_up(count: int, alignment: int) -> int:
    return -(-count // alignment) * alignment

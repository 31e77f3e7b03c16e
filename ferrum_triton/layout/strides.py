"""Shapes and strides, in elements."""

import functools
import operator
from collections.abc import Iterable, Sequence


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def previous_power_of_2(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def common_power_of_2(limit: int, *numbers: int) -> int:
    """The largest that divides them all and `limit`, which is one itself."""
    bits = functools.reduce(operator.or_, numbers, limit)
    return operator.index(bits & -bits)


def dense_strides(shape: Sequence[int], order: Iterable[int] | None = None) -> tuple[int, ...]:
    """Strides with no gaps, for axes in `order` from slowest to fastest. The default is row-major."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], rank: int) -> tuple[int, ...]:
    """The strides of an array broadcast to `rank` axes."""
    own = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(own)) + own


def offset_range(shape: Iterable[int], strides: Iterable[int]) -> tuple[int, int]:
    """The lowest and highest offset of any element from the first."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)

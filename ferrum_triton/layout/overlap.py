"""Whether strided views share memory."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

from .strides import broadcast_strides, offset_range

_MAX_WORK = 100_000  # the exact test is exponential at worst; past this, assume an overlap


class Memory(NamedTuple):
    """The bytes that a view covers."""

    address: int
    element_size: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]

    @classmethod
    def of(cls, address: int, element_size: int, shape: Sequence[int], strides: Sequence[int]) -> "Memory":
        """Drops the strides of unit axes, which mean nothing, so that equal views compare equal."""
        return cls(address, element_size, tuple(shape), broadcast_strides(shape, strides, len(shape)))

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = offset_range(self.shape, self.byte_strides)
        return self.address + low, self.address + high + self.element_size


def overlaps(a: Memory, b: Memory) -> bool:
    """Views that interleave, such as two column blocks of one matrix, do not overlap."""
    if 0 in a.shape or 0 in b.shape:
        return False
    (a_start, a_end), (b_start, b_end) = a.bounds, b.bounds
    if a_end <= b_start or b_end <= a_start:
        return False

    import numpy as np

    # NumPy's solver reads addresses and never values, so it serves device memory too.
    first, second = (np.asarray(SimpleNamespace(__array_interface__=_interface(memory))) for memory in (a, b))
    return bool(np.may_share_memory(first, second, max_work=_MAX_WORK))  # type: ignore[arg-type, unused-ignore]


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether two indices of one view reach the same element."""
    if 0 in shape or _is_nested(shape, strides):
        return False
    # Two such indices first differ on some axis. Shifted to start there, one is 0 on it and the other not.
    origin = 1 - offset_range(shape, strides)[0]
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        rest = shape[axis + 1 :]
        first = Memory(origin, 1, (1, *rest), strides[axis:])
        if overlaps(first, Memory(origin + stride, 1, (size - 1, *rest), strides[axis:])):
            return True
    return False


def _is_nested(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether each axis steps over all the faster ones. The solver can give up on a large view like that."""
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def _interface(memory: Memory) -> dict[str, object]:
    return {
        "version": 3,
        "data": (memory.address, True),
        "typestr": f"|V{memory.element_size}",
        "shape": memory.shape,
        "strides": memory.byte_strides,
    }

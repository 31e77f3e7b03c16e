"""Several buffers in one allocation, each of them aligned, as CuTe's `aligned_struct` gives."""

import operator
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

from .addresses import memory_of
from .alignment import VECTOR_BYTES, align_up, checked_alignment

MAX_ALIGNMENT = 256


class Workspace:
    """The places of parts with the given sizes in bytes. It holds no memory itself.

    Attributes:
        offsets: where each part starts, from an aligned address.
        nbytes: the size of the whole, with the last part padded as the others are.
    """

    def __init__(self, sizes: Iterable[int], alignment: int = VECTOR_BYTES) -> None:
        self.sizes = tuple(map(operator.index, sizes))
        self.alignment = checked_alignment(alignment, "alignment")
        if self.alignment > MAX_ALIGNMENT:
            raise ValueError(f"alignment must be at most {MAX_ALIGNMENT}; got {alignment}")
        if any(size < 0 for size in self.sizes):
            raise ValueError(f"sizes must not be negative; got {self.sizes}")
        starts = tuple(accumulate((align_up(size, self.alignment) for size in self.sizes), initial=0))
        self.offsets, self.nbytes = starts[:-1], starts[-1]

    def carve(self, buffer: Any) -> list[Any]:
        """The parts, as slices of a flat array of bytes, from its first aligned address on."""
        memory = memory_of(buffer)
        if (
            memory.element_size != 1
            or len(memory.shape) != 1
            or (len(buffer) > 1 and memory.byte_strides != (1,))
        ):
            raise ValueError(
                "a workspace is carved from a flat, contiguous array of bytes; got shape "
                f"{memory.shape} of {memory.element_size}-byte elements, {memory.byte_strides} bytes apart"
            )
        skipped = -memory.address % self.alignment
        if len(buffer) < skipped + self.nbytes:
            raise ValueError(
                f"{self} needs {self.nbytes} bytes after the {skipped} that align this buffer, "
                f"which has {len(buffer)}"
            )
        if not hasattr(buffer, "data_ptr") and not hasattr(buffer, "strides"):
            buffer = memoryview(buffer)  # a slice of a bytearray or an mmap would be a copy
        places = zip(self.offsets, self.sizes, strict=True)
        return [buffer[skipped + offset : skipped + offset + size] for offset, size in places]

    def allocate(self, empty: Callable[[int], Any] = bytearray) -> list[Any]:
        """The parts, carved from one new array. `empty(n)` makes n bytes, at any address."""
        return self.carve(empty(self.nbytes + self.alignment - 1))

    def __repr__(self) -> str:
        return f"Workspace({self.sizes}, alignment={self.alignment})"

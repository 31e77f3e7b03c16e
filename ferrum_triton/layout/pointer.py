"""Pointers into host memory, plain or swizzled, that behave as CuTe's do but check their bounds."""

import copy
import operator
from typing import Any

from .addresses import buffer_address
from .elements import element_named, element_of
from .swizzle import Swizzle

_NO_SWIZZLE = Swizzle(0, 4, 3)  # what CuTe gives for a plain pointer


class Pointer:
    """A place in a buffer, which it keeps alive. `p[i]` reads and writes; `p + i` is another pointer.

    A swizzle applies to the byte address of each access, after any offset. So the order of the elements
    depends on where the buffer lies, and `(p + i)[j]` is always `p[i + j]`.

    Args:
        buffer: contiguous host memory, such as a NumPy array, a `bytearray` or an `mmap`.
        dtype: the elements' type, by default the buffer's. Those narrower than a byte fill it from bit 0.
    """

    def __init__(self, buffer: Any, dtype: Any = None) -> None:
        try:
            view = memoryview(buffer)
        except TypeError:
            raise TypeError(
                "a Pointer needs a buffer in host memory, such as a NumPy array, a bytearray or "
                f"tensor.numpy(); got {type(buffer).__name__}"
            ) from None
        if not view.c_contiguous:
            raise ValueError(f"a Pointer needs a row-major buffer with no gaps; got strides {view.strides}")
        self._element = element_of(view) if dtype is None else element_named(dtype)
        self._bytes = view.cast("B") if view.nbytes else memoryview(b"")
        self._start = buffer_address(view)
        self._bit = 8 * self._start  # the address in bits, before the swizzle
        self._swizzle = _NO_SWIZZLE

    @property
    def address(self) -> int:
        """The address of the byte pointed at, before the swizzle."""
        return self._bit // 8

    @property
    def dtype(self) -> str:
        return self._element.name

    @property
    def swizzle(self) -> Swizzle:
        return self._swizzle

    def __add__(self, count: int) -> "Pointer":
        return self._with(_bit=self._bit + operator.index(count) * self._element.bits)

    __radd__ = __add__

    def __sub__(self, count: int) -> "Pointer":
        return self + -operator.index(count)

    def __getitem__(self, index: int) -> Any:
        span, shift = self._locate(index)
        word = int.from_bytes(span, "little") >> shift
        return self._element.decode(word % (1 << self._element.bits))

    def __setitem__(self, index: int, value: Any) -> None:
        span, shift = self._locate(index)
        others = int.from_bytes(span, "little") & ~(((1 << self._element.bits) - 1) << shift)
        span[:] = (others | self._element.encode(value) << shift).to_bytes(len(span), "little")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pointer) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        bit = f".{self._bit % 8}" if self._element.bits < 8 else ""
        plain = f"ptr[{self.dtype}]({self.address:#x}{bit})"
        return f"{self._swizzle} o {plain}" if self._swizzle.bits else plain

    @property
    def _key(self) -> tuple[object, ...]:
        return self._bit, self._element, self._swizzle

    def _with(self, **changes: object) -> "Pointer":
        pointer = copy.copy(self)
        vars(pointer).update(changes)
        return pointer

    def _locate(self, index: int) -> tuple[memoryview, int]:
        """The bytes that hold an element, and the bit at which it starts."""
        address, shift = divmod(self._bit + operator.index(index) * self._element.bits, 8)
        size, swizzle = max(self._element.bits // 8, 1), self._swizzle
        if swizzle.bits and address >> swizzle.base != (address + size - 1) >> swizzle.base:
            raise ValueError(
                f"{swizzle} would split element {index} of {self}: it swizzles byte addresses, so it needs "
                f"aligned elements and a base of at least {size.bit_length() - 1}"
            )
        offset = swizzle(address) - self._start
        if not 0 <= offset <= len(self._bytes) - size:
            raise IndexError(
                f"element {index} of {self} is at byte {offset}, "
                f"outside its buffer of {len(self._bytes)} bytes"
            )
        return self._bytes[offset : offset + size], shift


def _pointer(pointer: Any) -> Pointer:
    return pointer if isinstance(pointer, Pointer) else Pointer(pointer)


def make_swizzle_ptr(pointer: Any, swizzle: Swizzle) -> Pointer:
    """A pointer whose accesses go through the swizzle. One with no bits gives back the pointer itself.

    Like the functions below, it takes a `Pointer` or a buffer.
    """
    if not isinstance(swizzle, Swizzle):
        raise TypeError(f"swizzle must be a Swizzle(bits, base, shift); got {swizzle!r}")
    plain = _pointer(pointer)
    if not swizzle.bits:
        return plain
    if plain.swizzle.bits:
        raise ValueError(
            f"{plain} is swizzled already; pass raw_pointer_cast(pointer) to replace its swizzle"
        )
    return plain._with(_swizzle=swizzle)


def get_swizzle(pointer: Any) -> Swizzle:
    """The pointer's swizzle. That of a plain pointer is the identity `Swizzle(0, 4, 3)`."""
    return _pointer(pointer).swizzle


def raw_pointer_cast(pointer: Any) -> Pointer:
    """The plain pointer with the same address. The swizzle is dropped, not applied."""
    return _pointer(pointer)._with(_swizzle=_NO_SWIZZLE)


def recast_ptr(pointer: Any, dtype: Any) -> Pointer:
    """A pointer to another type of element, with the same address and swizzle."""
    element = element_named(dtype)
    source = pointer if isinstance(pointer, Pointer) else Pointer(pointer, dtype)
    if source._bit % min(element.bits, 8):
        raise ValueError(f"{source} points inside a byte, where no {element.name} starts")
    return source._with(_element=element)

"""The element types of a `Pointer`, and how their values are stored."""

import operator
import struct
from typing import Any, NamedTuple

from ..core.dtypes import DTYPES

_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


class Element(NamedTuple):
    name: str
    kind: str
    bits: int

    def decode(self, word: int) -> Any:
        if self.name == "bfloat16":
            return ELEMENTS["float32"].decode(word << 16)
        if self.kind == "float":
            return struct.unpack(_FLOAT_FORMATS[self.bits], word.to_bytes(self.bits // 8, "little"))[0]
        if self.kind == "int" and word >> (self.bits - 1):
            return word - (1 << self.bits)
        return bool(word) if self.kind == "bool" else word

    def encode(self, value: Any) -> int:
        if self.name == "bfloat16":
            word = ELEMENTS["float32"].encode(value)
            return (word + 0x7FFF + (word >> 16 & 1)) >> 16 if value == value else 0x7FC0
        if self.kind == "float":
            return int.from_bytes(struct.pack(_FLOAT_FORMATS[self.bits], value), "little")
        if self.kind == "bool":
            return int(bool(value))
        word = operator.index(value) % (1 << self.bits)
        if self.decode(word) != value:
            raise OverflowError(f"{value} does not fit in {self.name}")
        return word


ELEMENTS = {name: Element(name, dtype.kind, 8 * dtype.size) for name, dtype in DTYPES.items()} | {
    f"{kind}{bits}": Element(f"{kind}{bits}", kind, bits)
    for kind, bits in (("int", 4), ("int", 2), ("uint", 4), ("uint", 2), ("uint", 1))
}

_KINDS = {"?": "bool", **dict.fromkeys("bhilqn", "int"), **dict.fromkeys("BHILQNc", "uint")}
_KINDS |= dict.fromkeys("efd", "float")


def element_named(dtype: Any) -> Element:
    """Takes a name, or any framework's dtype object."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    if name not in ELEMENTS:
        raise TypeError(f"dtype must be one of {', '.join(ELEMENTS)}; got {dtype!r}")
    return ELEMENTS[name]


def element_of(view: memoryview) -> Element:
    kind = _KINDS.get(view.format.lstrip("@=<"))
    if kind is None:
        raise TypeError(f"a buffer of format {view.format!r} needs a dtype to be read as")
    return element_named(kind if kind == "bool" else f"{kind}{8 * view.itemsize}")

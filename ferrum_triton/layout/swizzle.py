"""Swizzles: permutations of offsets that spread a tile's columns over the memory banks."""

from dataclasses import dataclass
from typing import Any, TypeVar, cast

Offset = TypeVar("Offset")  # an integer, or an array of them


@dataclass(frozen=True)
class Swizzle:
    """XORs one field of an offset's bits into another, as CuTe's `Swizzle<B, M, S>` does.

    A swizzle is its own inverse, and with no bits it is the identity.

    Attributes:
        bits: the width of both fields.
        base: the number of low bits that are left alone. The lower field starts there.
        shift: the distance between the fields. When positive, the upper field is XORed into the lower;
            when negative, the lower into the upper.
    """

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        for name in ("bits", "base", "shift"):
            value = getattr(self, name)
            if type(value) is not int:
                raise TypeError(f"a swizzle's {name} must be an integer; got {value!r}")
            if value < 0 and name != "shift":
                raise ValueError(f"a swizzle's {name} must not be negative; got {value}")
        if abs(self.shift) < self.bits:
            raise ValueError(f"the bit fields of {self} overlap; abs(shift) must be at least bits")

    def __call__(self, offset: Offset) -> Offset:
        """The swizzled offset, of an integer or of each element of an integer array."""
        value: Any = offset
        field = ((1 << self.bits) - 1) << self.base
        moved = (value >> self.shift) & field if self.shift >= 0 else (value & field) << -self.shift
        return cast(Offset, value ^ moved)

    def __repr__(self) -> str:
        return f"Swizzle({self.bits}, {self.base}, {self.shift})"


IDENTITY = Swizzle(0, 0, 0)

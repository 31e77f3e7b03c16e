"""Bank conflicts, in a model of shared memory: 32 banks, each serving one 4-byte word at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .swizzle import IDENTITY, Swizzle

BANKS = 32
WORD_BYTES = 4
_BANK_BITS = BANKS.bit_length() - 1


def bank_conflicts(offsets: Iterable[int], element_size: int = WORD_BYTES) -> int:
    """The turns that one access by a group of threads takes: 1 with no conflict, 32 at worst for words.

    `offsets` count elements of `element_size` bytes. Threads that touch the same word share a turn.
    """
    if element_size < 1:
        raise ValueError(f"element_size must be a positive number of bytes; got {element_size!r}")
    words = {
        byte // WORD_BYTES
        for offset in offsets
        for byte in range(offset * element_size, (offset + 1) * element_size)
    }
    return max(Counter(word % BANKS for word in words).values(), default=0)


def transposing_swizzle(width: int, team: int) -> Swizzle:
    """The swizzle under which a tile of words is written by rows and read by columns with no conflict.

    The tile's rows have `width` words. Each 32 threads read neighbouring columns, `team` rows of each.
    Both are powers of two, and `team` is at most 32.
    """
    width_bits, team_bits = width.bit_length() - 1, team.bit_length() - 1
    # The columns of one read differ in the lowest bank bits. Row bits that lie above the bank bits are
    # brought down into the remaining ones.
    base = _BANK_BITS - team_bits
    bits = min(width_bits, _BANK_BITS) - base
    return Swizzle(bits, base, max(width_bits, _BANK_BITS) - base) if bits > 0 else IDENTITY


@dataclass(frozen=True)
class BankedTile:
    """A row-major tile in shared memory. Print it to see the bank of each element."""

    rows: int
    columns: int
    swizzle: Swizzle = IDENTITY
    element_size: int = WORD_BYTES

    def __post_init__(self) -> None:
        for name in ("rows", "columns", "element_size"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise ValueError(f"{name} must be a positive integer; got {value!r}")

    @property
    def offsets(self) -> list[list[int]]:
        width = self.columns
        return [[self.swizzle(row * width + column) for column in range(width)] for row in range(self.rows)]

    @property
    def banks(self) -> list[list[int]]:
        return [[offset * self.element_size // WORD_BYTES % BANKS for offset in row] for row in self.offsets]

    @property
    def row_conflicts(self) -> int:
        """The worst `bank_conflicts` of 32 threads that read along a row."""
        return self._worst(self.offsets)

    @property
    def column_conflicts(self) -> int:
        """The worst `bank_conflicts` of 32 threads that read down a column."""
        return self._worst(list(column) for column in zip(*self.offsets, strict=True))

    def _worst(self, lines: Iterable[list[int]]) -> int:
        reads = (line[start : start + BANKS] for line in lines for start in range(0, len(line), BANKS))
        return max(bank_conflicts(read, self.element_size) for read in reads)

    def _title(self) -> str:
        return f"{self.swizzle}: rows {self.row_conflicts}-way, columns {self.column_conflicts}-way"

    def __str__(self) -> str:
        return "\n".join([self._title(), *(" ".join(f"{bank:2}" for bank in row) for row in self.banks)])

    def plot(self, axes: Any = None) -> Any:
        """Draws the banks in colour on Matplotlib axes, new ones by default, and returns those axes."""
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.figure().add_subplot()
        image = axes.imshow(self.banks, cmap="turbo", vmin=0, vmax=BANKS - 1)
        axes.figure.colorbar(image, ax=axes, label="bank")
        axes.set(title=self._title(), xlabel="column", ylabel="row")
        return axes

"""How threadgroups cover an array, and the grid and arguments that say so to a kernel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import mlx.core as mx

SIMD_WIDTH = 32
MAX_THREADS = 256  # a pipeline's own limit depends on the chip and the kernel, but is never this low
VECTOR = 4  # elements in one read
RESIDENT_ELEMENTS = 32  # that one thread can hold
LONGEST_CHAIN = 64  # partial states that one thread may add in a row
LAUNCH_INPUTS = ("sizes", "tile", "axes")

_GRID_WIDTH = 1 << 16  # threadgroups along x. The grid counts threads, in int32.
_NARROW_COUNT = 2**31 - 2**24  # threads overshoot the end, and their indices must stay below 2**31 too

Walk = Literal["rows", "columns"]


@dataclass(frozen=True)
class Tiling:
    """A threadgroup is `kept_lanes` by `reduced_lanes` threads, in whole simdgroups.

    Neighbouring threads lie along a slice with rows, and across slices with columns. Where the kernel finds
    x transposed it lays them the other way, `turned_lanes` in a line. The threads in a line are a power of
    two, or the whole threadgroup.
    """

    walk: Walk
    kept_lanes: int
    reduced_lanes: int
    part_length: int  # the elements of a slice that one threadgroup takes
    slices_per_thread: int = 1  # columns: or VECTOR, where that divides every run of neighbouring slices
    flat: bool = True  # whether the flat path is allowed
    turned_lanes: int = 0  # 0 keeps the order of the fold, whatever the strides
    swizzle: tuple[int, int, int] = (0, 0, 0)  # bits, base and shift, for threads that lie across slices

    @property
    def threads(self) -> int:
        return self.kept_lanes * self.reduced_lanes

    @property
    def resident_length(self) -> int:
        """The longest slice that fits in the threads' registers."""
        return self.reduced_lanes * RESIDENT_ELEMENTS // self.slices_per_thread


def topk_slots(length: int, element_bytes: int) -> int:
    """The candidates that a threadgroup holds. They may take half of its 32 KB."""
    return min(max(1 << _bits(length), 128), 2048 if element_bytes == 8 else 4096)


class _Axis(NamedTuple):
    """`Axis` in axes.h."""

    number: int
    size: int
    multiplier: int
    shift: int
    row_major: int
    position: int


def _axis(number: int, size: int, row_major: int = 0, position: int = 0) -> _Axis:
    shift = _bits(size)
    return _Axis(number, size, (2**shift - size) * 2**32 // size + 1, shift, row_major, position)


def _bits(count: int) -> int:
    return (count - 1).bit_length()


@dataclass(frozen=True)
class Launch:
    """A tiling laid over an array."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # the reduced ones
    tiling: Tiling
    merges: bool = False  # the slices' elements are the parts' states, so that one threadgroup takes them all

    @cached_property
    def reduced_count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def kept_count(self) -> int:
        return math.prod(self.shape) // self.reduced_count

    @property
    def parts(self) -> int:
        return -(-self.reduced_count // self.tiling.part_length)

    @property
    def index_type(self) -> str:
        return "uint" if max(self.kept_count, self.reduced_count) < _NARROW_COUNT else "uint64_t"

    @property
    def slots(self) -> int:
        """The steps of a resident kernel. Most slices fit one with half the registers and half the code."""
        most = RESIDENT_ELEMENTS // VECTOR // self.tiling.slices_per_thread
        return most if 2 * self.reduced_count > self.tiling.resident_length else most // 2

    @property
    def blocks(self) -> int:
        """The threadgroups that cover every slice once."""
        return -(-self.kept_count // (self.tiling.kept_lanes * self.tiling.slices_per_thread))

    @property
    def grid(self) -> tuple[int, int, int]:
        """In threads, as MLX takes it."""
        height = -(-self.blocks // _GRID_WIDTH)
        return -(-self.blocks // height) * self.tiling.threads, height, 1 if self.merges else self.parts

    def arguments(self) -> list[mx.array]:
        """For `unpack_launch` in place.h. As values, they let one compiled kernel serve every shape."""
        tiling, kept, reduced = self.tiling, self._table(False), self._table(True)
        run = [axis for axis in kept if reduced[0].size == 1 or axis.number > reduced[0].number]
        sizes = [self.kept_count, self.reduced_count, tiling.part_length, self.parts]
        sizes += map(len, (kept, reduced, run))
        turned = tiling.turned_lanes or 1
        lines = (tiling.reduced_lanes, turned) if tiling.walk == "rows" else (turned, tiling.kept_lanes)
        tile = [*map(_bits, lines), int(tiling.flat), int(tiling.turned_lanes > 0), *tiling.swizzle]
        return [mx.array(sizes, mx.int64), mx.array(tile, mx.int32), mx.array(kept + reduced, mx.int64)]

    def merging(self) -> "Launch":
        """The launch that merges this one's partial states, with up to a simdgroup for each slice."""
        lanes = min(1 << _bits(self.parts), SIMD_WIDTH)
        tiling = Tiling("rows", self.tiling.threads // lanes, lanes, self.tiling.part_length)
        return Launch(self.shape, self.axes, tiling, merges=True)

    def _table(self, reduced: bool) -> list[_Axis]:
        """The reduced axes or the kept ones, the fastest first."""
        real = [axis for axis in reversed(range(len(self.shape))) if self.shape[axis] > 1]
        table, position = [], 1
        for axis in real:
            if (axis in self.axes) == reduced:
                table.append(_axis(axis, self.shape[axis], math.prod(self.shape[axis + 1 :]), position))
                position *= self.shape[axis]
        # With none, a stand-in has the stride of the other kind's fastest, so nothing looks transposed.
        return table or [_axis(real[0] if real else 0, 1)]

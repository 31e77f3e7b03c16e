"""How threadgroups cover an array, and the grid and arguments that say so to a kernel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import mlx.core as mx

SIMD_WIDTH = 32
MAX_THREADS = 256  # a pipeline's own limit depends on the chip and the kernel, but is never this low
VECTOR = 4  # elements in one read
RESIDENT_ELEMENTS = 32  # that one thread can hold
LONGEST_CHAIN = 64  # partial states that one thread may add in a row

_GRID_WIDTH = 1 << 16  # threadgroups along x. The grid counts threads, in int32.

Walk = Literal["rows", "columns"]


@dataclass(frozen=True)
class Tiling:
    """A threadgroup is `kept_lanes` by `reduced_lanes` threads, in whole simdgroups.

    With rows, `reduced_lanes` is a power of two or a multiple of 32. With columns, `kept_lanes` is a power
    of two, unless `reduced_lanes` is 1.
    """

    walk: Walk
    kept_lanes: int
    reduced_lanes: int
    part_length: int  # the elements of a slice that one threadgroup takes
    vectors: bool = True
    swizzle: tuple[int, int, int] = (0, 0, 0)  # bits, base and shift, for the columns' tile

    @property
    def threads(self) -> int:
        return self.kept_lanes * self.reduced_lanes

    @property
    def slices_per_thread(self) -> int:
        return VECTOR if self.walk == "columns" else 1

    @property
    def resident_length(self) -> int:
        """The longest slice that fits in the threads' registers."""
        return self.reduced_lanes * RESIDENT_ELEMENTS // self.slices_per_thread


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

    @cached_property
    def grid(self) -> tuple[int, int, int]:
        """In threads, as MLX takes it."""
        blocks = -(-self.kept_count // (self.tiling.kept_lanes * self.tiling.slices_per_thread))
        height = -(-blocks // _GRID_WIDTH)
        return -(-blocks // height) * self.tiling.threads, height, 1 if self.merges else self.parts

    @cached_property
    def arguments(self) -> dict[str, mx.array]:
        """For `unpack_tiling` in walks.h. As values, they let one compiled kernel serve every shape."""
        tiling = self.tiling
        real = [axis for axis, size in enumerate(self.shape) if size > 1]
        kept_axes = sum(1 << axis for axis in real if axis not in self.axes)
        reduced_axes = sum(1 << axis for axis in real if axis in self.axes)
        sizes = [kept_axes, reduced_axes, self.kept_count, self.reduced_count, tiling.part_length, self.parts]
        tile = [tiling.kept_lanes, tiling.reduced_lanes, int(tiling.vectors), *tiling.swizzle]
        return {"sizes": mx.array(sizes, mx.int64), "tile": mx.array(tile, mx.int32)}

    def merging(self) -> "Launch":
        """The launch that merges this one's partial states, with up to a simdgroup for each slice."""
        lanes = min(1 << (self.parts - 1).bit_length(), SIMD_WIDTH)
        tiling = Tiling("rows", self.tiling.threads // lanes, lanes, self.tiling.part_length)
        return Launch(self.shape, self.axes, tiling, merges=True)

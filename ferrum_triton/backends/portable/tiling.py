"""Cuts an input into tiles that follow its order in memory."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...call import Array, Call
from ...dtypes import DType
from ...layout.strides import cdiv
from .library import Axes, Library

Index = tuple[slice, ...]

# A tile takes this many elements of each of its slices, so that its state is small beside it.
_SHORTEST_PART = 64


@dataclass(frozen=True)
class Frame:
    """A call's shape with at least one reduced axis: a call that has none gains a leading unit axis."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    axes: Axes

    @classmethod
    def of(cls, call: Call) -> "Frame":
        x = call.x
        return cls(x.shape, x.strides, call.axes) if call.axes else cls((1, *x.shape), (0, *x.strides), (0,))

    def align(self, library: Library, array: Array) -> Array:
        """A view of `array` with the frame's rank."""
        array = library.plain(array)
        missing = len(self.shape) - array.ndim
        return array[(None,) * missing] if missing else array

    def bands(self, limit: int) -> Iterator[tuple[Index, list[Index]]]:
        """Groups of whole slices: each group's index, and its tiles of at most `limit` elements."""
        cuts = _cuts(self, limit)
        whole = [slice(None)]
        for band in itertools.product(*(whole if a in self.axes else cut for a, cut in enumerate(cuts))):
            tiles = itertools.product(*(cut if a in self.axes else [band[a]] for a, cut in enumerate(cuts)))
            yield band, list(tiles)


@dataclass
class Reader:
    """Hands out an input's tiles in turn. Left to itself, a lazy framework would widen them all at once."""

    library: Library
    x: Array

    def read(self, index: Index, dtype: DType) -> Array:
        return self.library.convert(self.x[index], dtype)

    def wait_for(self, results: Sequence[Array]) -> None:
        self.x = self.library.after(self.x, results)


def part(array: Array, index: Index) -> Array:
    """`array[index]`, leaving broadcast axes as they are."""
    return array[
        tuple(cut if size > 1 else slice(None) for cut, size in zip(index, array.shape, strict=True))
    ]


@functools.lru_cache(maxsize=256)
def _cuts(frame: Frame, limit: int) -> list[list[slice]]:
    """Each axis in even pieces. The fastest axes are served first."""
    count = math.prod(frame.shape[axis] for axis in frame.axes)
    room, kept_room = limit, limit // min(count, _SHORTEST_PART, math.isqrt(limit))
    cuts: list[list[slice]] = [[] for _ in frame.shape]
    for axis in sorted(range(len(cuts)), key=lambda axis: abs(frame.strides[axis]) or math.inf):
        size, is_kept = frame.shape[axis], axis not in frame.axes
        extent = cdiv(size, cdiv(size, min(room, kept_room) if is_kept else room))
        cuts[axis] = [slice(start, min(start + extent, size)) for start in range(0, size, extent)]
        room //= extent
        kept_room //= extent if is_kept else 1
    return cuts

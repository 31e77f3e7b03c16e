"""Cuts an input into tiles that follow its order in memory."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...core.call import Array, Call
from ...core.dtypes import DType
from ...layout.strides import cdiv, dense_strides
from .library import Axes, Library

Index = tuple[slice, ...]

# A tile takes this many elements of each of its slices, so that its state is small beside it.
_SHORTEST_PART = 64

# Under batch invariance a slice is folded in pieces of this length, by its row-major index. The bits of every
# longer slice depend on this number.
PIECE = 2**18

_NEIGHBOURS = 16  # slices that share a cache line, when the fastest axis is kept


@dataclass(frozen=True)
class Frame:
    """A call's shape with at least one reduced axis: a call that has none gains a leading unit axis."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    axes: Axes
    invariant: bool

    @classmethod
    def of(cls, call: Call) -> "Frame":
        x = call.x
        if call.axes:
            return cls(x.shape, x.strides, call.axes, call.invariant)
        return cls((1, *x.shape), (0, *x.strides), (0,), call.invariant)

    @property
    def per_slice_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    def align(self, library: Library, array: Array) -> Array:
        """A view of `array` with the frame's rank."""
        array = library.plain(array)
        missing = len(self.shape) - array.ndim
        return array[(None,) * missing] if missing else array

    def bands(self, limit: int) -> Iterator[tuple[Index, list[Index]]]:
        """Groups of whole slices: each group's index, and its tiles of at most `limit` elements."""
        if self.invariant:
            yield from _bands_of_pieces(self, limit)
            return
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
    for axis in _fastest_first(frame):
        is_kept = axis not in frame.axes
        cuts[axis] = _even_cut(frame.shape[axis], min(room, kept_room) if is_kept else room)
        extent = cuts[axis][0].stop
        room //= extent
        kept_room //= extent if is_kept else 1
    return cuts


def _fastest_first(frame: Frame) -> list[int]:
    return sorted(range(len(frame.shape)), key=lambda axis: abs(frame.strides[axis]) or math.inf)


def _even_cut(size: int, most: int) -> list[slice]:
    extent = cdiv(size, cdiv(size, most))
    return [slice(start, min(start + extent, size)) for start in range(0, size, extent)]


def _bands_of_pieces(frame: Frame, limit: int) -> Iterator[tuple[Index, list[Index]]]:
    """The limit sets only how many slices a band has. Tiles go in logical order, none across two pieces."""
    sizes = [frame.shape[axis] for axis in frame.axes]
    count = math.prod(sizes)
    boxes = [
        box for start in range(0, count, PIECE) for box in _boxes(sizes, start, min(start + PIECE, count))
    ]
    order = [axis for axis in _fastest_first(frame) if frame.shape[axis] > 1]
    room = max(limit // min(count, PIECE), _NEIGHBOURS if order and order[0] not in frame.axes else 1)
    cuts = [[slice(None)] for _ in frame.shape]
    for axis in (axis for axis in order if axis not in frame.axes):
        cuts[axis] = _even_cut(frame.shape[axis], room)
        room //= cuts[axis][0].stop
    placed = [dict(zip(frame.axes, box, strict=True)) for box in boxes]
    for band in itertools.product(*cuts):
        yield band, [tuple(box.get(axis, cut) for axis, cut in enumerate(band)) for box in placed]


def _boxes(sizes: Sequence[int], start: int, stop: int) -> Iterator[Index]:
    """The largest boxes that cover a range of row-major indexes, in order."""
    steps = dense_strides(sizes)
    while start < stop:
        axis = next(a for a, step in enumerate(steps) if start % step == 0 and start + step <= stop)
        corner = [start // step % size for step, size in zip(steps, sizes, strict=True)]
        taken = min((stop - start) // steps[axis], sizes[axis] - corner[axis])
        extents = [*[1] * axis, taken, *sizes[axis + 1 :]]
        yield tuple(slice(first, first + extent) for first, extent in zip(corner, extents, strict=True))
        start += taken * steps[axis]

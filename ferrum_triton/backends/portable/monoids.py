"""The monoids. Each folds a whole tile into a state, and merges any number of states at once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...arrays.halving import flattened
from ...core.call import Array
from ...core.dtypes import INT64
from ...layout.strides import cdiv
from . import tiling
from .library import Axes, Extreme, Library
from .tiling import Index, Reader

State = tuple[Array, ...]  # arrays that have length 1 on the reduced axes

_MOST_MERGED = 32  # states held at once, on each level of the tree
STACKED = (0,)  # the axis along which `merge` is given its states


@dataclass(frozen=True)
class Tile:
    values: Array  # widened and mapped, with the identity in masked slots
    axes: Axes
    index: Index
    mask: Array | None = None  # not expanded

    @property
    def count(self) -> int:
        return math.prod(self.values.shape[axis] for axis in self.axes)


class Monoid(Protocol):
    def fold(self, tile: Tile) -> State: ...

    def merge(self, stacked: State) -> State:
        """Reduces a new leading axis, along which states are stacked."""


def fold_tiles(
    reader: Reader, monoid: Monoid, load: Callable[[Index], Tile], tiles: Sequence[Index]
) -> State:
    """Folds tiles that cover the same slices, and merges their states as a tree."""
    if len(tiles) == 1:
        state = monoid.fold(load(tiles[0]))
        reader.wait_for(state)
        return state
    if reader.library.has_fixed_order:
        states = []
        for piece in _pieces(reader.library, map(load, tiles)):
            states.append(monoid.fold(piece))
            reader.wait_for(states[-1])
    else:
        step = cdiv(len(tiles), _MOST_MERGED)
        states = [fold_tiles(reader, monoid, load, tiles[i : i + step]) for i in range(0, len(tiles), step)]
    merged = monoid.merge(tuple(reader.library.xp.stack(list(field)) for field in zip(*states, strict=True)))
    return tuple(field[0] for field in merged)


def _pieces(library: Library, tiles: Iterable[Tile]) -> Iterator[Tile]:
    """Joins tiles into the pieces of their slices, so that the shape of the reduced axes leaves no trace."""
    start, held = 0, []
    for tile in tiles:
        held.append(tile)
        if sum(each.count for each in held) == tiling.PIECE:
            yield _joined(library, held, start)
            start, held = start + tiling.PIECE, []
    if held:
        yield _joined(library, held, start)


def _joined(library: Library, tiles: Sequence[Tile], start: int) -> Tile:
    """One tile that lies along the last reduced axis alone, from the row-major index `start`."""
    xp, first, axes = library.xp, tiles[0], tiles[0].axes

    def join(arrays: Iterable[Array]) -> Array:
        flat = [flattened(xp, array, axes) for array in arrays]
        return xp.concatenate(flat, axes[-1]) if len(flat) > 1 else flat[0]

    values = join(tile.values for tile in tiles)
    mask = None if first.mask is None else join(xp.broadcast_to(t.mask, t.values.shape) for t in tiles)
    along = dict.fromkeys(axes, slice(0, 1)) | {axes[-1]: slice(start, start + values.shape[axes[-1]])}
    return Tile(values, axes, tuple(along.get(axis, cut) for axis, cut in enumerate(first.index)), mask)


@dataclass(frozen=True)
class Simple:
    """The state is the result so far, and `reduce` both folds and merges."""

    reduce: Callable[[Array, Axes], Array]

    def fold(self, tile: Tile) -> State:
        return (self.reduce(tile.values, tile.axes),)

    def merge(self, stacked: State) -> State:
        return (self.reduce(stacked[0], STACKED),)


@dataclass(frozen=True)
class CountedAdd:
    """The state is the total, and the number of elements that the mask kept."""

    library: Library

    def fold(self, tile: Tile) -> State:
        library, mask = self.library, tile.mask
        assert mask is not None
        repeats = tile.count // math.prod(mask.shape[axis] for axis in tile.axes)
        kept = library.sum(library.convert(mask, INT64), tile.axes) * repeats
        return library.sum(tile.values, tile.axes), kept

    def merge(self, stacked: State) -> State:
        return tuple(self.library.sum(field, STACKED) for field in stacked)


@dataclass(frozen=True)
class ArgExtreme:
    """The state is the logical index of the best element, and that element where the tile is not alone."""

    library: Library
    which: Extreme
    shape: tuple[int, ...]  # of the whole input

    def fold(self, tile: Tile) -> State:
        library, values, axis = self.library, tile.values, tile.axes[0]
        is_alone = tile.count == math.prod(self.shape[axis] for axis in tile.axes)
        if len(tile.axes) > 1:
            values = values.reshape(-1, *[1] * (values.ndim - 1))
        local = library.arg_extreme(self.which, values, axis)
        if is_alone:
            return (local,)
        return self._logical(local, tile), library.take(values, local, axis)

    def merge(self, stacked: State) -> State:
        library, (indexes, values) = self.library, stacked
        best = library.extreme(self.which, values, STACKED)
        wins = (values == best) | (values != values)
        never = library.constant(math.prod(self.shape), indexes)
        return library.extreme("min", library.where(wins, indexes, never), STACKED), best

    def _logical(self, local: Array, tile: Tile) -> Array:
        """Turns a row-major index into the tile's reduced axes into one into the input's."""
        index, stride = 0, 1
        for axis in reversed(tile.axes):
            extent = tile.values.shape[axis]
            start, step = (self.library.constant(n, local) for n in (tile.index[axis].start, stride))
            index, local = index + (local % extent + start) * step, local // extent
            stride *= self.shape[axis]
        return index


@dataclass(frozen=True)
class Moments:
    """The state is the mean, the sum of squared deviations, what rounding took from the mean, and the count.

    With that residue the deviations stay accurate under a large mean, and are exactly 0 for constant data.
    """

    library: Library

    def fold(self, tile: Tile) -> State:
        library, values, axes = self.library, tile.values, tile.axes
        count = library.constant(tile.count, values).reshape([1] * values.ndim)
        mean = library.sum(values, axes) / count
        # Where the sum overflowed, an element stands in for the mean until the residue is known.
        fits, zero = library.xp.isfinite(mean), library.constant(0, mean)
        first = values[tuple(slice(1 if axis in axes else None) for axis in range(values.ndim))]
        centre = library.where(fits, mean, library.where(library.xp.isfinite(first), first, zero))
        deviations = values - centre
        residue = library.sum(deviations, axes) / count
        deviations -= residue
        deviations *= deviations
        mean, residue = library.where(fits, mean, centre + residue), library.where(fits, residue, zero)
        return mean, library.sum(deviations, axes), residue, count

    def merge(self, stacked: State) -> State:
        library, (means, squares, residues, counts) = self.library, stacked
        count = library.sum(counts, STACKED)
        weights = counts / count
        mean = library.sum(means * weights, STACKED)
        offsets = (means - means[:1]) + (residues - residues[:1])
        offset = library.sum(offsets * weights, STACKED)
        offsets -= offset
        overflowed = library.xp.isinf(mean) & library.xp.isfinite(offset)
        mean = library.where(overflowed, means[:1] + offset, mean)
        residue = (means[:1] - mean) + residues[:1] + offset
        return mean, library.sum(squares + offsets * offsets * counts, STACKED), residue, count


@dataclass(frozen=True)
class LogSumExp:
    """The state is the max, and `sum(exp((x - max) * sharpness)) - 1`, ready for log1p.

    Attributes:
        sharpness: a positive scale. It applies after the max is subtracted, so large logits lose nothing.
    """

    library: Library
    sharpness: Array | None = None

    def fold(self, tile: Tile) -> State:
        top = self.library.extreme("max", tile.values, tile.axes)
        return top, self.sum_less_one(self.library.exp_in_place(self.shifted(tile.values, top)), tile.axes)

    def merge(self, stacked: State) -> State:
        library, (tops, excesses) = self.library, stacked
        top = library.extreme("max", tops, STACKED)
        weights = library.xp.exp(self.shifted(tops, top))
        return top, library.sum(weights * excesses, STACKED) + self.sum_less_one(weights, STACKED)

    def shifted(self, values: Array, top: Array) -> Array:
        """A new array. Where the max is -inf it is left out, so that those values add 0 and not NaN."""
        library = self.library
        shifted = values - library.where(top == -math.inf, library.constant(0, top), top)
        if self.sharpness is not None:
            shifted *= self.sharpness
        return shifted

    def sum_less_one(self, scratch: Array, axes: Axes) -> Array:
        """Terms of exactly 1 are counted apart: added to one, the small terms would be rounded away."""
        ones = self.library.xp.floor(scratch)
        extra_ones = self.library.sum(ones, axes) - 1
        scratch -= ones
        return self.library.sum(scratch, axes) + extra_ones

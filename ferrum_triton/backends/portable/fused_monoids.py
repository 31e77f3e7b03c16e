"""The monoids of a fused pass, with their states in the order of `program.FIELDS`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...core.call import Array, Arrays
from ...core.dtypes import BOOL, DTYPES, INT64
from ...trace.evaluate import Evaluator
from ...trace.fused.passes import Pass, StageFold
from ...trace.graph import Kind, Number
from .custom import ByHalves
from .library import Extreme, Library
from .monoids import STACKED, LogSumExp, Moments, Monoid, Simple, State, Tile


def evaluator(library: Library, work: Pass) -> Evaluator:
    dtypes = {**DTYPES, "bool": BOOL, "int": INT64, "float": DTYPES[work.floats]}
    like = {kind: library.empty((1,), (1,), dtypes[kind]) for kind in ("bool", "int", "float")}

    made: dict[str, Array] = {}

    def constant(value: Number, kind: Kind) -> Array:
        if (key := f"{value!r} {kind}") not in made:  # as numbers, 0.0 and -0.0 would be one key
            made[key] = library.constant(value, like[kind])
        return made[key]

    return Evaluator(library.xp, constant, lambda x, kind: library.convert(x, dtypes[kind]))


def monoid_of(library: Library, work: Pass, fold: StageFold, evaluate: Evaluator, indexes: Any) -> Monoid:
    """`indexes` gives those of a tile's elements."""
    which: Any = fold.monoid.removeprefix("arg")
    if fold.definition is not None:
        return ByHalves(fold.definition.of_kind(fold.kind), evaluate, indexes, library.has_fixed_order)
    if fold.monoid in ("argmax", "argmin"):
        return _Best(library, which, indexes, evaluate.constant(fold.identity[1], "int"))
    if fold.monoid == "moments":
        return _CountFirst(Moments(library, DTYPES[work.floats], fold.masked))
    if fold.monoid == "logsumexp":
        return _NeverNegative(library)
    reduce = {"add": library.sum, "multiply": library.prod}.get(fold.monoid)
    return Simple(reduce or functools.partial(library.extreme, which))


def merged_states(library: Library, work: Pass, stacked: Arrays) -> Arrays:
    """From the fields of all its folds, each stacked along a first axis. Any state may be of no elements."""
    evaluate, merged = evaluator(library, work), list[Array]()
    for fold in work.folds:
        monoid = monoid_of(library, work, fold._replace(masked=True), evaluate, None)
        merged += (field[0] for field in monoid.merge(stacked[len(merged) : len(merged) + len(fold.fields)]))
    return tuple(merged)


@dataclass(frozen=True)
class _CountFirst:
    moments: Moments

    def fold(self, tile: Tile) -> State:
        mean, squares, residue, count = self.moments.fold(tile)
        return count, mean, residue, squares

    def merge(self, stacked: State) -> State:
        count, mean, residue, squares = stacked
        mean, squares, residue, count = self.moments.merge((mean, squares, residue, count))
        return count, mean, residue, squares


class _NeverNegative(LogSumExp):
    def sum_less_one(self, scratch: Array, axes: tuple[int, ...]) -> Array:
        """With only -inf there is no term of 1 to leave out."""
        rest = super().sum_less_one(scratch, axes)
        return self.library.xp.maximum(rest, self.library.constant(0, rest))


@dataclass(frozen=True)
class _Best:
    """The state is the extreme, and the lowest index that holds it."""

    library: Library
    which: Extreme
    indexes: Callable[[Tile], Array]
    never: Array

    def fold(self, tile: Tile) -> State:
        indexes = self.indexes(tile)
        kept = indexes if tile.mask is None else self.library.where(tile.mask, indexes, self.never)
        return self._best(tile.values, kept, tile.axes)

    def merge(self, stacked: State) -> State:
        return self._best(stacked[0], stacked[1], STACKED)

    def _best(self, values: Array, indexes: Array, axes: tuple[int, ...]) -> State:
        library, best = self.library, self.library.extreme(self.which, values, axes)
        wins = library.xp.logical_or(values == best, values != values)
        return best, library.extreme("min", library.where(wins, indexes, self.never), axes)

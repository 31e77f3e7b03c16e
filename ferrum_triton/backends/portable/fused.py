"""A pass of a fused function: its graphs, evaluated on one tile at a time."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.call import Array, Arrays, Call, Operands
from ...core.dtypes import BOOL, DTYPES, INT64
from ...core.plan import result_layouts
from ...layout.strides import cdiv
from ...trace.evaluate import Evaluator
from ...trace.fused.passes import Pass, Stage, StageFold
from ...trace.graph import Graph, Kind, Number
from .custom import ByHalves
from .library import Extreme, Library
from .monoids import STACKED, LogSumExp, Moments, Monoid, Simple, State, Tile, fold_tiles
from .program import PortableProgram
from .tiling import Index, Reader, part

_FULL_TILES = 4  # a graph that holds more values than this at once gets smaller tiles


class FusedProgram(PortableProgram):
    def __init__(self, call: Call, library: Library) -> None:
        assert call.primitive.fused is not None
        super().__init__(call, library)
        self.work: Pass = call.primitive.fused
        self.dtypes = {**DTYPES, "bool": BOOL, "int": INT64, "float": call.accumulator}
        graphs = *(stage.graph for stage in self.work.stages), self.work.elements, self.work.totals
        self.shrink = cdiv(max(1, *(graph.width for graph in graphs)), _FULL_TILES)

    def __call__(self, operands: Operands) -> Arrays:
        call, library, frame, work = self.call, self.library, self.frame, self.work
        with library.scope():
            layouts = result_layouts(call)
            results = [
                library.empty(*layout, dtype)
                for layout, dtype in zip(layouts, call.result_dtypes, strict=True)
            ]
            targets = [frame.align(library, result) for result in results]
            by_level = {
                level: [t for t, own in zip(targets, work.levels, strict=True) if own == level]
                for level in work.levels
            }
            sweep, totals = _Sweep(self, operands), dict[Any, tuple[Index, list[Array]]]()
            for band, tiles in frame.bands(cdiv(library.tile_elements(), self.shrink)):
                sweep.states = []
                for stage in work.stages:
                    sweep.fold(stage, tiles)
                for index in tiles if work.elements.results or work.totals.results else ():
                    values = sweep.compute(work.elements, index)
                    self._store(sweep, by_level.get("element", []), index, values)
                    self._add_totals(sweep, totals, index)
                self._store(
                    sweep, by_level.get("slice", []), band, sweep.compute(work.slices, band, per_slice=True)
                )
            for index, sums in totals.values():
                self.store_results(by_level["total"], index, sums)
            if library.is_immutable:
                return tuple(
                    target.reshape(shape) for target, (shape, _) in zip(targets, layouts, strict=True)
                )
            return tuple(results)

    def _store(self, sweep: "_Sweep", targets: Sequence[Array], index: Index, values: Arrays) -> None:
        if self.library.is_immutable and values:
            sweep.reader.wait_for(values)
        self.store_results(targets, index, values)

    def _add_totals(
        self, sweep: "_Sweep", totals: dict[Any, tuple[Index, list[Array]]], index: Index
    ) -> None:
        if not self.work.totals.results:
            return
        kept = tuple(axis for axis in range(len(index)) if axis not in self.frame.axes)
        along = tuple(slice(None) if axis in kept else cut for axis, cut in enumerate(index))
        sums = [self.library.sum(each, kept) for each in sweep.compute(self.work.totals, index)]
        if (key := repr(along)) in totals:
            sums = [a + b for a, b in zip(totals[key][1], sums, strict=True)]
        totals[key] = along, sums


class _Sweep:
    """One call's way over its bands. It holds the states of the band at hand."""

    def __init__(self, program: FusedProgram, operands: Operands) -> None:
        self.work, self.library, self.frame, self.dtypes = (
            program.work,
            program.library,
            program.frame,
            program.dtypes,
        )
        self.added = len(program.frame.shape) - len(program.call.x.shape)
        library, work = self.library, self.work
        like = {kind: library.empty((1,), (1,), self.dtypes[kind]) for kind in ("bool", "int", "float")}

        @functools.cache
        def constant(value: Number, kind: Kind) -> Array:
            return library.constant(value, like[kind])

        def convert(x: Array, kind: str) -> Array:
            return library.convert(x, self.dtypes[kind])

        self.evaluate, self._like = Evaluator(library.xp, constant, convert), like
        given = [operands[name] for name in work.names]
        given = [self.frame.align(library, each) if hasattr(each, "shape") else each for each in given]
        self._inputs = [*given[: work.arrays], *work.indexes, *given[work.arrays :], *work.slice_indexes]
        # A lazy framework is made to finish each tile before it starts the next, through the first input.
        self.reader = Reader(library, self._inputs[0] if work.arrays else operands["x"])
        self.states: list[Array] = []

    def compute(self, graph: Graph, index: Index, per_slice: bool = False) -> Arrays:
        """The results in the shape of a tile, or of its slices."""
        kinds = {step.value: step.kind for step in graph.steps if step.op == "argument"}

        def argument(place: int) -> Array:
            if place >= len(self._inputs):
                return self.states[place - len(self._inputs)]
            given = self.reader.x if place == 0 and self.work.arrays else self._inputs[place]
            if isinstance(given, tuple):
                return self._counted(index, shape, [axis + self.added for axis in given])
            if not hasattr(given, "shape"):
                return self.library.constant(given, self._like[kinds[place]])
            return self.evaluate.convert(part(given, index), kinds[place])

        shape = tuple(
            1 if per_slice and axis in self.frame.axes else len(range(size)[cut])
            for axis, (size, cut) in enumerate(zip(self.frame.shape, index, strict=True))
        )
        results = self.evaluate.results(graph, argument)
        return tuple(
            each if each.shape == shape else self.library.xp.broadcast_to(each, shape) for each in results
        )

    def _counted(self, index: Index, shape: Sequence[int], axes: Sequence[int]) -> Array:
        """The row-major index over those axes, of each element of a tile."""
        found, stride = self.evaluate.constant(0, "int"), 1
        for axis in reversed(axes):
            start = index[axis].start or 0
            along = self.library.constant(range(start, start + shape[axis]), self._like["int"])
            found = found + along.reshape(-1, *[1] * (len(shape) - 1 - axis)) * self.evaluate.constant(
                stride, "int"
            )
            stride *= self.frame.shape[axis]
        return found

    def _indexes_of(self, tile: Tile) -> Array:
        return self._counted(tile.index, tile.values.shape, tile.axes)

    def fold(self, stage: Stage, tiles: list[Index]) -> None:
        """Folds share their work where a slice is one tile. Otherwise each takes the tiles in turn."""
        shared, found = self.compute(stage.graph, tiles[0]) if len(tiles) == 1 else (), list[Array]()
        for place, fold in enumerate(stage.folds):
            own, (monoid, in_order) = slice(2 * place, 2 * place + 2), self._monoid(fold)
            load = functools.partial(self._load, fold, shared[own] or stage.graph.of_results(own))
            found += in_order(fold_tiles(self.reader, monoid, load, tiles))
        self.states += found

    def _load(self, fold: StageFold, source: Arrays | Graph, index: Index) -> Tile:
        x, mask = self.compute(source, index) if isinstance(source, Graph) else source
        if fold.masked and fold.definition is None:
            x = self.library.where(mask, x, self.library.constant(fold.identity[0], x))
        return Tile(x, self.frame.axes, index, mask if fold.masked else None)

    def _monoid(self, fold: StageFold) -> tuple[Monoid, Callable[[State], State]]:
        """With what puts its state in the order of `program.FIELDS`."""
        library, name = self.library, fold.monoid
        which: Any = name.removeprefix("arg")
        if fold.definition is not None:
            functions = fold.definition.of_kind(fold.kind)
            return ByHalves(functions, self.evaluate, self._indexes_of, self.frame.invariant), tuple
        if name in ("argmax", "argmin"):
            return _Best(
                library, which, self._indexes_of, self.evaluate.constant(fold.identity[1], "int")
            ), tuple
        if name == "moments":
            return Moments(library, self.dtypes["float"], fold.masked), operator.itemgetter(3, 0, 2, 1)
        if name == "logsumexp":
            return LogSumExp(library), lambda s: (s[0], library.xp.maximum(s[1], library.constant(0, s[1])))
        reduce = {"add": library.sum, "multiply": library.prod}.get(name)
        return Simple(reduce or functools.partial(library.extreme, which)), tuple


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

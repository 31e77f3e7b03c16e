"""A pass of a fused function: its graphs, evaluated on one tile at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.call import Array, Arrays, Call, Operands
from ...core.plan import result_layouts
from ...layout.strides import cdiv
from ...trace.fused.passes import Pass, Stage, StageFold
from ...trace.graph import Graph
from .fused_monoids import evaluator, monoid_of
from .library import Library
from .monoids import Tile, fold_tiles
from .program import PortableProgram
from .tiling import Index, Reader, part

_FULL_TILES = 4  # a graph that holds more values than this at once gets smaller tiles


class FusedProgram(PortableProgram):
    def __init__(self, call: Call, library: Library) -> None:
        assert call.primitive.fused is not None
        super().__init__(call, library)
        self.work: Pass = call.primitive.fused
        graphs = *(stage.graph for stage in self.work.stages), self.work.elements, self.work.totals
        self.shrink = cdiv(max(1, *(graph.width for graph in graphs)), _FULL_TILES)

    @property
    def holds_slices(self) -> bool:
        """A slice that is one tile stays in the cache from stage to stage."""
        return len(next(self._bands())[1]) == 1

    def _bands(self) -> Iterator[tuple[Index, list[Index]]]:
        return self.frame.bands(cdiv(self.library.tile_elements(), self.shrink))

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
            tallies: list[Array] = []
            for band, tiles in self._bands():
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
                if work.tallies.results:
                    tallies = self._added(tallies, sweep.compute(work.tallies, band, per_slice=True))
            self.store_results(by_level.get("tally", []), (slice(None),) * len(frame.shape), tallies)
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
        along = tuple(cut if axis in self.frame.axes else slice(None) for axis, cut in enumerate(index))
        earlier = totals.get(key := repr(along), ((), []))[1]
        totals[key] = along, self._added(earlier, sweep.compute(self.work.totals, index))

    def _added(self, earlier: list[Array], terms: Arrays) -> list[Array]:
        """The sums of the terms over their slices, and of any earlier ones."""
        kept = tuple(axis for axis in range(len(self.frame.shape)) if axis not in self.frame.axes)
        sums = [self.library.sum(each, kept) for each in terms]
        return [a + b for a, b in zip(earlier, sums, strict=True)] if earlier else sums


class _Sweep:
    """One call's way over its bands. It holds the states of the band at hand."""

    def __init__(self, program: FusedProgram, operands: Operands) -> None:
        work, library = self.work, self.library = program.work, program.library
        self.frame, self.evaluate = program.frame, evaluator(library, work)
        self.added = len(program.frame.shape) - len(program.call.x.shape)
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
                return self.evaluate.constant(given, kinds[place])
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
            along = self.library.constant(range(start, start + shape[axis]), found)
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
            own = slice(2 * place, 2 * place + 2)
            monoid = monoid_of(self.library, self.work, fold, self.evaluate, self._indexes_of)
            load = functools.partial(self._load, fold, shared[own] or stage.graph.of_results(own))
            found += fold_tiles(self.reader, monoid, load, tiles)
        self.states += found

    def _load(self, fold: StageFold, source: Arrays | Graph, index: Index) -> Tile:
        x, mask = self.compute(source, index) if isinstance(source, Graph) else source
        if fold.masked and fold.definition is None:
            x = self.library.where(mask, x, self.library.constant(fold.identity[0], x))
        return Tile(x, self.frame.axes, index, mask if fold.masked else None)

"""A user's reduction on the portable path. Its `combine` works on whole arrays, so a tile folds by halves."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from ...arrays.halving import flattened, fold_fields
from ...core.call import Array, Arrays, Call, Operands
from ...core.dtypes import BOOL, INT64
from ...layout.strides import cdiv
from ...trace.definition import Functions
from ...trace.evaluate import Evaluator
from ...trace.graph import Kind, Number
from .library import Library
from .monoids import State, Tile, fold_tiles
from .program import PortableProgram
from .tiling import Index, Reader, part

_FULL_TILES = 16  # a function that holds more values than this at once gets smaller tiles


@dataclass(frozen=True)
class ByHalves:
    functions: Functions
    evaluate: Evaluator
    indexes: Callable[[Tile], Array]
    invariant: bool

    def fold(self, tile: Tile) -> State:
        index = self.indexes(tile) if self.functions.map.reads(1) else None
        state = self.evaluate(self.functions.map, (tile.values, index))
        if tile.mask is not None:
            identity = self.evaluate(self.functions.identity, (tile.values,))
            state = tuple(
                self.evaluate.xp.where(tile.mask, *pair) for pair in zip(state, identity, strict=True)
            )
        if self.invariant:
            state = tuple(flattened(self.evaluate.xp, field, tile.axes) for field in state)
        for axis in tile.axes:
            state = fold_fields(state, axis, self._combine)
        return state

    def merge(self, stacked: State) -> State:
        return fold_fields(stacked, 0, self._combine)

    def _combine(self, a: State, b: State) -> State:
        return self.evaluate(self.functions.combine, a + b)


class CustomReduction(PortableProgram):
    def __init__(self, call: Call, library: Library) -> None:
        assert call.primitive.definition is not None
        super().__init__(call, library)
        self.functions = call.primitive.definition.typed(call.x.dtype)
        self.dtypes = {"bool": BOOL, "int": INT64, "float": call.accumulator}
        self.shrink = cdiv(max(1, *(graph.width for graph in self.functions)), _FULL_TILES)

    def __call__(self, operands: Operands) -> Arrays:
        call, library, frame = self.call, self.library, self.frame
        widened = call.accumulator if call.x.dtype.is_float else INT64
        with library.scope():
            like = {kind: library.empty((1,), (1,), dtype) for kind, dtype in self.dtypes.items()}

            @functools.cache
            def constant(value: Number, kind: Kind) -> Array:
                return library.constant(value, like[kind])

            @functools.cache
            def ramp(length: int) -> Array:
                return library.constant(range(length), like["int"])

            def indexes(tile: Tile) -> Array:
                index, stride = constant(0, "int"), 1
                for axis in reversed(frame.axes):
                    along = ramp(tile.values.shape[axis]) + constant(tile.index[axis].start, "int")
                    along = along.reshape(-1, *[1] * (len(frame.shape) - 1 - axis))
                    index, stride = index + along * constant(stride, "int"), stride * frame.shape[axis]
                return index

            def load(index: Index) -> Tile:
                return Tile(
                    reader.read(index, widened),
                    frame.axes,
                    index,
                    None if mask is None else part(mask, index),
                )

            evaluate = Evaluator(library.xp, constant, lambda x, kind: library.convert(x, self.dtypes[kind]))
            monoid = ByHalves(self.functions, evaluate, indexes, call.invariant)
            mask = frame.align(library, operands["mask"]) if "mask" in operands else None
            reader = Reader(library, frame.align(library, operands["x"]))
            count = constant(float(call.reduced_count), "float")
            results = self.new_results(frame.per_slice_shape)
            for band, tiles in frame.bands(cdiv(library.tile_elements(), self.shrink)):
                finished = evaluate(self.functions.finish, (*fold_tiles(reader, monoid, load, tiles), count))
                for result, values, dtype in zip(results, finished, call.result_dtypes, strict=True):
                    # A framework's maximum of 0.0 and -0.0 may be either, by position. Adding 0 gives 0.0.
                    library.store(result, band, values + 0 if call.invariant and dtype.is_float else values)
            return self.returned(results)

"""The best k elements of each slice. Only the blocks with the best maxima are sorted."""

import math
from dataclasses import replace
from typing import Any

from ...core.call import Array, Arrays, Call, Operands
from ...core.dtypes import FLOAT64, INT64, UINT64, DType
from ...layout.strides import next_power_of_2
from ..interface import Program
from .library import Library
from .program import FloatProgram
from .tiling import Index, Reader, part

_SHORTEST_BLOCK = 8


class TopK(FloatProgram):
    def __init__(self, call: Call, library: Library) -> None:
        super().__init__(call, library)
        self.frame = replace(self.frame, invariant=True)  # whose tiles are long runs of a slice, in order
        self.k, self.smallest = call.primitive.k, call.primitive.finish == "smallest"

    def __call__(self, operands: Operands) -> Arrays:
        call, library, (axis,) = self.call, self.library, self.call.axes
        with library.scope():
            reader = Reader(library, library.plain(operands["x"]))
            results = self.new_results(call.result_shape)
            for band, tiles in self.frame.bands(library.tile_elements()):
                index = library.xp.moveaxis(self._best_of_band(reader, operands, tiles), -1, axis)
                self.store_results(results, band, (library.take(reader.x[band], index, axis), index))
            return tuple(results)

    def _best_of_band(self, reader: Reader, operands: Operands, tiles: list[Index]) -> Array:
        """Here the slices lie along the last axis."""
        library, (axis,), found = self.library, self.call.axes, []
        for tile in tiles:
            scores = library.xp.moveaxis(self._scores(reader, operands, tile), axis, -1)
            scores, index = self._best(*self._candidates(scores))
            found.append((scores, index + tile[axis].start))
            reader.wait_for(found[-1])
        return found[0][1] if len(found) == 1 else self._best(*map(self._joined, zip(*found, strict=True)))[1]

    def _scores(self, reader: Reader, operands: Operands, tile: Index) -> Array:
        """As `ranking` in ops/common/ranking.py has them."""
        library, x = self.library, reader.read(tile, self.call.accumulator)
        if "scale" in operands:
            scale = operands["scale"]
            scale = self.piece(scale, tile) if "scale" in self.call.arrays else library.constant(scale, x)
            x = x * library.xp.sign(library.convert(scale, self.call.accumulator))
        if "softcap" in operands:
            x = self.select(x != -math.inf, x, -1.7976931348623157e308 if x.itemsize == 8 else -3.4028234e38)
        if "mask" in operands:
            x = self.select(part(self.frame.align(library, operands["mask"]), tile), x, -math.inf)
        return x

    def _joined(self, arrays: Arrays) -> Array:
        return self.library.xp.concatenate(list(arrays), -1)

    def _candidates(self, scores: Array) -> Arrays:
        """The k best blocks and what is left over at the end, with their indices, in order."""
        library, xp, (*slices, length) = self.library, self.library.xp, scores.shape
        size = next_power_of_2(math.isqrt(length // self.k))
        blocks = length // size if size >= _SHORTEST_BLOCK else 0
        index = xp.broadcast_to(library.arange(blocks * size, length), (*slices, length - blocks * size))
        if not blocks:
            return scores, index
        whole = scores[..., : blocks * size].reshape((*slices, blocks, size))
        chosen = self._order(
            library.extreme("min" if self.smallest else "max", whole, (whole.ndim - 1,))[..., 0]
        )
        starts = library.take(chosen, library.argsort(chosen), -1) * size
        index = self._joined(((starts[..., None] + library.arange(0, size)).reshape((*slices, -1)), index))
        return library.take(scores, index, -1), index

    def _best(self, scores: Array, index: Array) -> Arrays:
        order = self._order(scores)
        return self.library.take(scores, order, -1), self.library.take(index, order, -1)

    def _order(self, scores: Array) -> Array:
        """The places of the best k. Frameworks differ on how NaN sorts, so it is integers that are sorted."""
        library, accumulator = self.library, self.call.accumulator
        if not accumulator.is_float:
            keys = library.convert(scores, INT64)
            keys = keys ^ library.constant(-(2**63), keys) if accumulator is UINT64 else keys
            return library.argsort(keys if self.smallest else ~keys)[..., : self.k]
        bits = abs(scores).view(library.xp.int64 if accumulator is FLOAT64 else library.xp.int32)
        keys = library.where(scores > 0 if self.smallest else scores < 0, bits, -bits)
        keys = self.select(scores == scores, keys, -(2 ** (8 * accumulator.size - 1)))
        return library.argsort(keys)[..., : self.k]


class Likeliest:
    """Three programs in turn: for the state, for the indices, and for the log-probabilities there."""

    def __init__(self, stats: Program, best: Program, pick: Program) -> None:
        self.stats, self.best, self.pick = stats, best, pick
        self.kernels = best.kernels

    def __call__(self, operands: Operands) -> Arrays:
        (top, log_sum), index = self.stats(operands), self.best(operands)[1]
        (log_p,) = self.pick({**operands, "tokens": index, "top": top, "log_sum": log_sum})
        return log_p, index, top, log_sum

    @staticmethod
    def calls(call: Call) -> tuple[Call, ...]:
        def step(family: Any, *results: DType | None) -> Call:
            finish: Any = "largest" if family == "topk" else family
            return replace(
                call, primitive=replace(call.primitive, family=family, finish=finish, results=results)
            )

        tokens, top = replace(call.x, shape=call.result_shape), replace(call.x, dtype=call.result_dtype)
        return (
            step("stats", None, None),
            step("topk", None, INT64),
            step("pick", None).with_arrays(tokens=tokens, top=top),
        )

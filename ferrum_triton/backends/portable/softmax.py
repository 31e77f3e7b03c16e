"""Softmax on the portable path. A slice is read whole before any of it is written, so `out` may be x."""

import math

from ...core.call import Array, Operands
from .logits import logits_of
from .monoids import LogSumExp, Tile, fold_tiles
from .program import Elementwise
from .tiling import Index, Reader


class Softmax(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        logits = logits_of(self, reader, operands, band)
        library, is_log = self.library, self.call.primitive.finish == "log_softmax"
        monoid = LogSumExp(library, logits.sharpness)
        if len(tiles) == 1:
            tile = logits.load(tiles[0])
            values = monoid.shifted(tile.values, library.extreme("max", tile.values, tile.axes))
            if is_log:
                values -= library.xp.log1p(monoid.sum_less_one(library.xp.exp(values), tile.axes))
            else:
                values = library.exp_in_place(values)
                values /= library.sum(values, tile.axes)
            self._store(reader, target, tile, values)
            return

        top, excess = fold_tiles(reader, monoid, logits.load, tiles)
        for tile in map(logits.load, tiles):
            values = monoid.shifted(tile.values, top)
            if is_log:
                values -= library.xp.log1p(excess)
            else:
                values = library.exp_in_place(values)
                values /= excess + 1
            self._store(reader, target, tile, values)

    def _store(self, reader: Reader, target: Array, tile: Tile, values: Array) -> None:
        if tile.mask is not None:
            # A slice that is all masked, or holds a NaN, has NaN in its masked slots too.
            ignored = -math.inf if self.call.primitive.finish == "log_softmax" else 0
            values = self.select(tile.mask, values, ignored)
        self.store(reader, target, tile.index, values)

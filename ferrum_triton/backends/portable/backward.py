"""The backward primitives. Going tile by tile, they allocate little but the gradient."""

import math

from ...core.call import Array, Operands
from ...core.dtypes import INT64
from .logits import logits_of
from .monoids import Simple, Tile, fold_tiles
from .program import Elementwise
from .tiling import Index, Reader, part


class SoftmaxBackward(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        library, extras, is_log = self.library, operands.extras, self.call.op.finish == "log_softmax_backward"
        logits = logits_of(self, reader, operands, band)

        def kept(values: Array, index: Index) -> Array:
            return values if logits.mask is None else self.select(part(logits.mask, index), values)

        def load(index: Index) -> Tile:
            grad = self.piece(extras.grad, index)
            terms = grad if is_log else grad * reader.read(index, self.working_dtype)
            return Tile(kept(terms, index), self.frame.axes, index)

        (total,) = fold_tiles(reader, Simple(library.sum), load, tiles)
        for index in tiles:
            result, grad = reader.read(index, self.working_dtype), self.piece(extras.grad, index)
            dz = grad - library.xp.exp(result) * total if is_log else result * (grad - total)
            u = logits.before_gain(self.piece(extras.logits, index)) if self.call.capped else None
            self.store(reader, target, index, kept(logits.chain(dz, u), index))


class LogitsBackward(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        extras, logits = operands.extras, logits_of(self, reader, operands, band)
        top, log_sum, weight = (
            self.piece(array, band) for array in (extras.top, extras.log_sum, extras.weight)
        )
        log_weight = None if extras.log_weight is None else self.piece(extras.log_weight, band)
        live = weight != 0 if log_weight is None else (weight != 0) | (log_weight != 0)
        for tile in map(logits.load, tiles):
            log_p = logits.gained(tile.values - top)
            log_p -= log_sum
            factor = weight if log_weight is None else weight + log_weight * log_p
            dz = self.select(live & (tile.values != -math.inf), self.library.exp_in_place(log_p) * factor)
            if extras.offset is not None:
                dz += self.piece(extras.offset, band)
            if extras.tokens is not None:
                dz = self._add_tokens(dz, operands, band, tile.index[-1])
            if logits.scale is not None:
                dz = self.select(dz != 0, logits.chain(dz, tile.values))
            self.store(reader, target, tile.index, dz if tile.mask is None else self.select(tile.mask, dz))

    def _add_tokens(self, dz: Array, operands: Operands, band: Index, classes: slice) -> Array:
        library, extras = self.library, operands.extras
        tokens = library.convert(library.plain(extras.tokens)[band], INT64)
        here = (tokens >= classes.start) & (tokens < classes.stop)
        weights = self.select(here, self.piece(extras.token_weights, band))
        return library.add_at(dz, self.select(here, tokens - classes.start), weights)


class Affine(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        extras = operands.extras
        for index in tiles:
            values = reader.read(index, self.working_dtype)
            if extras.centre is not None:
                values = values - self.piece(extras.centre, band)
            values = values * self.piece(extras.weight, band)
            if extras.offset is not None:
                values += self.piece(extras.offset, band)
            self.store(reader, target, index, values)

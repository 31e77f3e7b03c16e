"""The backward primitives. Going tile by tile, they allocate little but the gradient."""

import math

from ...core.call import Array, Operands
from ...core.dtypes import INT64
from ...ops import CONFIDENT
from .logits import logits_of
from .monoids import Simple, Tile, fold_tiles
from .program import Elementwise
from .tiling import Index, Reader, part

_LEAST_LOG = -1000.0  # below this a probability is 0, in float64 too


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
            dz = self._less_share(grad, result, total) if is_log else result * (grad - total)
            u = logits.before_gain(self.piece(extras.logits, index)) if self.call.capped else None
            self.store(reader, target, index, kept(logits.chain(dz, u), index))

    def _less_share(self, grad: Array, log_p: Array, total: Array) -> Array:
        """`grad - p * total`. Near p = 1 the two cancel, so there p is taken as 1 plus its shortfall."""
        xp = self.library.xp
        near_one = (grad - total) - xp.expm1(log_p) * total
        return self.library.where(log_p > -CONFIDENT, near_one, grad - xp.exp(log_p) * total)


class LogitsBackward(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        library, extras, logits = self.library, operands.extras, logits_of(self, reader, operands, band)
        top, log_sum, weight = (
            self.piece(array, band) for array in (extras.top, extras.log_sum, extras.weight)
        )
        log_weight = None if extras.log_weight is None else self.piece(extras.log_weight, band)
        live = weight != 0 if log_weight is None else (weight != 0) | (log_weight != 0)
        for tile in map(logits.load, tiles):
            log_p = logits.gained(logits.below(tile.values, top))
            leads = None if extras.tokens is None else (log_p == 0) & live & (log_sum < CONFIDENT)
            log_p -= log_sum
            factor = weight
            if log_weight is not None:
                factor = weight + log_weight * library.xp.maximum(log_p, library.constant(_LEAST_LOG, log_p))
            dz = self.select(live & (tile.values != -math.inf), library.exp_in_place(log_p) * factor)
            if leads is not None:
                dz = self._add_tokens(library.where(leads, factor, dz), operands, band, tile.index[-1])
                dz += self.select(leads, factor * library.xp.expm1(-log_sum))
            if extras.offset is not None:
                dz += self.piece(extras.offset, band)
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

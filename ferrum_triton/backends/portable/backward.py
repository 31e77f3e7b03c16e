"""The backward primitives. Going tile by tile, they allocate little but the gradient."""

import math

from ...arrays.probabilities import less_share
from ...core.call import Array, Operands
from ...core.dtypes import INT64
from ...core.primitive import CONFIDENT
from .logits import logits_of
from .monoids import Simple, Tile, fold_tiles
from .program import Elementwise
from .tiling import Index, Reader, part

LEAST_LOG = -1000.0  # below this a probability is 0, in float64 too


class SoftmaxBackward(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        library, is_log = self.library, self.call.primitive.finish == "log_softmax_backward"
        logits = logits_of(self, reader, operands, band)

        def kept(values: Array, index: Index) -> Array:
            return values if logits.mask is None else self.select(part(logits.mask, index), values)

        def load(index: Index) -> Tile:
            grad = self.piece(operands["grad"], index)
            terms = grad if is_log else grad * reader.read(index, self.working_dtype)
            return Tile(kept(terms, index), self.frame.axes, index)

        (total,) = fold_tiles(reader, Simple(library.sum), load, tiles)
        for index in tiles:
            result, grad = reader.read(index, self.working_dtype), self.piece(operands["grad"], index)
            dz = less_share(self.library.xp, grad, result, total) if is_log else result * (grad - total)
            u = (
                logits.before_gain(self.piece(operands["logits"], index))
                if self.call.has("softcap")
                else None
            )
            self.store(reader, target, index, kept(logits.chain(dz, u), index))


class LogitsBackward(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        library, logits = self.library, logits_of(self, reader, operands, band)
        top, log_sum, weight = (
            self.piece(array, band) for array in (operands["top"], operands["log_sum"], operands["weight"])
        )
        log_weight = None if "log_weight" not in operands else self.piece(operands["log_weight"], band)
        live = weight != 0 if log_weight is None else (weight != 0) | (log_weight != 0)
        for tile in map(logits.load, tiles):
            log_p = logits.gained(logits.below(tile.values, top))
            leads = None if "tokens" not in operands else (log_p == 0) & live & (log_sum < CONFIDENT)
            log_p -= log_sum
            factor = weight
            if log_weight is not None:
                factor = weight + log_weight * library.xp.maximum(log_p, library.constant(LEAST_LOG, log_p))
            dz = self.select(live & (tile.values != -math.inf), library.exp_in_place(log_p) * factor)
            if leads is not None:
                dz = self._add_tokens(library.where(leads, factor, dz), operands, band, tile.index[-1])
                dz += self.select(leads, factor * library.xp.expm1(-log_sum))
            if "offset" in operands:
                dz += self.piece(operands["offset"], band)
            if logits.scale is not None:
                dz = self.select(dz != 0, logits.chain(dz, tile.values))
            self.store(reader, target, tile.index, dz if tile.mask is None else self.select(tile.mask, dz))

    def _add_tokens(self, dz: Array, operands: Operands, band: Index, classes: slice) -> Array:
        library = self.library
        tokens = library.convert(library.plain(operands["tokens"])[band], INT64)
        here = (tokens >= classes.start) & (tokens < classes.stop)
        weights = self.select(here, self.piece(operands["token_weights"], band))
        return library.add_at(dz, self.select(here, tokens - classes.start), weights)


class Affine(Elementwise):
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        mask = self.frame.align(self.library, operands["mask"]) if "mask" in operands else None
        for index in tiles:
            values = reader.read(index, self.working_dtype)
            if "centre" in operands:
                values = values - self.piece(operands["centre"], band)
            values = values * self.piece(operands["weight"], band)
            if "offset" in operands:
                values += self.piece(operands["offset"], band)
            self.store(
                reader, target, index, values if mask is None else self.select(part(mask, index), values)
            )

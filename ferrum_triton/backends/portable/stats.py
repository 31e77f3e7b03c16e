"""The state of each slice of logits, and the log-probabilities of tokens from that state."""

import math
from dataclasses import dataclass

from ...core.call import Array, Arrays, Operands
from ...core.dtypes import INT64
from ..interface import implementation
from .logits import Logits, logits_of
from .monoids import STACKED, LogSumExp, State, Tile, fold_tiles
from .program import FloatProgram
from .tiling import Reader


@dataclass(frozen=True)
class Entropy(LogSumExp):
    """Adds `sum(exp(d) * d)` to the state, where d is a logit's distance below the max."""

    def fold(self, tile: Tile) -> State:
        top = self.library.extreme("max", tile.values, tile.axes)
        below = self.shifted(tile.values, top)
        terms = self.library.xp.exp(below)
        moment = self.library.sum(self._times(terms, below), tile.axes)
        return top, self.sum_less_one(terms, tile.axes), moment

    def merge(self, stacked: State) -> State:
        (tops, excesses, moments), (top, excess) = stacked, super().merge(stacked[:2])
        below = self.shifted(tops, top)
        weights = self.library.xp.exp(below)
        return top, excess, self.library.sum(self._times(weights, moments + (1 + excesses) * below), STACKED)

    def _times(self, weights: Array, values: Array) -> Array:
        return weights * self.library.where(weights == 0, weights, values)


@dataclass(frozen=True)
class MeanLogit(LogSumExp):
    """Adds `sum(d)` and the count to the state. Distances from the max keep large logits accurate."""

    def fold(self, tile: Tile) -> State:
        top, excess = super().fold(tile)
        library, below = self.library, self.shifted(tile.values, top)
        count = library.constant(tile.count, top).reshape([1] * top.ndim)
        if tile.mask is not None:
            below = library.where(tile.mask, below, library.constant(0, top))
            count = library.constant(1, top) * tile.kept(library)
        return top, excess, library.sum(below, tile.axes), count

    def merge(self, stacked: State) -> State:
        (tops, _, totals, counts), (top, excess) = stacked, super().merge(stacked[:2])
        drops = self.library.where(counts == 0, self.library.constant(0, top), self.shifted(tops, top))
        total = self.library.sum(totals + counts * drops, STACKED)
        return top, excess, total, self.library.sum(counts, STACKED)


MONOIDS = {"logsumexp": LogSumExp, "entropy": Entropy, "mean_logit": MeanLogit}


class Stats(FloatProgram):
    def __call__(self, operands: Operands) -> Arrays:
        call, library, frame = self.call, self.library, self.frame
        with library.scope():
            reader = Reader(library, frame.align(library, operands["x"]))
            results = self.new_results(frame.per_slice_shape)
            for band, tiles in frame.bands(library.tile_elements()):
                logits = logits_of(self, reader, operands, band)
                monoid = implementation("the portable path", MONOIDS, call.primitive.monoid)(
                    library, logits.sharpness
                )
                state = fold_tiles(reader, monoid, logits.load, tiles)
                self.store_results(results, band, self._finish(logits, state))
            return self.returned(results)

    def _finish(self, logits: Logits, state: State) -> tuple[Array, ...]:
        library, (top, excess, *more) = self.library, state
        finite = library.xp.isfinite(top)
        log_sum = self.select(finite, library.xp.log1p(excess), math.nan)
        match self.call.primitive.finish:
            case "stats_logsumexp":
                more = [library.where(finite, logits.gained(top) + log_sum, top)]
            case "stats_entropy":
                more = [log_sum - more[0] / (1 + excess)]
            case "stats_mean_log":
                more = [more[0] / more[1] - log_sum]
        return top, log_sum, *more


class Pick(FloatProgram):
    def __call__(self, operands: Operands) -> Arrays:
        call, library = self.call, self.library
        whole = (slice(None),) * len(call.x.shape)
        with library.scope():
            reader = Reader(library, library.plain(operands["x"]))
            logits = logits_of(self, reader, operands, whole)
            tokens = library.convert(library.plain(operands["tokens"]), INT64)
            in_range = (tokens >= 0) & (tokens < call.reduced_count)
            index = self.select(in_range, tokens)
            u = logits.before_gain(library.convert(library.take(reader.x, index, -1), self.working_dtype))
            if logits.mask is not None:
                keep = library.take(library.xp.broadcast_to(logits.mask, call.x.shape), index, -1)
                u = self.select(keep, u, -math.inf)
            below = logits.below(u, self.piece(operands["top"], whole))
            log_p = self.select(
                in_range, logits.gained(below) - self.piece(operands["log_sum"], whole), math.nan
            )
            values = [log_p]
            if call.primitive.finish == "pick_loss":
                counted = tokens != library.constant(operands["ignore_index"], tokens)
                values = [self.select(counted, -log_p), counted]
            results = self.new_results(call.result_shape)
            self.store_results(results, whole, values)
            return self.returned(results)

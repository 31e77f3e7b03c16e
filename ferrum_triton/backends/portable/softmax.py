"""Softmax on the portable path. A slice is read whole before any of it is written, so `out` may be x."""

import math
from dataclasses import dataclass

from ...call import Array, Call, Operands
from ...dtypes import FLOAT64, DType
from ...plan import make_plan
from .library import Axes, Library
from .monoids import LogSumExp, Tile, fold_tiles
from .tiling import Frame, Index, Reader, part


@dataclass(frozen=True)
class _Logits:
    """One band's logits, as `load(tile) * sharpness`. The sharpness is positive, so it keeps the max."""

    library: Library
    axes: Axes
    dtype: DType
    reader: Reader
    mask: Array | None
    factor: Array | None = None  # what must multiply x before the max is known
    sharpness: Array | None = None
    capped: bool = False

    def load(self, index: Index) -> Tile:
        library = self.library
        values = self.reader.read(index, self.dtype)
        if self.factor is not None:
            values = values * self.factor
        if self.capped:
            values = library.xp.tanh(values)
        mask = None if self.mask is None else part(self.mask, index)
        if mask is not None:
            values = library.where(mask, values, library.constant(-math.inf, values))
        return Tile(values, self.axes, index, mask)


class Softmax:
    def __init__(self, call: Call, library: Library) -> None:
        self.call, self.library, self.frame = call, library, Frame.of(call)
        self.kernels = (f"{call.x.framework}_{call.op.name}",)
        self.result_strides = make_plan(call).result_strides
        # A cap of 50 multiplies the rounding of a float32 tanh past the error that we allow.
        self.working_dtype = FLOAT64 if call.capped and library.has_float64 else call.accumulator

    def __call__(self, operands: Operands) -> Array:
        call, library, frame, out = self.call, self.library, self.frame, operands.out
        with library.scope():
            result = out
            if out is None or library.is_immutable:
                result = library.empty(call.x.shape, self.result_strides, call.result_dtype)
            target = frame.align(library, result)
            reader = Reader(library, frame.align(library, operands.x))
            for band, tiles in frame.bands(library.tile_elements()):
                self._write(self._logits(reader, operands, band), tiles, target)
            if not library.is_immutable:
                return result
            result = target.reshape(call.x.shape)
            if out is not None:
                out[...] = result
        return result if out is None else out

    def _logits(self, reader: Reader, operands: Operands, band: Index) -> _Logits:
        library, frame, dtype = self.library, self.frame, self.working_dtype
        mask = None if operands.mask is None else frame.align(library, operands.mask)
        if not (self.call.scaled or self.call.capped):
            return _Logits(library, frame.axes, dtype, reader, mask)

        like = library.empty((), (), dtype)
        if self.call.scale is None:
            scale = library.constant(operands.scale, like)
        else:
            scale = library.convert(part(frame.align(library, operands.scale), band), dtype)
        if operands.softcap is not None:
            cap = library.constant(operands.softcap, like)
            return _Logits(library, frame.axes, dtype, reader, mask, scale / cap, cap, capped=True)
        # The sign goes in first, exactly. A scale of 0 has done all its work by then.
        sign = None if self.call.scale is None and operands.scale > 0 else library.xp.sign(scale)
        sharpness = library.where(scale == 0, library.constant(1, like), abs(scale))
        return _Logits(library, frame.axes, dtype, reader, mask, sign, sharpness)

    def _write(self, logits: _Logits, tiles: list[Index], target: Array) -> None:
        library, is_log = self.library, self.call.op.finish == "log_softmax"
        monoid = LogSumExp(library, logits.sharpness)
        if len(tiles) == 1:
            tile = logits.load(tiles[0])
            values = monoid.shifted(tile.values, library.extreme("max", tile.values, tile.axes))
            if is_log:
                values -= library.xp.log1p(monoid.sum_less_one(library.xp.exp(values), tile.axes))
            else:
                values = library.exp_in_place(values)
                values /= library.sum(values, tile.axes)
            self._store(logits.reader, target, tile, values)
            return

        top, excess = fold_tiles(logits.reader, monoid, logits.load, tiles)
        for tile in map(logits.load, tiles):
            values = monoid.shifted(tile.values, top)
            if is_log:
                values -= library.xp.log1p(excess)
            else:
                values = library.exp_in_place(values)
                values /= excess + 1
            self._store(logits.reader, target, tile, values)

    def _store(self, reader: Reader, target: Array, tile: Tile, values: Array) -> None:
        if tile.mask is not None:
            # A slice that is all masked, or holds a NaN, has NaN in its masked slots too.
            ignored = -math.inf if self.call.op.finish == "log_softmax" else 0
            values = self.library.where(tile.mask, values, self.library.constant(ignored, values))
        if self.library.is_immutable:
            # Finished tiles queue for their stores. Waiting for `target` instead would copy it for each.
            values = self.library.convert(values, self.call.result_dtype)
            reader.wait_for([values])
        self.library.store(target, tile.index, values)

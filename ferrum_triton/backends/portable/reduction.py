"""Reductions on the portable path: map, fold and finish, one band of slices at a time."""

import functools
import math

from ...core.call import Array, Call, Operands
from ...core.dtypes import BFLOAT16, FLOAT16, INT64, DType
from ...ops import SUM
from .library import Library
from .monoids import ArgExtreme, CountedAdd, LogSumExp, Moments, Monoid, Simple, State, Tile, fold_tiles
from .program import PortableProgram
from .tiling import Index, Reader, part

# A fold that makes no temporary the size of its tile gains nothing from the cache, and pays for each call.
_READ_ONLY_GROWTH = 16


class Reduction(PortableProgram):
    def __init__(self, call: Call, library: Library) -> None:
        super().__init__(call, library)
        self.is_one_sum = library.widens_half_sums and _is_plain_half_sum(call)
        self.working_dtype = call.x.dtype if self.is_one_sum else _working_dtype(call)
        self.monoid = self._monoid()
        self.only_reads = (
            self.working_dtype is call.x.dtype
            and call.mask is None
            and call.op.map in ("identity", "nonzero")
            and call.op.monoid not in ("moments", "logsumexp")
        )

    def __call__(self, operands: Operands) -> Array | tuple[Array, ...]:
        library, frame = self.library, self.frame
        limit = library.tile_elements() * (_READ_ONLY_GROWTH if self.only_reads else 1)
        whole = (slice(None),) * len(frame.shape)
        bands = [(whole, [whole])] if self.is_one_sum else frame.bands(limit)  # parts would each be rounded
        with library.scope():
            mask = None if operands.mask is None else frame.align(library, operands.mask)
            reader = Reader(library, frame.align(library, operands.x))
            load = functools.partial(self._load, reader, mask)
            results = self.new_results(frame.per_slice_shape)
            for band, tiles in bands:
                state = fold_tiles(reader, self.monoid, load, tiles)
                self.store_results(results, band, self._finish(state, operands.correction))
            return self.returned(results)

    def _monoid(self) -> Monoid:
        library, op = self.library, self.call.op
        match op.monoid:
            case "add":
                return Simple(library.sum)
            case "counted_add":
                return CountedAdd(library)
            case "multiply":
                return Simple(library.prod)
            case "max" | "min" if op.map == "nonzero":
                return Simple(library.any if op.monoid == "max" else library.all)
            case "max" | "min":
                return Simple(functools.partial(library.extreme, op.monoid))
            case "argmax" | "argmin":
                return ArgExtreme(library, "max" if op.monoid == "argmax" else "min", self.frame.shape)
            case "moments":
                return Moments(library)
            case "logsumexp":
                return LogSumExp(library)
        raise AssertionError(f"{op.name} is no reduction")

    def _load(self, reader: Reader, mask: Array | None, index: Index) -> Tile:
        op = self.call.op
        values = reader.read(index, self.working_dtype)
        if op.map == "absolute":
            values = abs(values)
        elif op.map == "square":
            values = values * values
        if mask is not None:
            mask = part(mask, index)
            lowest, highest = self.working_dtype.limits
            identity = {"multiply": 1, "max": lowest, "logsumexp": lowest, "min": highest}.get(op.monoid, 0)
            values = self.select(mask, values, identity)
        return Tile(values, self.frame.axes, index, mask)

    def _finish(self, state: State, correction: float) -> tuple[Array, ...]:
        library, op, first = self.library, self.call.op, state[0]
        match op.finish:
            case "mean" if op.monoid == "counted_add":
                return (first / library.convert(state[1], self.working_dtype),)
            case "mean":
                return (first / library.constant(self.call.reduced_count, first),)
            case "sqrt":
                return (library.xp.sqrt(first),)
            case "log":
                return (library.where(library.xp.isfinite(first), first + library.xp.log1p(state[1]), first),)
            case "var" | "std" | "var_mean" | "stats_moments":
                freedom = self.call.reduced_count - correction
                var = state[1] / library.constant(freedom if freedom > 0 else math.nan, first)
                spread = library.xp.sqrt(var) if op.finish == "std" else var
                return (spread, first, state[2])[: op.result_count]
        return (first,)


def _is_plain_half_sum(call: Call) -> bool:
    is_half = call.x.dtype in (FLOAT16, BFLOAT16) and call.result_dtype is call.x.dtype
    several_slices = math.prod(call.result_shape) > 1
    return call.op is SUM and is_half and call.mask is None and len(call.axes) == 1 and several_slices


def _working_dtype(call: Call) -> DType:
    element = call.x.dtype
    if call.op.result_rule in ("same", "index", "truth"):
        # Comparing is exact in any type, but NumPy's bfloat16 is a plug-in with its own rules for NaN.
        return call.accumulator if element is BFLOAT16 and call.x.framework == "numpy" else element
    # Modulo 2**64, signed and unsigned arithmetic give the same bits, and torch has only the signed.
    return call.accumulator if call.accumulator.is_float else INT64

"""Reductions on the portable path: map, fold and finish, one band of slices at a time."""

import functools
import math
from collections.abc import Callable

from ...core.call import Array, Arrays, Call, Operands
from ...core.dtypes import BFLOAT16, FLOAT16, INT64, DType
from ..interface import implementation, unknown
from .library import Library
from .monoids import ArgExtreme, CountedAdd, LogSumExp, Moments, Monoid, Simple, State, Tile, fold_tiles
from .program import PortableProgram
from .tiling import Index, Reader, part

# A fold that makes no temporary the size of its tile gains nothing from the cache, and pays for each call.
_READ_ONLY_GROWTH = 16

# The folds of `nonzero` compare for themselves.
_MAPS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "nonzero": lambda x: x,
    "absolute": abs,
    "square": lambda x: x * x,
}


class Reduction(PortableProgram):
    def __init__(self, call: Call, library: Library) -> None:
        super().__init__(call, library)
        self.is_one_sum = library.widens_half_sums and _is_plain_half_sum(call)
        self.working_dtype = call.x.dtype if self.is_one_sum else _working_dtype(call)
        self.map, self.monoid = implementation("the portable path", _MAPS, call.primitive.map), self._monoid()
        self.only_reads = (
            self.working_dtype is call.x.dtype
            and not call.has("mask")
            and call.primitive.map in ("identity", "nonzero")
            and call.primitive.monoid not in ("moments", "logsumexp")
        )

    def __call__(self, operands: Operands) -> Arrays:
        library, frame = self.library, self.frame
        limit = library.tile_elements() * (_READ_ONLY_GROWTH if self.only_reads else 1)
        whole = (slice(None),) * len(frame.shape)
        bands = [(whole, [whole])] if self.is_one_sum else frame.bands(limit)  # parts would each be rounded
        with library.scope():
            mask = frame.align(library, operands["mask"]) if "mask" in operands else None
            reader = Reader(library, frame.align(library, operands["x"]))
            load = functools.partial(self._load, reader, mask)
            results = self.new_results(frame.per_slice_shape)
            for band, tiles in bands:
                state = fold_tiles(reader, self.monoid, load, tiles)
                self.store_results(results, band, self._finish(state, operands.get("correction", 0)))
            return self.returned(results)

    def _monoid(self) -> Monoid:
        library, op = self.library, self.call.primitive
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
                return ArgExtreme(
                    library,
                    "max" if op.monoid == "argmax" else "min",
                    self.frame.shape,
                    self.call.has("mask"),
                )
            case "moments":
                return Moments(library, self.working_dtype, self.call.has("mask"))
            case "logsumexp":
                return LogSumExp(library)
        raise unknown("the portable path", op.monoid)

    def _load(self, reader: Reader, mask: Array | None, index: Index) -> Tile:
        op = self.call.primitive
        values = reader.read(index, self.working_dtype)
        values = self.map(values)
        if mask is not None:
            mask = part(mask, index)
            lowest, highest = self.working_dtype.limits
            if op.map != "identity":  # magnitudes and truths
                lowest, highest = 0, 1
            extremes = dict.fromkeys(("max", "argmax", "logsumexp"), lowest) | dict.fromkeys(
                ("min", "argmin"), highest
            )
            values = self.select(mask, values, extremes.get(op.monoid, int(op.monoid == "multiply")))
        return Tile(values, self.frame.axes, index, mask)

    def _finish(self, state: State, correction: float) -> tuple[Array, ...]:
        library, op, first = self.library, self.call.primitive, state[0]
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
                return self.finish_moments(state, correction)
            case "index" if self.call.has("mask"):
                return (self.select(first != library.constant(math.prod(self.frame.shape), first), first),)
            case "value" | "index" | "truth" | "magnitude":
                return (first,)
        raise unknown("the portable path", op.finish)

    def finish_moments(self, state: State, correction: float) -> Arrays:
        library, op, (mean, squares, residue, count) = self.library, self.call.primitive, state
        if self.call.has("mask"):
            freedom = self.select((count > correction) & (count > 0), count - correction, math.nan)
            mean = self.select(count > 0, mean, math.nan)
        else:
            free = self.call.reduced_count - correction
            freedom = library.constant(free if free > 0 else math.nan, mean)
        var = squares / freedom
        return (library.xp.sqrt(var) if op.finish == "std" else var, mean, residue)[: len(op.results)]


def _is_plain_half_sum(call: Call) -> bool:
    is_sum = (call.primitive.map, call.primitive.monoid, call.primitive.finish) == (
        "identity",
        "add",
        "value",
    )
    is_half = call.x.dtype in (FLOAT16, BFLOAT16) and call.result_dtype is call.x.dtype
    several_slices = math.prod(call.result_shape) > 1
    return is_sum and is_half and not call.has("mask") and len(call.axes) == 1 and several_slices


def _working_dtype(call: Call) -> DType:
    element = call.x.dtype
    if call.primitive.result_rule in ("same", "index", "truth"):
        # Comparing is exact in any type, but NumPy's bfloat16 is a plug-in with its own rules for NaN.
        return call.accumulator if element is BFLOAT16 and call.x.framework == "numpy" else element
    # Modulo 2**64, signed and unsigned arithmetic give the same bits, and torch has only the signed.
    return call.accumulator if call.accumulator.is_float else INT64

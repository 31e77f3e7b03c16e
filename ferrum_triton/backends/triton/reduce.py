"""Launches of the reduction kernels."""

from functools import partial
from typing import Any

from ...core.call import Call
from ...core.config import Config
from ...core.dtypes import INT32, UINT8, DType, wide
from ...core.errors import ConfigError
from ...kernels.finishes import FINISHES, without_negative_zero
from ...kernels.monoids import MAPS, MONOIDS, Reduction, index_in_two, logical_index, unchanged
from ...kernels.packed import reduce_packed
from ...kernels.reduce import Partials, Source, merge_parts, reduce_parts, reduce_slices
from ...kernels.stats import STATS_FINISHES, STATS_MONOIDS, scaling
from ...kernels.tiles import Operand
from ...layout.alignment import align_up
from ...layout.strides import cdiv, next_power_of_2
from ..interface import Problem, implementation
from .arguments import logits, operand
from .custom import custom_reduction
from .launch import triton_dtype
from .placeholders import Fixed, Number
from .program import TritonProgram
from .tiling import ALL_REGISTERS, MAX_STEPS, WARP, Tiling
from .widening import fit_as_read

_FIELD_ALIGNMENT = 128

_known = partial(implementation, "the Triton backend")


def accumulator(call: Call) -> DType:
    """Integer extrema stay narrow, so that a fully masked slice gives their own type's limit."""
    if call.primitive.result_rule == "same" and not call.x.dtype.is_float:
        return UINT8 if call.x.dtype.kind == "bool" else call.x.dtype
    return call.accumulator


def reduction_of(call: Call) -> Reduction:
    op, dtype = call.primitive, triton_dtype(accumulator(call))
    if op.definition is not None:
        return custom_reduction(op.definition, call.x.dtype, call.accumulator)
    if op.family == "stats":
        return Reduction(
            dtype, unchanged, _known(STATS_MONOIDS, op.monoid), _known(STATS_FINISHES, op.finish), scaling
        )
    ties = call.invariant and op.result_rule == "same" and call.x.dtype.is_float
    finish = without_negative_zero if ties else _known(FINISHES, op.finish)
    adds_small_integers = op.monoid == "add" and op.map == "identity" and not call.accumulator.is_float
    return Reduction(
        dtype,
        _known(MAPS, op.map),
        _known(MONOIDS, op.monoid),
        finish,
        index_in_two if op.indexed else logical_index,
        triton_dtype(INT32) if adds_small_integers and call.x.dtype.size <= 2 else None,
    )


def field_size(problem: Problem) -> int:
    """Bytes that hold any one field of the state: an accumulator, an int32 from a map, or an index."""
    definition = problem.call.primitive.definition
    if definition is not None and "int" in definition.typed(problem.call.x.dtype).fields:
        return 8
    indexed = problem.call.primitive.result_rule == "index"
    return max(problem.call.accumulator.size, problem.plan.index_bits // 8 if indexed else 4)


def counts(call: Call) -> tuple[Fixed | Number, ...]:
    """What a finish takes: the count, and a variance's divisor. Under a mask, it has a count of its own."""
    dtype = wide(call.accumulator)
    count = Fixed(dtype, call.reduced_count)
    if not call.has("correction"):
        return count, count
    return (
        (Number(dtype, "correction"),)
        if call.has("mask")
        else (count, Number(dtype, "correction", call.reduced_count))
    )


class ReduceProgram(TritonProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        call, plan, op = problem.call, problem.plan, problem.call.primitive
        if config.variant not in ("stream", "split", "packed"):
            raise ConfigError(
                f"variant for {op.name} must be 'stream', 'split' or 'packed'; got {config.variant!r}"
            )
        super().__init__(self.fit(problem, config))
        tiling, tile = self.tiling, self.tiling.tile
        reduction = self.reduction()
        compiled_in = reduction, tile, plan.transposes and tile.outer > 1
        out = tiling.layout("out", None, per_slice=True)
        outputs = tuple(Operand(result, *out) for result in self.results)
        if tiling.packing:
            arguments = self.source(), outputs, counts(call), plan.outer_count
            self.add_launch(reduce_packed, arguments, (reduction, tiling.packing), tiling.tiles)
            return

        parts, steps = tiling.cut(config.split) if config.variant == "split" else (1, tiling.steps)
        walk = tiling.shape, (parts,) if steps > 1 else ()
        if config.variant == "stream":
            tiling.check_steps(config)
            whole = self.source(), outputs, counts(call), *walk
            self.add_launch(
                reduce_slices, whole, compiled_in, tiling.tiles, registers=tiling.streaming_registers
            )
            return

        fields = reduction.monoid.fields
        read = self.plan.kept_count  # more than the results, where rows were widened
        field_bytes = align_up(parts * read * field_size(problem), _FIELD_ALIGNMENT)
        if field_bytes >= 2 ** (plan.index_bits - 1):
            raise ConfigError(
                f"split={config.split} needs a workspace larger than the input; use fewer parts"
            )
        partials = Partials(self.workspace(fields * field_bytes, UINT8), field_bytes, parts, read)
        first = self.source(), partials, out[0], *walk
        self.add_launch(
            reduce_parts, first, compiled_in, tiling.tiles * parts, registers=tiling.streaming_registers
        )
        partials = partials._replace(parts=parts * read // plan.kept_count, results=plan.kept_count)
        add_merge(self, partials, self.results, counts(call), reduction)

    def fit(self, problem: Problem, config: Config) -> Tiling:
        return fit_as_read(problem, config)

    def reduction(self) -> Reduction:
        return reduction_of(self.call)

    def source(self) -> tuple[Any, ...]:
        if self.call.primitive.family == "stats":
            return logits(self.tiling)
        index_strides = tuple(dim.out for dim in self.plan.reduced)
        return Source(operand(self.tiling, "x"), operand(self.tiling, "mask"), index_strides)


def add_merge(
    program: TritonProgram,
    partials: Partials,
    results: tuple[Any, ...],
    given: tuple[Any, ...],
    op: Reduction,
) -> None:
    """`given` is what the finish takes."""
    tile = program.tiling.tile
    block_parts, block_results, warps = _merge_blocks(partials.parts, partials.results, tile.ordered)
    constants = op, tile.index, block_parts, block_results, tile.ordered
    programs = cdiv(partials.results, block_results)
    program.add_launch(merge_parts, (partials, results, given), constants, programs, warps, ALL_REGISTERS)


def _merge_blocks(parts: int, results: int, ordered: bool) -> tuple[int, int, int]:
    """Parts and results in a tile, and warps. The merge is all latency, so it takes one step if it can."""
    if parts <= 64 and results <= 1024 and not ordered:  # one kernel serves all that are small
        return 64, 16, 4
    block_parts = next(size for size in (8, 32, 128, 256, 512, 2048) if size >= parts or size == 2048)
    if results == 1 and parts > 4 * block_parts and not ordered:
        block_parts *= 4
    block_parts = max(block_parts, next_power_of_2(cdiv(parts, MAX_STEPS)))
    block_results = 1 if results == 1 else max(1024 // block_parts, 4)
    return block_parts, block_results, min(cdiv(block_parts * block_results, 8 * WARP), 16)

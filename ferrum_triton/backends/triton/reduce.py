"""Launches of the reduction kernels."""

from functools import cached_property
from typing import Any

import torch
import triton.language as tl

from ...call import Call, Operands
from ...config import Config
from ...dtypes import FLOAT32, FLOAT64, UINT8, DType
from ...errors import ConfigError
from ...frameworks.torch_tensors import torch_dtype
from ...kernels.monoids import FINISHES, MAPS, MONOIDS, Reduction
from ...kernels.reduce import Partials, Source, merge_parts, reduce_parts, reduce_slices
from ...kernels.softmax import Logits
from ...kernels.stats import stats_op
from ...kernels.tiles import Operand
from ...layout import Workspace
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem
from .arguments import LogitsSlots, slot
from .custom import custom_reduction
from .launch import address, pointer_type, scalar_type, triton_dtype
from .program import TritonProgram
from .tiling import MAX_STEPS, WARP, fit

_FIELD_ALIGNMENT = 128


def accumulator(call: Call) -> DType:
    """Integer extrema stay narrow, so that a fully masked slice gives their own type's limit."""
    if call.op.result_rule == "same" and not call.x.dtype.is_float:
        return UINT8 if call.x.dtype.kind == "bool" else call.x.dtype
    return call.accumulator


def reduction_of(call: Call) -> Reduction:
    op, dtype = call.op, triton_dtype(accumulator(call))
    if op.definition is not None:
        return custom_reduction(op.definition, call.x.dtype, call.accumulator)
    if op.family == "stats":
        return stats_op(op.monoid, op.finish, dtype)
    return Reduction(dtype, MAPS[op.map], MONOIDS[op.monoid], FINISHES[op.finish])


def field_size(problem: Problem) -> int:
    """Bytes that hold any one field of the state: an accumulator, an int32 from a map, or an index."""
    definition = problem.call.op.definition
    if definition is not None and "int" in definition.typed(problem.call.x.dtype).fields:
        return 8
    indexed = problem.call.op.result_rule == "index"
    return max(problem.call.accumulator.size, problem.plan.index_bits // 8 if indexed else 4)


class ReduceProgram(TritonProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        call, plan, op = problem.call, problem.plan, problem.call.op
        if config.variant not in ("stream", "split"):
            raise ConfigError(f"variant for {op.name} must be 'stream' or 'split'; got {config.variant!r}")
        super().__init__(fit(problem, config))
        tiling, tile = self.tiling, self.tiling.tile
        self._x = slot(tiling, "x", call.x)
        self._mask = slot(tiling, "mask", call.mask)
        self._out = tiling.layout("out", None, per_slice=True)
        self._index_strides = tuple(dim.out for dim in plan.reduced)
        self._count = float(plan.reduced_count)
        self._result_dtypes = tuple(map(torch_dtype, call.result_dtypes))

        reduction = reduction_of(call)
        transposes = plan.transposes and tile.outer > 1
        source = self.example_source()
        results = tuple(map(pointer_type, call.result_dtypes))
        counts = (scalar_type(FLOAT64 if call.accumulator is FLOAT64 else FLOAT32),) * 2

        parts, steps = tiling.cut(config.split) if config.variant == "split" else (1, tiling.steps)
        self._steps = (steps,) if steps > 1 else ()
        if config.variant == "stream":
            tiling.check_steps(config)
            example = self._whole_arguments(source, results, counts)
            self.add_launch(
                reduce_slices, example, (reduction, tile, transposes), tiling.tiles, roomy=tile.columns
            )
            return

        fields = reduction.monoid.fields
        workspace = Workspace([parts * plan.kept_count * field_size(problem)] * fields, _FIELD_ALIGNMENT)
        field_bytes = workspace.nbytes // fields
        if field_bytes >= 2 ** (plan.index_bits - 1):
            raise ConfigError(
                f"split={config.split} needs a workspace larger than the input; use fewer parts"
            )
        self._partials = field_bytes, parts, plan.kept_count
        self.workspace_bytes = workspace.nbytes
        first, second = self._split_arguments(source, pointer_type(UINT8), results, counts)
        compiled_in = reduction, tile, transposes
        self.add_launch(reduce_parts, first, compiled_in, tiling.tiles * parts, roomy=tile.columns)
        block_parts, block_results, warps = _merge_blocks(parts, plan.kept_count)
        constants = reduction, tl.int64 if tile.index_bits == 64 else tl.int32, block_parts, block_results, tile.ordered
        programs = cdiv(plan.kept_count, block_results)
        self.add_launch(merge_parts, second, constants, programs, warps)

    def example_source(self) -> tuple[Any, ...]:
        return Source(self._x.example, self._mask.example, self._index_strides)

    def source(self, operands: Operands) -> tuple[Any, ...]:
        return Source(self._x(operands.x), self._mask(operands.mask), self._index_strides)

    def _whole_arguments(self, source: Any, results: tuple[Any, ...], counts: Any) -> tuple[Any, ...]:
        outputs = tuple([Operand(result, *self._out) for result in results])
        return source, outputs, counts, self.tiling.shape, self._steps

    def _split_arguments(
        self, source: Any, workspace: Any, results: tuple[Any, ...], counts: Any
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        partials = Partials(workspace, *self._partials)
        return (source, partials, self._out[0], self.tiling.shape, self._steps), (partials, results, counts)

    def run(self, operands: Operands, device: int, stream: int) -> Any:
        source = self.source(operands)
        freedom = self._count - operands.correction
        counts = self._count, freedom if freedom > 0 else float("nan")
        results = [self.new_result(dtype) for dtype in self._result_dtypes]
        pointers = tuple(map(address, results))
        if len(self.launches) == 1:
            self.launches[0](device, stream, self._whole_arguments(source, pointers, counts))
        else:
            workspace = torch.empty(self.workspace_bytes, dtype=torch.uint8, device=self.device)
            first, second = self._split_arguments(source, address(workspace), pointers, counts)
            self.launches[0](device, stream, first)
            self.launches[1](device, stream, second)
        return results[0] if len(results) == 1 else tuple(results)


class StatsProgram(ReduceProgram):
    @cached_property
    def _logits(self) -> LogitsSlots:
        return LogitsSlots(self.tiling)

    def example_source(self) -> Logits:
        return self._logits.example

    def source(self, operands: Operands) -> Logits:
        return self._logits(operands.x, operands)


def _merge_blocks(parts: int, results: int) -> tuple[int, int, int]:
    """Parts and results in a tile, and warps. The merge is all latency, so it takes one step if it can."""
    block_parts = next(size for size in (8, 32, 128, 512, 2048) if size >= parts or size == 2048)
    block_parts = max(block_parts, next_power_of_2(cdiv(parts, MAX_STEPS)))
    block_results = 1 if results == 1 else max(1024 // block_parts, 4)
    return block_parts, block_results, min(cdiv(block_parts * block_results, 8 * WARP), 16)

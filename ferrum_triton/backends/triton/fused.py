"""Launches of a fused pass, in any variant but relay and packed."""

import functools
import math
from dataclasses import replace
from typing import Any

from ...core.config import Config
from ...core.dtypes import INT64, UINT8, DType
from ...core.errors import ConfigError
from ...kernels.finishes import FINISHES
from ...kernels.fused import streaming
from ...kernels.fused.resident import fused_resident
from ...kernels.fused.steps import Fold, FusedOp, Visit
from ...kernels.fused.totals import Sums, fused_totals
from ...kernels.monoids import MONOIDS, Reduction, unchanged
from ...kernels.reduce import Partials
from ...kernels.tiles import Operand, Strides
from ...layout.alignment import align_up
from ...layout.strides import cdiv
from ...trace.fused.joining import JoinedPass
from ...trace.fused.passes import Pass, Stage, StageFold
from ...trace.fused.picks import picked_by
from ...trace.fused.triton_source import triton_source
from ..interface import Problem
from .arguments import operand
from .custom import custom_reduction, load_source
from .fused_registers import programs_per_core, register_limit
from .launch import triton_dtype
from .placeholders import Number
from .program import TritonProgram
from .reduce import add_merge
from .rowwise.resident import check_cluster, prefetch_distance
from .rowwise.split import merging
from .tiling import Tiling, allowed_workspace, fit, streamed

_FIELD_ALIGNMENT = 128

# A lane adds one term to a total for each tile that it takes. This many keep a float32 sum within 1e-5.
_MOST_TILES_IN_A_GROUP = 256


def _fold(fold: StageFold, floats: DType, pick: int | None) -> Fold:
    element = floats if fold.kind == "float" else INT64
    if fold.definition is None:
        return Fold(MONOIDS[fold.monoid], triton_dtype(element), fold.monoid, pick)
    custom: Any = custom_reduction(fold.definition, element, floats)
    return Fold(custom.monoid, triton_dtype(element), custom.module)


@functools.lru_cache(maxsize=4096)
def _op_of(work: Pass, floats: DType, loads_picks: bool) -> FusedOp:
    def folds_of(stage: Stage) -> tuple[Fold, ...]:
        picks = picked_by(work, stage) if loads_picks else [None] * len(stage.folds)
        return tuple(_fold(fold, floats, pick) for fold, pick in zip(stage.folds, picks, strict=True))

    module, folds = load_source(triton_source(work)), tuple(map(folds_of, work.stages))
    leaders = work.leaders if isinstance(work, JoinedPass) else 0
    facts = triton_dtype(floats), work.whole, work.writes_early, module["__name__"], leaders
    return FusedOp(module["compute"], folds, *facts)


class FusedProgram(TritonProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        work, variant = problem.call.primitive.fused, config.variant
        assert work is not None
        if variant in ("relay", "packed") or (work.sums_slices and variant == "cluster"):
            others = "'resident', 'split'" + ", 'cluster'" * (not work.sums_slices)
            raise ConfigError(
                f"variant for this fused function must be {others} or 'stream'; got {variant!r}"
            )
        super().__init__(fit(problem, config if work.stages else replace(config, variant="stream")))
        tiling = self.tiling
        self.holds_slices = variant in ("resident", "cluster") or (variant == "stream" and tiling.steps == 1)
        work = work if self.holds_slices else streamed(self.call)
        is_one_dim = len(self.plan.reduced) == 1 and set(work.indexes) == {self.call.axes}
        loads_picks = self.holds_slices and tiling.tile.columns and tiling.tile.peers == 1 and is_one_dim
        self.work, self.op = work, _op_of(work, self.call.accumulator, loads_picks)
        self._registers = register_limit(tiling, work, self.holds_slices)
        if not work.stages:
            self._add_write(())
        elif self.holds_slices:
            self._add_resident(config)
        elif variant == "stream" and not work.sums_slices:
            tiling.check_steps(config)
            self._add(streaming.fused_stream, (), (), tiling.tiles)
        else:
            self._add_split(config.split if variant == "split" else 1)

    def _add(
        self, kernel: Any, arguments: tuple[Any, ...], first: tuple[Any, ...], programs: int, *last: Any
    ) -> None:
        tiling = self.tiling
        constants = *first, self.op, tiling.tile, *last
        self.add_launch(
            kernel, (self._visit(tiling), *arguments), constants, programs, registers=self._registers
        )

    def _add_resident(self, config: Config) -> None:
        tiling, words = self.tiling, self.work.most_fields
        if self.work.sums_slices:
            self._add_totals((), 1, tiling.steps)
            return
        if config.variant == "cluster":
            check_cluster(tiling, config)
        self._add(
            fused_resident,
            (prefetch_distance(tiling),),
            (),
            tiling.tiles * tiling.tile.peers,
            tiling.steps,
            words,
        )

    def _add_split(self, split: int) -> None:
        tiling, work, slices = self.tiling, self.work, self.plan.kept_count
        parts = tiling.cut(split)[0]
        field_bytes = align_up((parts + 1) * slices * work.field_size, _FIELD_ALIGNMENT)
        if field_bytes >= 2 ** (self.plan.index_bits - 1):
            raise ConfigError(f"split={split} needs a workspace larger than the input; use fewer parts")
        workspace = self.workspace(field_bytes * sum(len(fold.fields) for fold in work.folds), UINT8)
        states = streaming.States(
            workspace, field_bytes, parts, slices, self._strides("slice", per_slice=True)
        )
        merge = merging(tiling.problem, parts)
        for stage in range(len(work.stages)):
            self._add(streaming.fused_fold_parts, (states,), (stage,), tiling.tiles * parts)
            arguments, constants = (self._visit(merge), states), (stage, self.op, merge.tile)
            self.add_launch(streaming.fused_merge_parts, arguments, constants, merge.tiles, merge.warps)
        if work.sums_slices:
            self._add_totals(states, tiling.steps, 1)
        elif work.elements.results and not work.writes_early:
            self._add_write(states)

    def _add_write(self, states: Any) -> None:
        self._add(
            streaming.fused_write, (states, self.tiling.steps), (), self.tiling.tiles * self.tiling.steps
        )

    def _add_totals(self, states: Any, steps: int, slabs: int) -> None:
        """As many groups as fill the device, unless the workspace or the accuracy says otherwise."""
        tiling, floats, length = self.tiling, self.call.accumulator, self.plan.reduced_count
        totals, tallies, cores = self._results("total"), self._results("tally"), tiling.problem.device.cores
        lengths = [length] * len(totals) + [1] * len(tallies)
        wave = cdiv(cores * programs_per_core(tiling, self._registers), steps)
        room = math.floor(allowed_workspace(tiling.problem)) // (sum(lengths) * floats.size)
        groups = wave * cdiv(tiling.tiles, wave * _MOST_TILES_IN_A_GROUP)
        groups = min(groups, tiling.tiles, room // cores * cores or max(room, 1)) if totals else tiling.tiles
        results = totals + tallies
        partials = tuple(
            [self.workspace(groups * each, floats) for each in lengths] if groups > 1 else results
        )
        sums = Sums(partials[: len(totals)], partials[len(totals) :], groups, length)
        self._add(fused_totals, (states, sums, tiling.tiles), (), groups * steps, slabs)
        adding = Reduction(triton_dtype(floats), unchanged, MONOIDS["add"], FINISHES["value"])
        for partial, result, each in zip(partials, results, lengths, strict=True) if groups > 1 else ():
            add_merge(self, Partials(partial, 0, groups, each), (result,), (), adding)

    def _results(self, level: str) -> list[Any]:
        return [result for result, own in zip(self.results, self.work.levels, strict=True) if own == level]

    def _strides(self, name: str, per_slice: bool = False) -> Strides:
        strides: Strides = self.tiling.layout(name, None, per_slice)[0]
        return strides

    def _visit(self, tiling: Tiling) -> Visit:
        call, work, along = self.call, self.work, len(self.work.indexes)

        def constant(name: str, kind: str) -> Any:
            return operand(tiling, name) or (Number(INT64 if kind == "int" else call.accumulator, name),)

        indexes = tuple(self._strides(f"index{place}") for place in range(along + len(work.slice_indexes)))
        elements = tuple(Operand(each, *tiling.layout("out", None)) for each in self._results("element"))
        return Visit(
            tuple(operand(tiling, name) for name in work.names[: work.arrays]),
            tuple(
                () if axes == call.axes else each for axes, each in zip(work.indexes, indexes, strict=False)
            ),
            tuple(map(constant, work.names[work.arrays :], work.constants)),
            indexes[along:],
            self._strides("along").reduced,
            elements,
            tuple(
                Operand(each, *tiling.layout("slice", None, per_slice=True))
                for each in self._results("slice")
            ),
            elements[0] if elements else operand(tiling, "x"),
            tiling.shape,
        )

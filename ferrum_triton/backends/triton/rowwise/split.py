"""The launches of a split softmax."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ....core.config import Config
from ....kernels import rowwise
from ....kernels.row_op import RowOp, Visit
from ....kernels.rowwise import STATE_GRAIN, States
from ....kernels.tiles import Operand, Strides
from ....layout.strides import cdiv, dense_strides
from ...interface import Problem
from ..program import TritonProgram
from ..tiling import WARP, Tiling, fit
from ..vectors import is_ordered

_MERGE_LANES = 512
_LONG_PART = 16  # steps


def add_split(
    program: TritonProgram, visit: Callable[[Tiling], Visit], op: RowOp, config: Config, problem: Problem
) -> None:
    """`problem` is as it came, where the program's may be widened."""
    tiling, tile, plan = program.tiling, program.tiling.tile, program.plan
    parts, steps = tiling.cut(config.split)
    grains, copies = cdiv(plan.kept_count, STATE_GRAIN.value), plan.kept_count // problem.plan.kept_count
    workspace = program.workspace(2 * parts * grains * STATE_GRAIN.value, program.call.accumulator)
    strides = Strides(dense_strides([dim.size for dim in (*plan.outer, plan.inner)])[:-1], 1, ())
    lead = (0,) if tile.kept_vector > 1 and plan.inner.size % tile.vector == 0 else ()
    shared = visit(tiling), States(Operand(workspace, strides, lead), grains, parts)
    launch = partial(program.add_launch, constants=(op, tile), registers=tiling.streaming_registers)

    launch(rowwise.rowwise_fold_parts, shared, programs=tiling.tiles * parts)
    if parts <= tile.reduced and steps < _LONG_PART and copies == 1:  # a third launch would not repay
        launch(rowwise.rowwise_write_parts, (*shared, ()), programs=tiling.tiles * parts)
        return
    merge = merging(problem, parts * copies)
    arguments = visit(merge), States(Operand(workspace, strides, ()), grains, parts), copies
    program.add_launch(rowwise.rowwise_merge_parts, arguments, (op, merge.tile), merge.tiles, merge.warps)
    launch(rowwise.rowwise_write_parts, (*shared, (tiling.steps,)), programs=tiling.tiles * tiling.steps)


def merging(problem: Problem, parts: int) -> Tiling:
    """A merge is all latency, so it has lanes for all the parts if it can."""
    columns, ordered = problem.plan.fast_axis == "kept", is_ordered(problem.call)
    lanes = next((size for size in (8, 32, 128) if size >= parts and not ordered), _MERGE_LANES)
    kept = 4 * _MERGE_LANES // max(lanes, 16) if columns else 1
    tiling = fit(problem, Config(variant="split", block_kept=kept, block_reduced=1, unroll=1, vector=1))
    warps = cdiv(min(lanes * kept, 256 if columns else _MERGE_LANES), WARP)
    return replace(tiling, tile=replace(tiling.tile, reduced=lanes), warps=warps)

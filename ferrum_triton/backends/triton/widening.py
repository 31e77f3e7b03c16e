"""Lets a split read a tall, dense matrix as a wider one, several rows side by side, which are then aligned.

Each column then has copies, and the split's merge takes them as more parts.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ...core.config import Config
from ...core.plan import Dim, merge_dims
from ...layout.alignment import LINE_BYTES, VECTOR_BYTES
from ...layout.strides import common_power_of_2, previous_power_of_2
from ..interface import Problem
from .tiling import Tiling, allowed_workspace, fit
from .vectors import Pass

# Other reductions are not split, so their merge would be one more launch.
_FEWEST_ROWS = 1024
_WIDEST_BYTES = 64 * 1024

# A reduction aligns rows up to this wide to cache lines. Wider rows have wide strips, so vectors suffice.
_NARROW_BYTES = 1024


def _can_widen(problem: Problem) -> bool:
    call, plan, op = problem.call, problem.plan, problem.call.primitive
    anchor, ordered = Pass.of(call)
    if ordered or op.fused or plan.inner.x != 1 or plan.reduced_count < _FEWEST_ROWS:
        return False
    if op.family == "rowwise":
        dims = plan.reduced[-1], plan.inner
    elif op.family == "reduce" and not (op.indexed or op.definition) and plan.outer_count == 1:
        dims = plan.reduced[-1], Dim(plan.inner.size, {**plan.inner.strides, "out": 0})
        if plan.inner.size * call.x.dtype.size > _WIDEST_BYTES:
            return False
    else:
        return False
    array, size = call.arrays.get(anchor), call.x.dtype.size
    starts = [dim.stride(anchor) * size for dim in (*plan.outer, *plan.reduced[:-1])]
    aligned = common_power_of_2(VECTOR_BYTES, array.misalignment if array else 0, *starts) == VECTOR_BYTES
    pads_less = op.family == "reduce" and plan.inner.size * size <= _NARROW_BYTES  # though it stays shifted
    return (aligned or pads_less) and len(merge_dims(dims)) == 1


def widened(problem: Problem) -> Problem:
    """The problem itself where that gains nothing."""
    if not _can_widen(problem):
        return problem
    call, plan, rows = problem.call, problem.plan, problem.plan.reduced[-1]
    row_bytes = plan.inner.size * call.x.dtype.size
    wanted = LINE_BYTES if call.primitive.elementwise or row_bytes <= _NARROW_BYTES else VECTOR_BYTES
    room = math.floor(allowed_workspace(problem)) // (4 * call.accumulator.size * plan.kept_count)
    copies = common_power_of_2(wanted // common_power_of_2(wanted, row_bytes), rows.size)
    copies = min(copies, previous_power_of_2(max(room, 1))) if copies > 1 else 1
    if copies == 1:
        return problem
    rows = rows.stepped(rows.size // copies, copies)
    inner = plan.inner._replace(size=plan.inner.size * copies)
    return replace(problem, plan=replace(plan, inner=inner, reduced=(*plan.reduced[:-1], rows)))


def fit_as_read(problem: Problem, config: Config) -> Tiling:
    """The tiling that a program runs: only a split can merge the copies of a column."""
    return fit(widened(problem) if config.variant == "split" else problem, config)


def choose_as_read(problem: Problem, choose: Callable[[Problem], Config]) -> Config:
    """What `choose` picks for the widened problem, which takes a split however few its parts."""
    wide = widened(problem)
    return choose(problem) if wide is problem else replace(choose(wide), variant="split")

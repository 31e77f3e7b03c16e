"""The config for a problem on Metal. It comes from reasoning alone: no Apple GPU has timed these rules."""

import math
from dataclasses import replace

from metal_mlx.launch import MAX_THREADS, RESIDENT_ELEMENTS, SIMD_WIDTH, VECTOR

from ...core.config import Config
from ...layout.strides import cdiv, next_power_of_2
from ..interface import Problem
from .fused import fits_in_registers
from .tiling import (
    GROUPS_PER_CORE,
    LINE_LANES,
    lanes_to_cover,
    make_tiling,
    slices_per_thread,
    tile_swizzle,
    walks_rows,
)

_STEPS_PER_LANE = 4  # enough work to pay for a lane's share of the joining
_WORTH_SPLITTING = 16  # steps of each lane; below that a second dispatch costs more than it saves
_LONGEST_PART = 1 << 16  # steps of each lane; above that its three levels of sums would lose accuracy
_INVARIANT_PARTS = 256  # enough for one row to fill the largest chip
_INVARIANT_STEPS = 8  # in a part. They are not fewer, because a large batch is split too


def heuristic(problem: Problem) -> Config:
    plan = problem.plan
    if problem.call.primitive.family == "pick":
        return _config(_threads(math.prod(problem.call.result_shape)), 1)
    if problem.call.primitive.family == "topk":  # by the length alone, so that it is batch-invariant
        return _config(1, _threads(cdiv(plan.reduced_count, _STEPS_PER_LANE)))
    config = _rows(problem) if walks_rows(problem) else _columns(problem)
    tiling = make_tiling(problem, config)
    holds = plan.reduced_count <= tiling.resident_length and fits_in_registers(problem.call, tiling)
    if problem.call.primitive.family == "rowwise" and holds:
        return replace(config, variant="resident")

    steps = cdiv(plan.reduced_count, VECTOR * tiling.reduced_lanes)
    if problem.call.invariant:  # the parts set the order, so only the length may set them
        split = min(_INVARIANT_PARTS, steps // _INVARIANT_STEPS)
    elif steps < _WORTH_SPLITTING:
        split = 1
    else:
        groups = cdiv(plan.kept_count, tiling.kept_lanes * tiling.slices_per_thread)
        # Each part of a softmax reads the states of all, which must stay few beside its own elements.
        split = min(_groups_to_fill(problem) // groups, steps, math.isqrt(plan.reduced_count) // 2)
    split = max(split, cdiv(steps, _LONGEST_PART))
    return replace(config, variant="split", split=split) if split > 1 else config


def _groups_to_fill(problem: Problem) -> int:
    return GROUPS_PER_CORE * problem.device.cores


def _rows(problem: Problem) -> Config:
    """A row of up to 128 elements is read at one step. Past that, lanes take more steps before more join."""
    covering = lanes_to_cover(problem.plan.reduced_count)
    lanes = min(max(covering // _STEPS_PER_LANE, min(covering, SIMD_WIDTH)), MAX_THREADS)
    threads = _threads(lanes * problem.plan.kept_count)
    return _config(threads // lanes, lanes)


def _columns(problem: Problem) -> Config:
    """A simdgroup side by side: more for short columns, and fewer to fit in registers or to fill the GPU."""
    plan, each = problem.plan, slices_per_thread(problem)
    line = LINE_LANES * VECTOR // each
    rowwise = problem.call.primitive.family == "rowwise"
    per_thread = RESIDENT_ELEMENTS // 2 if rowwise else RESIDENT_ELEMENTS
    height = min(next_power_of_2(cdiv(plan.reduced_count * each, per_thread)), MAX_THREADS)
    width = max(MAX_THREADS // height, line)
    holds = rowwise and plan.reduced_count <= MAX_THREADS // line * RESIDENT_ELEMENTS // each
    if holds and (problem.call.has("softcap") or problem.call.has("mask")):  # or the code would be too long
        width = MAX_THREADS // height
    if not holds:
        filling = next_power_of_2(cdiv(plan.kept_count, each * _groups_to_fill(problem)))
        narrow = max(4 // problem.call.x.dtype.size, 1)  # such elements need more lanes to fill a line
        width = max(width, min(max(line * narrow, filling), SIMD_WIDTH))
    # Lanes past the end of the contiguous run would read far apart. Tall slices have better use for them.
    width = min(width, max(next_power_of_2(cdiv(plan.inner.size, each)), MAX_THREADS // height))
    width = min(width, next_power_of_2(plan.kept_count // each))
    height = _threads(width * height) // width
    return replace(_config(width, height), swizzle=tile_swizzle(width, height))


def _threads(useful: int) -> int:
    return min(max(next_power_of_2(useful), SIMD_WIDTH), MAX_THREADS)


def _config(kept_lanes: int, reduced_lanes: int) -> Config:
    warps = kept_lanes * reduced_lanes // SIMD_WIDTH
    return Config(block_kept=kept_lanes, block_reduced=reduced_lanes, unroll=1, vector=VECTOR, warps=warps)

"""The config for a problem on Metal. It comes from reasoning alone: no Apple GPU has timed these rules."""

import math
from dataclasses import replace

from metal_mlx.launch import MAX_THREADS, RESIDENT_ELEMENTS, SIMD_WIDTH, VECTOR

from ...core.config import Config
from ...layout.strides import cdiv, next_power_of_2
from ..interface import Problem
from .tiling import lanes_to_cover, make_tiling, tile_swizzle, walks_rows

_GROUPS_PER_CORE = 4  # enough threadgroups to hide the latency of memory
_STEPS_PER_LANE = 4  # enough work to pay for a lane's share of the joining
_SHORTEST_PART = 8  # steps of each lane; below that a second dispatch costs more than it saves
_LONGEST_PART = 1 << 16  # steps of each lane; above that its three levels of sums would lose accuracy
_INVARIANT_PARTS = 256  # enough for one row to fill the largest chip
_NARROWEST_READ = 8  # lanes side by side, which fill a 128-byte line with float32


def heuristic(problem: Problem) -> Config:
    plan = problem.plan
    if problem.call.op.family == "pick":
        return _config(_threads(math.prod(problem.call.result_shape)), 1)
    config = _rows(problem) if walks_rows(problem) else _columns(problem)
    tiling = make_tiling(problem, config)
    if problem.call.op.family == "rowwise" and plan.reduced_count <= tiling.resident_length:
        return replace(config, variant="resident")

    groups = cdiv(plan.kept_count, tiling.kept_lanes * tiling.slices_per_thread)
    steps = cdiv(plan.reduced_count, VECTOR * tiling.reduced_lanes)
    # The lanes along a row and its parts set the order, so under batch invariance only its length sets them.
    to_fill = (
        _INVARIANT_PARTS if problem.call.invariant else _GROUPS_PER_CORE * problem.device.cores // groups
    )
    split = max(min(to_fill, steps // _SHORTEST_PART), cdiv(steps, _LONGEST_PART))
    return replace(config, variant="split", split=split) if split > 1 else config


def _rows(problem: Problem) -> Config:
    """A row of up to 128 elements is read at one step. Past that, lanes take more steps before more join."""
    covering = lanes_to_cover(problem.plan.reduced_count)
    lanes = min(max(covering // _STEPS_PER_LANE, min(covering, SIMD_WIDTH)), MAX_THREADS)
    threads = _threads(lanes * problem.plan.kept_count)
    return _config(threads // lanes, lanes)


def _columns(problem: Problem) -> Config:
    """A simdgroup side by side: more for short columns, and fewer if they then fit in registers."""
    plan = problem.plan
    height = min(next_power_of_2(cdiv(plan.reduced_count, 2 * VECTOR)), MAX_THREADS)
    holds = problem.call.op.family == "rowwise" and plan.reduced_count <= (
        MAX_THREADS // _NARROWEST_READ * RESIDENT_ELEMENTS // VECTOR
    )
    width = MAX_THREADS // height
    if not holds:
        width = max(width, SIMD_WIDTH)
    # Lanes past the end of the contiguous run would read far apart. Tall slices have better use for them.
    width = min(width, max(lanes_to_cover(plan.inner.size), MAX_THREADS // height))
    width = min(width, lanes_to_cover(plan.kept_count))
    height = _threads(width * height) // width
    return replace(_config(width, height), swizzle=tile_swizzle(width, height))


def _threads(useful: int) -> int:
    return min(max(next_power_of_2(useful), SIMD_WIDTH), MAX_THREADS)


def _config(kept_lanes: int, reduced_lanes: int) -> Config:
    warps = kept_lanes * reduced_lanes // SIMD_WIDTH
    return Config(block_kept=kept_lanes, block_reduced=reduced_lanes, unroll=1, vector=VECTOR, warps=warps)

"""Configs for the ops that give a value per column. The gains are on an H100 or H200 with Triton 3.9."""

from dataclasses import replace

from ....core.config import Config
from ....layout.alignment import LINE_BYTES, SECTOR_BYTES
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from ..tiling import MAX_STEPS, TRANSPOSED_LANES, WARP, fit, is_light, is_transposed, less_padded
from .loads import (
    CORE_THREADS,
    THREADS,
    Loads,
    clamp,
    in_full_waves,
    inner_lanes,
    lanes_with_neighbours,
    spread,
)

_ROWS_PER_LANE = 16  # that repay its merge
_SHORT_COLUMN = 256  # up to here, even a sum's merges show

# Columns of misaligned halves, from which a light op shifts eight at once. Otherwise a lane loads two singly.
# Each is about 10% faster than shifting four.
_WIDE_ROW = 512

# Programs per multiprocessor of a light split. Each part costs a state per column, so they are few.
_WHOLE_VECTORS = 3
_STRADDLING = 4.9  # one full wave of wide strips
_BYTES = 8  # whose sums take more instructions
_SHIFTED = 16  # one wave was 8 to 13% slower
_NARROW_LOADS = 32  # of 4 bytes or fewer, which keep little in flight


def reduce_columns(problem: Problem) -> Config:
    loads = _column_loads(problem)
    return _wide_strips(loads) or _spread_strips(loads, _strips(loads))


def _column_loads(problem: Problem) -> Loads:
    """A lane keeps a state for each element of its vector, and combines them all at each step."""
    call, light = problem.call, is_light(problem.call)
    aligned = Loads.aligned(problem, 16 if light else 4)
    is_wide = light and call.primitive.streams == 1 and problem.plan.inner.size >= _WIDE_ROW
    shifted = Loads.of(problem, 8 if is_wide or call.x.dtype.size == 1 else 2)
    return shifted if aligned.bytes < 4 and shifted.across >= 2 else aligned


def _straddles_lines(problem: Problem) -> bool:
    """Whether a strip shares its first and last cache line with its neighbours, and so should be wide."""
    return any(dim.x * problem.call.x.dtype.size % LINE_BYTES for dim in problem.plan.reduced)


def _wants_width(loads: Loads) -> bool:
    return loads.uneven or (is_light(loads.problem.call) and _straddles_lines(loads.problem))


def _wide_strips(loads: Loads) -> Config | None:
    """The widest that fill the device with no split, where that matters and there are so many columns."""
    problem = loads.problem
    if loads.bytes < 16 or loads.uneven or loads.along < 64 or not _wants_width(loads):
        return None
    for inner in (128, 64, 32, 16):
        tiles = cdiv(loads.across, inner) * problem.plan.outer_count
        if loads.across >= 8 * inner and tiles >= 1.9 * problem.device.cores:
            return spread(problem, loads.config("stream", inner, THREADS // inner, 8, THREADS), 1)
    return None


def _unroll(loads: Loads) -> int:
    op = loads.problem.call.primitive
    if op.monoid == "logsumexp" and 16 < loads.along <= 32:
        return 4  # its exponentials cost more than its merges, and padding has them too
    merges_cheaply = is_light(loads.problem.call) or (op.indexed and loads.along <= 64)
    return 8 if merges_cheaply and loads.bytes > 4 else 16


def _lanes_down(loads: Loads, inner: int) -> int:
    problem, plan = loads.problem, loads.problem.plan
    lanes = clamp(previous_power_of_2(loads.along // _ROWS_PER_LANE), 1, max(THREADS // inner, 1))
    if not is_light(problem.call) or loads.along <= _SHORT_COLUMN:  # no more than fill the device
        threads = CORE_THREADS * problem.device.cores
        lanes = min(lanes, next_power_of_2(cdiv(threads, loads.across * plan.outer_count)))
    row_bytes = plan.reduced[-1].x * problem.call.x.dtype.size
    if loads.along >= WARP and row_bytes > 0:  # so that a warp reads whole sectors, where a row is less
        lanes = max(lanes, SECTOR_BYTES // next_power_of_2(row_bytes))
    spare = THREADS // (next_power_of_2(loads.across) * next_power_of_2(plan.outer_count))
    return min(max(lanes, spare), next_power_of_2(loads.along))


def _strips(loads: Loads) -> Config:
    problem, unroll = loads.problem, _unroll(loads)
    light, transposed = is_light(problem.call), is_transposed(problem)
    lines = 4 if _wants_width(loads) else 1 if light else 2
    inner = lanes_with_neighbours(loads) or inner_lanes(loads, lines)
    lanes = _lanes_down(loads, inner)
    kept = THREADS // lanes
    if loads.across > inner and not transposed:
        kept = min(kept, max(inner, 2 * WARP // lanes)) if lanes > 1 else less_padded(loads.across, kept)
    threads = kept * lanes
    if transposed or light or loads.bytes <= 4:  # short columns: several to a thread
        held = 16 if transposed and loads.across < 8 else unroll
        kept *= clamp(held // next_power_of_2(loads.along), 1, 4)
    is_many = problem.plan.kept_count >= 8 * problem.device.cores * TRANSPOSED_LANES * loads.vector
    if transposed and light and is_many and (loads.bytes < 16 or loads.uneven):
        kept, lanes, threads, unroll = TRANSPOSED_LANES, 1, THREADS, min(unroll, 16 // loads.vector)
    if transposed and is_many and loads.vector * loads.along <= 2:  # or a program reads 2 KiB: 17% slower
        kept *= 2
    unroll = less_padded(cdiv(loads.along, lanes), unroll, 2 if unroll >= 16 and not light else 1)
    return loads.config("stream", kept, lanes, unroll, threads)


def _spread_strips(loads: Loads, config: Config) -> Config:
    problem, cores = loads.problem, loads.problem.device.cores
    if loads.bytes > 4 and not is_light(problem.call):
        return in_full_waves(problem, config, 4, least_steps=4)
    tiling, kept, lanes = fit(problem, config), config.block_kept, config.block_reduced
    if 4 * cores < tiling.tiles <= 8 * cores and tiling.steps >= 16 and lanes > 1 and is_light(problem.call):
        # So many narrow strips are better as half as many wide ones, or else with twice the threads.
        if loads.across % (2 * kept) == 0 and 2 * tiling.steps <= MAX_STEPS:
            config = replace(config, block_kept=2 * kept, block_reduced=lanes // 2)
        else:
            config = replace(config, block_reduced=2 * lanes, warps=2 * config.warps)
    if loads.bytes <= 4:
        return spread(problem, config, _NARROW_LOADS, least_steps=4)
    if loads.uneven or (loads.bytes < 16 and tiling.tiles == 1):
        return spread(problem, config, _SHIFTED, least_steps=8)
    if MAX_STEPS < tiling.steps <= 2 * MAX_STEPS and tiling.tiles > 2 * cores and config.unroll <= 8:
        config = replace(config, unroll=2 * config.unroll)  # 6% faster than a split for accuracy's sake
    per_core = _STRADDLING if _wants_width(loads) else _WHOLE_VECTORS
    return spread(problem, config, _BYTES if problem.call.x.dtype.size == 1 else per_core, least_steps=4)

"""Configs for the ops that give a value per slice."""

from dataclasses import replace

from ....core.config import Config
from ....layout.alignment import LINE_BYTES, SECTOR_BYTES
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from ..tiling import MAX_STEPS, TRANSPOSED_LANES, WARP, fit, is_light, is_transposed, less_padded
from .loads import THREADS, Loads, clamp, in_full_waves, inner_lanes, spread

_SHORT_ROW_BYTES = 320


def _lies_across(problem: Problem) -> bool:
    """Whether a slice is short runs, each of which lies beside those of the neighbouring slices."""
    plan, beside = problem.plan, problem.plan.outer[-1]
    is_short = plan.fast.size * problem.call.x.dtype.size <= LINE_BYTES // 2
    return len(plan.reduced) > 1 and is_short and beside.x == plan.fast.size and beside.size >= WARP


def _short_rows(problem: Problem, loads: Loads) -> Config | None:
    """For many rows whose time goes on instructions: merges of lanes, masks at the ends, and padding."""
    plan = problem.plan
    if plan.kept_count < 256 * problem.device.cores or len(plan.reduced) > 1 or loads.vector == 1:
        return None
    if is_light(problem.call):
        is_shifted = loads.uneven and not loads.ragged and loads.along > 1
        return loads.config("stream", THREADS, 1, 2, 2 * WARP) if is_shifted else None
    row_bytes = plan.reduced_count * problem.call.x.dtype.size
    if not 64 < row_bytes <= _SHORT_ROW_BYTES:
        return None
    aligned = Loads.aligned(problem)
    loads = aligned if aligned.bytes >= 4 else loads
    lanes = 1 if row_bytes <= 96 else 2 if row_bytes <= 192 else 4
    unroll = less_padded(cdiv(loads.along, lanes), loads.unroll) if loads.ragged else min(loads.unroll, 8)
    return loads.config("stream", max(2 * WARP // lanes, WARP), lanes, unroll, WARP * max(lanes, 2))


def reduce_rows(problem: Problem) -> Config:
    loads = Loads.of(problem)
    return _short_rows(problem, loads) or _rows(problem, loads)


def _rows(problem: Problem, loads: Loads) -> Config:
    cores, light = problem.device.cores, is_light(problem.call)
    along, unroll = loads.along, loads.unroll
    plain = light and not loads.ragged
    widest = 256 if plain else THREADS

    if along <= 16 and loads.vector == 1:
        lanes = 1
    elif along <= (WARP if light else 4) * unroll:
        fewest = 8 if plain and loads.vector > 1 and not loads.uneven else 2
        lanes = max(next_power_of_2(along) // unroll, min(fewest, previous_power_of_2(along)))
    elif light:
        lanes = clamp(previous_power_of_2(along // (unroll if plain else 2 * unroll)), WARP, widest)
    else:  # each lane costs a merge, so it should have several steps to show for it
        fewest = 4 if problem.call.x.dtype.size <= 2 else 8
        lanes = clamp(previous_power_of_2(along // (4 * unroll)), fewest, widest)
    if _lies_across(problem):
        per_run = next_power_of_2(cdiv(problem.plan.fast.size, loads.vector))
        lanes, unroll = min(lanes, max(per_run, 4)), 2 * unroll
    # With few rows, wider blocks fill the device without a second launch.
    idle = problem.plan.kept_count * lanes < cores * 512
    if idle and along > 4 * unroll:
        lanes = clamp(next_power_of_2(along // 4), lanes, widest)

    per_lane = cdiv(along, lanes)
    one_wave = 2 * cores < problem.plan.kept_count <= 1024 * cores // lanes
    if one_wave and not (light or idle) and problem.call.x.dtype.size == 4:
        unroll *= 2  # nothing hides a step's latency, so take fewer
    threads = max(lanes, THREADS)
    rows_per_thread = 1 if idle else max(unroll // next_power_of_2(per_lane), 1)
    config = loads.config(
        "stream", threads // lanes * rows_per_thread, lanes, less_padded(per_lane, unroll), threads
    )
    if plain:
        return spread(problem, config, 1024 // threads)
    op = problem.call.primitive
    if not light and problem.plan.kept_count <= 2 * cores:
        # Short parts would be so many that merging them showed. These fill one wave.
        return spread(problem, config, 3.9 if op.indexed else 5.9, least_steps=4)
    small_state = light or op.indexed or op.monoid == "logsumexp"
    return spread(problem, config, 128, least_steps=4 if small_state else 8)


def _column_loads(problem: Problem) -> Loads:
    """A lane keeps a state for each element of its vector, and combines them all at each step."""
    aligned = Loads.aligned(problem, 16 if is_light(problem.call) else 4)
    shifted = Loads.of(problem, 8 // problem.call.x.dtype.size or 1)
    return shifted if aligned.bytes < 4 and shifted.across >= 2 else aligned


def _straddles_lines(problem: Problem) -> bool:
    """Whether a strip shares its first and last cache line with its neighbours, and so should be wide."""
    return any(dim.x * problem.call.x.dtype.size % LINE_BYTES for dim in problem.plan.reduced)


def _has_neighbours(problem: Problem) -> bool:
    """Whether the inner dim is so short that the next slices share its sectors, and so should its tile."""
    plan = problem.plan
    return 0 < plan.outer[-1].x * problem.call.x.dtype.size <= LINE_BYTES // 2


def reduce_columns(problem: Problem) -> Config:
    loads = _column_loads(problem)
    return _wide_strips(problem, loads) or _strips(problem, loads)


def _wide_strips(problem: Problem, loads: Loads) -> Config | None:
    """The widest that fill the device with no split, where that matters and there are so many columns."""
    if loads.bytes < 16 or loads.along < 64 or not (is_light(problem.call) and _straddles_lines(problem)):
        return None
    for inner in (128, 64, 32, 16):
        tiles = cdiv(loads.across, inner) * problem.plan.outer_count
        if loads.across >= 8 * inner and tiles >= 1.9 * problem.device.cores:
            return spread(problem, loads.config("stream", inner, THREADS // inner, 8, THREADS), 1)
    return None


def _strips(problem: Problem, loads: Loads) -> Config:
    call, plan, cores = problem.call, problem.plan, problem.device.cores
    light = is_light(call)
    unroll = 8 if (light or (call.primitive.indexed and loads.along <= 64)) and loads.bytes > 4 else 16
    if call.primitive.monoid == "logsumexp" and 16 < loads.along <= 32:
        unroll = 4  # its exponentials cost more than its merges, and padding has them too
    wide = loads.uneven or (light and _straddles_lines(problem))
    inner = inner_lanes(loads, 4 if wide else 1 if light else 2)
    if _has_neighbours(problem):
        inner = min(4 * loads.line, next_power_of_2(loads.across * plan.outer[-1].size), THREADS)
    available = next_power_of_2(loads.across) * next_power_of_2(plan.outer_count)

    most = max(THREADS // inner, 1)
    lanes = clamp(previous_power_of_2(loads.along // 16), 1, most)
    if not light or loads.along <= 256:  # no more lanes than fill the device, since each costs a merge
        lanes = min(lanes, next_power_of_2(cdiv(1024 * cores, loads.across * plan.outer_count)))
    row_bytes = plan.reduced[-1].x * call.x.dtype.size
    if loads.along >= WARP and row_bytes > 0:  # so that a warp reads whole sectors, where a row is less
        lanes = max(lanes, SECTOR_BYTES // next_power_of_2(row_bytes))
    lanes = min(max(lanes, THREADS // available), next_power_of_2(loads.along))
    kept = THREADS // lanes
    if loads.across > inner and not is_transposed(problem):
        kept = min(kept, max(inner, 64 // lanes)) if lanes > 1 else less_padded(loads.across, kept)
    threads = kept * lanes
    if is_transposed(problem) or light or loads.bytes <= 4:  # short columns: several to a thread
        held = 16 if is_transposed(problem) and loads.across < 8 else unroll
        kept *= clamp(held // next_power_of_2(loads.along), 1, 4)
    is_many = plan.kept_count >= 8 * cores * TRANSPOSED_LANES * loads.vector
    if is_transposed(problem) and light and is_many and loads.bytes < 16:
        kept, lanes, threads, unroll = TRANSPOSED_LANES, 1, THREADS, min(unroll, 16 // loads.vector)
    config = loads.config("stream", kept, lanes, less_padded(cdiv(loads.along, lanes), unroll), threads)

    tiling = fit(problem, config)
    if 4 * cores < tiling.tiles <= 8 * cores and tiling.steps >= 16 and lanes > 1 and light:
        # So many narrow strips are better as half as many wide ones, or else with twice the threads.
        if loads.across % (2 * kept) == 0 and 2 * tiling.steps <= MAX_STEPS:
            config = replace(config, block_kept=2 * kept, block_reduced=lanes // 2)
        else:
            config = replace(config, block_reduced=2 * lanes, warps=2 * config.warps)
    # Each part costs a state per column, so use only as many as keep the memory system busy.
    if loads.bytes > 4 and not light:
        return in_full_waves(problem, config, 4, least_steps=4)
    if loads.bytes <= 4 or (loads.bytes < 16 and tiling.tiles == 1):
        return spread(problem, config, 32 if loads.bytes <= 4 else 16, least_steps=4)
    if MAX_STEPS < tiling.steps <= 2 * MAX_STEPS and tiling.tiles > 2 * cores and config.unroll <= 8:
        config = replace(config, unroll=2 * config.unroll)  # 6% faster than a split for accuracy's sake
    return spread(problem, config, 8 if call.x.dtype.size == 1 else 4.9 if wide else 3, least_steps=4)

"""Configs for the ops that give a value per slice."""

from dataclasses import replace

from ....config import Config
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ... import Problem
from ..tiling import MAX_STEPS, WARP, fit, is_light
from .loads import THREADS, Loads, clamp, inner_lanes, snug, spread


def reduce_rows(problem: Problem) -> Config:
    loads, cores, light = Loads.of(problem), problem.device.cores, is_light(problem.call)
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
        "stream", threads // lanes * rows_per_thread, lanes, snug(per_lane, unroll), threads
    )
    if plain:
        return spread(problem, config, 1024 // threads)
    op = problem.call.op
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


def reduce_columns(problem: Problem) -> Config:
    call, plan, cores = problem.call, problem.plan, problem.device.cores
    loads, light = _column_loads(problem), is_light(call)
    short_and_shifted = light and loads.uneven and loads.along < 1024
    unroll = 16 if call.op.monoid in ("moments", "logsumexp") or loads.bytes <= 4 or short_and_shifted else 8
    # A strip that starts anywhere shares its first and last line with its neighbours, so it should be wide.
    inner = inner_lanes(loads, 4 if loads.uneven else 1 if light else 2)
    available = next_power_of_2(loads.across) * next_power_of_2(plan.outer_count)

    most = max(THREADS // inner, 1)
    lanes = clamp(previous_power_of_2(loads.along // 16), 1, most)
    if not light or loads.along <= 256:  # no more lanes than fill the device, since each costs a merge
        lanes = min(lanes, next_power_of_2(cdiv(1024 * cores, loads.across * plan.outer_count)))
    lanes = min(max(lanes, THREADS // available), next_power_of_2(loads.along))
    kept = THREADS // lanes
    if loads.across > inner and not plan.transposes:
        kept = min(kept, max(inner, 64 // lanes)) if lanes > 1 else snug(loads.across, kept)
    threads = kept * lanes
    if loads.along < unroll and light:
        kept *= min(unroll // next_power_of_2(loads.along), 4)
    config = loads.config("stream", kept, lanes, snug(cdiv(loads.along, lanes), unroll), threads)

    tiling = fit(problem, config)
    if 4 * cores < tiling.tiles <= 8 * cores and tiling.steps >= 16 and lanes > 1 and light:
        # So many narrow strips are better as half as many wide ones, or else with twice the threads.
        if loads.across % (2 * kept) == 0 and 2 * tiling.steps <= MAX_STEPS:
            config = replace(config, block_kept=2 * kept, block_reduced=lanes // 2)
        else:
            config = replace(config, block_reduced=2 * lanes, warps=2 * config.warps)
    # Each part costs a state per column, so use only as many as keep the memory system busy.
    programs_per_core = 32 if loads.bytes <= 4 else 3 if light and not loads.uneven else 3.9
    return spread(problem, config, programs_per_core, least_steps=4)

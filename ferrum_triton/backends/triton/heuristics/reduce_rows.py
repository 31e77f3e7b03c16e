"""Configs for the ops that give a value per row. The gains are on an H100 or H200 with Triton 3.9."""

from ....core.config import Config
from ....layout.alignment import LINE_BYTES
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from ..tiling import WARP, is_light, less_padded
from .loads import CORE_THREADS, THREADS, Loads, clamp, has_neighbours, spread

_SHORT_ROW_BYTES = 320  # an argmax of 86 halves is at 1.18 of the floor as such a row, and else at 1.81
_BYTES_PER_LANE = 96  # of a short row. A ragged one takes twice that: 1.50 of the floor, from 2.02
_FEWEST_SHIFTED = 4  # elements in a row; three are read singly in 55% of the time
_STEPS_PER_MERGE = 4  # that a lane takes, where its state costs a merge. With 2, a logsumexp takes 9% longer

# Programs per multiprocessor of a split.
_ONE_WAVE = 5.9  # with 4 an argmax takes 5% longer, and with 12 a logsumexp 14%
_MANY_WAVES = 128  # so that the last one's idle cores do not show


def _lies_across(problem: Problem) -> bool:
    """Whether a slice is short runs, each of which lies beside those of the neighbouring slices."""
    plan, beside = problem.plan, problem.plan.outer[-1]
    is_near = has_neighbours(problem) and beside.x >= plan.fast.size
    return len(plan.reduced) > 1 and is_near and beside.size >= 4


def _short_rows(problem: Problem, loads: Loads) -> Config | None:
    """For many rows whose time goes on instructions: merges of lanes, masks at the ends, and padding."""
    plan = problem.plan
    if plan.kept_count < 256 * problem.device.cores or len(plan.reduced) > 1 or loads.vector == 1:
        return None
    if is_light(problem.call):
        is_shifted = loads.uneven and not loads.ragged and loads.along > 1
        return loads.config("stream", THREADS, 1, 2, 2 * WARP) if is_shifted else None
    row_bytes = plan.reduced_count * problem.call.x.dtype.size
    if not LINE_BYTES // 2 < row_bytes <= _SHORT_ROW_BYTES:
        return None
    aligned = Loads.aligned(problem)
    loads = aligned if aligned.bytes >= 4 else loads
    lanes = next_power_of_2(cdiv(row_bytes, _BYTES_PER_LANE * (2 if loads.ragged else 1)))
    unroll = less_padded(cdiv(loads.along, lanes), loads.unroll) if loads.ragged else min(loads.unroll, 8)
    return loads.config("stream", max(2 * WARP // lanes, WARP), lanes, unroll, WARP * max(lanes, 2))


def reduce_rows(problem: Problem) -> Config:
    loads, plan = Loads.of(problem), problem.plan
    if plan.fast.size < _FEWEST_SHIFTED or (len(plan.reduced) > 1 and not loads.ragged):
        loads = Loads.aligned(problem)  # shifting each of many short runs took 1.5 to 2 times as long
    return _short_rows(problem, loads) or _spread_rows(loads, _rows(loads))


def _is_plain(loads: Loads) -> bool:
    """Whether a step is little more than its loads."""
    return is_light(loads.problem.call) and not loads.ragged


def _most_lanes(loads: Loads) -> int:
    return 2 * THREADS if _is_plain(loads) else THREADS


def _lanes_along(loads: Loads) -> int:
    call, along, unroll = loads.problem.call, loads.along, loads.unroll
    if along <= 16 and loads.vector == 1:
        return 1
    if along <= (WARP if is_light(call) else _STEPS_PER_MERGE) * unroll:  # one step
        fewest = 8 if _is_plain(loads) and loads.vector > 1 and not loads.uneven else 2
        return max(next_power_of_2(along) // unroll, min(fewest, previous_power_of_2(along)))
    if is_light(call):
        steps, fewest = 1 if _is_plain(loads) else 2, WARP
    else:
        steps, fewest = _STEPS_PER_MERGE, 4 if call.x.dtype.size <= 2 else 8
    return clamp(previous_power_of_2(along // (steps * unroll)), fewest, _most_lanes(loads))


def _rows(loads: Loads) -> Config:
    problem, lanes, unroll = loads.problem, _lanes_along(loads), loads.unroll
    cores, rows = problem.device.cores, problem.plan.kept_count
    idle = rows * lanes < cores * CORE_THREADS // 2
    if _lies_across(problem):
        per_run = next_power_of_2(cdiv(problem.plan.fast.size, loads.vector))
        spare = THREADS // next_power_of_2(problem.plan.outer[-1].size)
        lanes, unroll = min(lanes, max(per_run, spare, 4)), min(2 * unroll, 16)
    elif idle and loads.along > 4 * unroll:  # wider blocks fill the device without a second launch
        lanes = clamp(next_power_of_2(loads.along // 4), lanes, _most_lanes(loads))

    per_lane = cdiv(loads.along, lanes)
    one_wave = 2 * cores < rows <= CORE_THREADS * cores // lanes
    if one_wave and not (is_light(problem.call) or idle) and problem.call.x.dtype.size == 4:
        unroll *= 2  # nothing hides a step's latency, so take fewer
    threads = max(lanes, THREADS)
    rows_per_thread = 1 if idle else max(unroll // next_power_of_2(per_lane), 1)
    kept = threads // lanes * rows_per_thread
    return loads.config("stream", kept, lanes, less_padded(per_lane, unroll), threads)


def _spread_rows(loads: Loads, config: Config) -> Config:
    problem, op, light = loads.problem, loads.problem.call.primitive, is_light(loads.problem.call)
    if _is_plain(loads):
        return spread(problem, config, CORE_THREADS // (WARP * config.warps))
    if not light and problem.plan.kept_count <= 2 * problem.device.cores:
        return spread(problem, config, _ONE_WAVE, _STEPS_PER_MERGE)  # or merging many short parts would show
    small_state = light or op.indexed or op.monoid == "logsumexp"
    return spread(problem, config, _MANY_WAVES, _STEPS_PER_MERGE * (1 if small_state else 2))

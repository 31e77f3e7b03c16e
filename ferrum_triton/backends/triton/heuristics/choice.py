"""Picks the heuristic for a problem, and has the two that are short."""

from ....core.config import Config
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from ..general import general_config
from ..tiling import WARP, can_pack, is_light, streamed
from ..widening import choose_as_read
from .loads import THREADS, Loads, clamp, inner_lanes
from .reduce_columns import reduce_columns
from .reduce_rows import reduce_rows
from .softmax_columns import softmax_columns
from .softmax_rows import softmax_rows

# Elements per multiprocessor. Each width compiles a kernel of its own, which a small input would not repay.
_FEWEST_PACKED = 16384


def heuristic(problem: Problem) -> Config:
    columns = problem.plan.fast_axis == "kept"
    if problem.call.primitive.family == "pointwise":
        return _pointwise(problem)
    if general := general_config(problem, is_light(problem.call)):
        return general
    if problem.call.primitive.family == "rowwise":
        config = softmax_columns(problem) if columns else _packed(problem) or softmax_rows(problem)
        if not _streams_once(problem) or (config.variant == "resident" and config.block_reduced <= WARP):
            return config
    if not columns:
        return _packed(problem) or reduce_rows(problem)
    return choose_as_read(problem, reduce_columns)


def _streams_once(problem: Problem) -> bool:
    """Whether a fused pass needs no second visit, and so gains nothing from holding long slices."""
    call = problem.call
    return bool(call.primitive.fused and not call.primitive.elementwise and len(streamed(call).visits) == 1)


def _packed(problem: Problem) -> Config | None:
    """None where the other variants are as fast."""
    call, plan = problem.call, problem.plan
    width, padded = plan.reduced_count, next_power_of_2(plan.reduced_count)
    if not can_pack(problem) or plan.kept_count * width < _FEWEST_PACKED * problem.device.cores:
        return None
    if padded * call.accumulator.size * call.primitive.streams > 256:  # bytes in a thread
        return None
    uneven = Loads.of(problem).uneven
    if call.primitive.elementwise:
        gains = uneven
    elif is_light(call):
        gains = uneven and width < 32
    else:  # aligned rows of 32 or 64 would fall in one bank of shared memory
        gains = uneven or (width > 8 and width % 32 > 0)
    return Config(variant="packed", block_kept=64 * max(32 // padded, 1), warps=2) if gains else None


def _pointwise(problem: Problem) -> Config:
    """The tile of a split softmax. Nothing is folded, so every tile gets a program."""
    if problem.plan.fast_axis == "kept":
        loads = Loads.aligned(problem)
        # A lane holds values for each of its columns, and spreads their cost over twice the rows.
        most = previous_power_of_2(cdiv(loads.along, 4 * loads.unroll))
        lanes = min(THREADS // inner_lanes(loads, 2), most)
        return loads.config("stream", THREADS // lanes, lanes, min(2 * loads.unroll, 16), THREADS)
    loads = Loads.of(problem)
    if loads.uneven and not loads.ragged:
        loads = Loads.aligned(problem)
    # Four tiles or more to a row keep the padding small.
    fewest = min(loads.line, previous_power_of_2(loads.along))
    lanes = clamp(previous_power_of_2(cdiv(loads.along, 4 * loads.unroll)), fewest, THREADS)
    rows_per_thread = max(loads.unroll // next_power_of_2(cdiv(loads.along, lanes)), 1)
    return loads.config("stream", THREADS // lanes * rows_per_thread, lanes, loads.unroll, THREADS)

"""Configs for the ops that fold each row and then write all of it."""

from dataclasses import replace

from ....core.config import Config
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from ..tiling import WARP, can_relay, fits_mailboxes, most_peers
from .loads import THREADS, Loads, clamp, spread

_HELD_VECTORS = 15  # of all arrays in a lane: 120 registers, once halves are widened
_LOADED_VECTORS = 16  # the same, where a lane keeps halves as they are, in 64 registers


def softmax_rows(problem: Problem) -> Config:
    loads = Loads.of(problem)
    resident = _resident_rows(loads)
    if resident and resident.block_reduced <= 256:
        return resident
    return _clustered_rows(loads) or resident or _long_rows(loads)


def _clustered_rows(loads: Loads) -> Config | None:
    """Small programs, so that a multiprocessor has several, and some load while others wait."""
    problem = loads.problem
    held = 64 // loads.vector if loads.vector > 1 else 32  # vectors in a lane
    halved = [(THREADS, held // 2), (2 * THREADS, held // 2), (2 * THREADS, held * 5 // 8)]
    if (arrays := problem.call.primitive.streams) > 1:
        choices = [
            (lanes, per_lane if arrays < 4 else max(3 * per_lane // arrays, 1)) for lanes, per_lane in halved
        ]
        if problem.call.primitive.fused:  # which has no relay to turn to
            as_loaded = _LOADED_VECTORS // arrays if problem.call.x.dtype.size == 2 else 1
            choices += [(2 * THREADS, max(as_loaded, 1)), (4 * THREADS, max(held // arrays, 1))]
    elif problem.plan.kept_count * loads.along < problem.device.cores * THREADS * held * 4:  # one wave
        choices = [*halved, (2 * THREADS, held)]
    else:
        choices = [(THREADS, held), (THREADS, held * 5 // 4), (2 * THREADS, held)]
        if loads.ragged or problem.call.primitive.fused:  # whose larger programs would fit only two at a time
            choices.insert(2, (THREADS, 2 * held))
    for lanes, per_lane in choices:
        peers = cdiv(loads.along, lanes * per_lane)
        if peers <= most_peers(problem) and fits_mailboxes(problem.call, 1, peers):
            return replace(loads.config("cluster", 1, lanes, 1, lanes), split=peers)
    return None


def _resident_rows(loads: Loads) -> Config | None:
    """None where a row would take too many registers."""
    call, along = loads.problem.call, loads.along
    rows, cores = loads.problem.plan.kept_count, loads.problem.device.cores
    gradient = call.primitive.streams > 1  # which holds two arrays, or if fused any number
    per_lane = (
        clamp(_HELD_VECTORS // call.primitive.streams, 1, 4)
        if gradient
        else 6
        if loads.vector > 1
        else 8
        if along > 32
        else 4
    )
    one_vector_each = next_power_of_2(along) if loads.uneven else previous_power_of_2(along)
    fewest = min(4 if loads.ragged else 8, one_vector_each)
    lanes = max(next_power_of_2(cdiv(along, per_lane)), fewest)
    if loads.ragged and 5 <= along <= 32:
        lanes = 8  # the ends go in half as many stores

    # Two programs must fit a multiprocessor, or nothing is in flight while one computes.
    crowded = gradient or (loads.ragged and cdiv(along, lanes) > 4)
    if call.primitive.has_totals:  # it prefetches its next row, and has no cluster to turn to
        crowded = cdiv(along, lanes) * call.primitive.streams > _HELD_VECTORS * 2 // 3
    if lanes > (256 if crowded and loads.vector == 8 else 512):
        # float32 rows leave L2 sooner than half ones, so they are worth a multiprocessor's registers.
        if gradient or call.x.dtype.size != 4 or rows < cores or along > 8192:
            return None
        lanes = next_power_of_2(cdiv(along, 8))
        return loads.config("resident", 1, lanes, 1, lanes)

    threads, rows_per_thread = lanes if lanes > WARP else THREADS, 1
    if rows * lanes >= cores * 2048 and not loads.ragged:  # plenty of short rows: keep more loads in flight
        held = next_power_of_2(cdiv(along, lanes) * loads.vector)
        rows_per_thread = max(min(32 if loads.uneven else 16, 8 * loads.vector) // held, 1)
    return loads.config("resident", threads // lanes * rows_per_thread, lanes, 1, threads)


def _long_rows(loads: Loads) -> Config:
    problem = loads.problem
    call, rows, cores = problem.call, problem.plan.kept_count, problem.device.cores
    # What L2 holds between the passes. The first pass of log_softmax's gradient reads one array.
    arrays = 2 if call.primitive.finish == "softmax_backward" else 1
    row_bytes = problem.plan.reduced_count * call.x.dtype.size * arrays
    relays = rows * row_bytes > cores * 64 * 1024 and can_relay(call)
    if row_bytes <= 64 * 1024 and rows >= cores and not (loads.ragged and relays):
        # Large programs keep few rows in flight, so that L2 serves the second pass.
        if call.primitive.finish == "log_softmax" and not loads.ragged:
            return loads.config("stream", 1, 512, loads.unroll, 512)
        lanes = 1024 if call.primitive.finish == "softmax" and not loads.ragged else 512
        return loads.config("stream", 1, lanes, loads.unroll // 2, lanes)
    if relays:
        halves, lines_up = call.x.dtype.size == 2, loads.reads_vectors
        fewest = 128 if lines_up and not halves else 64
        # Lanes, unroll, and the parts that a lane polls. A longer row would leave L2 between the visits.
        blocks = [(fewest, loads.unroll, 2), (2 * fewest, loads.unroll, 2), (256, loads.unroll, 3)]
        if halves and loads.ragged and call.primitive.streams > 1:
            blocks.insert(0, (64, 2 * loads.unroll, 2))
        elif halves and loads.ragged:  # 5 to 22% faster than 256 lanes
            blocks[1:] = [(THREADS, loads.unroll << doublings, 3) for doublings in range(3)]
        for lanes, unroll, polls in blocks:
            if cdiv(loads.along, lanes * unroll) <= lanes * polls:
                return loads.config("relay", 1, lanes, unroll, lanes)
    return spread(problem, loads.config("stream", 1, THREADS, loads.unroll, THREADS), 8)

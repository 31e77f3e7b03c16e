"""Configs for the ops that fold each slice and then write all of it."""

from dataclasses import replace

from ....config import Config
from ....dtypes import FLOAT32
from ....layout.alignment import LINE_BYTES, SECTOR_BYTES
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ... import Problem
from ..tiling import MAX_PEERS, WARP, fit, has_clusters
from ..widening import widened
from .loads import THREADS, Loads, inner_lanes, most_parts, snug, spread


def softmax_rows(problem: Problem) -> Config:
    loads = Loads.of(problem)
    resident = _resident_rows(loads)
    if resident and resident.block_reduced <= 256:
        return resident
    return _clustered_rows(loads) or resident or _long_rows(loads)


def _clustered_rows(loads: Loads) -> Config | None:
    """Small programs, so that a multiprocessor has several, and some load while others wait."""
    problem = loads.problem
    if not has_clusters(problem):
        return None
    held = 64 // loads.vector if loads.vector > 1 else 32  # vectors in a lane
    halved = [(THREADS, held // 2), (2 * THREADS, held // 2), (2 * THREADS, held * 5 // 8)]
    if problem.call.extras.grad is not None:  # which holds two arrays
        choices = halved
    elif problem.plan.kept_count * loads.along < problem.device.cores * THREADS * held * 4:  # one wave
        choices = [*halved, (2 * THREADS, held)]
    else:
        choices = [(THREADS, held), (THREADS, held * 5 // 4), (2 * THREADS, held)]
    for lanes, per_lane in choices:
        if (peers := cdiv(loads.along, lanes * per_lane)) <= MAX_PEERS:
            return replace(loads.config("cluster", 1, lanes, 1, lanes), split=peers)
    return None


def _resident_rows(loads: Loads) -> Config | None:
    """None where a row would take too many registers."""
    call, along = loads.problem.call, loads.along
    rows, cores = loads.problem.plan.kept_count, loads.problem.device.cores
    gradient = call.extras.grad is not None  # which holds two arrays
    per_lane = 4 if gradient else 6 if loads.vector > 1 else 8 if along > 32 else 4
    one_vector_each = next_power_of_2(along) if loads.uneven else previous_power_of_2(along)
    fewest = min(4 if loads.ragged else 8, one_vector_each)
    lanes = max(next_power_of_2(cdiv(along, per_lane)), fewest)
    if loads.ragged and 5 <= along <= 32:
        lanes = 8  # the ends go in half as many stores

    # Two programs must fit a multiprocessor, or nothing is in flight while one computes.
    crowded = gradient or (loads.ragged and cdiv(along, lanes) > 4)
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
    arrays = 2 if call.op.finish == "softmax_backward" else 1
    row_bytes = problem.plan.reduced_count * call.x.dtype.size * arrays
    relays = rows * row_bytes > cores * 64 * 1024 and call.accumulator is FLOAT32
    if row_bytes <= 64 * 1024 and rows >= cores and not (loads.ragged and relays):
        # Large programs keep few rows in flight, so that L2 serves the second pass.
        if call.op.finish == "log_softmax" and not loads.ragged:
            return loads.config("stream", 1, 512, loads.unroll, 512)
        lanes = 1024 if call.op.finish == "softmax" and not loads.ragged else 512
        return loads.config("stream", 1, lanes, loads.unroll // 2, lanes)
    if relays:
        halves, lines_up = call.x.dtype.size == 2, loads.reads_vectors
        fewest = 128 if lines_up and not halves else 64
        # Lanes, unroll, and the parts that a lane polls. A longer row would leave L2 between the visits.
        blocks = [(fewest, loads.unroll, 2), (2 * fewest, loads.unroll, 2), (256, loads.unroll, 3)]
        if halves and loads.ragged and call.extras.grad is not None:
            blocks.insert(0, (64, 2 * loads.unroll, 2))
        for lanes, unroll, polls in blocks:
            if cdiv(loads.along, lanes * unroll) <= lanes * polls:
                return loads.config("relay", 1, lanes, unroll, lanes)
    return spread(problem, loads.config("stream", 1, THREADS, loads.unroll, THREADS), 8)


def softmax_columns(problem: Problem) -> Config:
    along = problem.plan.reduced_count
    if along <= 256 and problem.plan.kept_count * along <= problem.device.cores * 2048:
        # Latency is all that a small input costs, so it goes in many narrow tiles.
        lanes = min(next_power_of_2(cdiv(along, 4)), 16)
        return Loads.of(problem, 1).config("resident", THREADS // lanes, lanes, 1, THREADS)
    resident = _resident_columns(problem)
    if resident and resident.warps * WARP == THREADS and resident.block_reduced <= 8:
        return resident
    clustered = _clustered_columns(problem)
    return (clustered if clustered and clustered.split > 1 else resident or clustered) or _long_columns(
        problem
    )


def _shares_sectors(problem: Problem) -> bool:
    """Whether neighbouring strips of columns write to the same sectors, which makes narrow strips slow."""
    size = problem.call.result_dtype.size
    return any(dim.out * size % SECTOR_BYTES for dim in problem.plan.slow)


def _resident_columns(problem: Problem) -> Config | None:
    """None where a strip of columns would take too many registers."""
    call, along = problem.call, problem.plan.reduced_count
    held = 80 if call.extras.grad is None else 40  # float32 values of each array in a lane
    # Narrower vectors leave a lane more rows, and so fewer states to merge across lanes.
    choices = [(4, 128, 128), (4, 128, 64), (2, 128, 64), (2, 256, 64), *((v, 512, 64) for v in (2, 4, 8))]
    if call.extras.grad is not None:
        choices.insert(1, (4, 256, 128))
    for limit, threads, strip_bytes in choices:
        loads = Loads.aligned(problem, 2 * limit if along < 4 else limit)
        if problem.plan.inner.size >= WARP and (loads.bytes < 4 or (along <= 32 and call.x.dtype.size == 2)):
            loads = Loads.of(problem, limit)  # shifts cost less than addresses
        inner = min(max(strip_bytes // loads.bytes, 4), 16, next_power_of_2(loads.across))
        lanes = next_power_of_2(cdiv(along * loads.vector * call.accumulator.size, 4 * held))
        lanes = max(lanes, next_power_of_2(cdiv(along, 24)))  # each row that a lane holds costs an address
        too_narrow = call.x.dtype.size == 4 and inner * loads.bytes < LINE_BYTES and inner < loads.across
        if lanes * inner <= threads and not (too_narrow and _shares_sectors(problem)):
            return loads.config("resident", threads // lanes * (2 if along == 1 else 1), lanes, 1, threads)
    return None


def _clustered_columns(problem: Problem) -> Config | None:
    """The widest strips whose columns fit, where sectors are shared; otherwise those of a cache line."""
    if not has_clusters(problem):
        return None
    loads, arrays = Loads.aligned(problem, 4), 1 if problem.call.extras.grad is None else 2
    most = {1: 48, 2: 48, 4: 32}[loads.vector] // arrays  # rows in a lane
    if _shares_sectors(problem):
        widths = (16,) if loads.across < WARP else (64, 32, 16) if loads.vector == 4 else (128, 64)
        choices = [(lanes, most) for lanes in widths]
    else:
        few = (
            problem.plan.reduced_count <= 2 * most * THREADS // loads.line
        )  # peers; they cost more than rows
        choices = [(loads.line, most // 2 if few else most), (8, most)]
    for lanes, rows in choices:
        inner = min(lanes, next_power_of_2(loads.across))
        inner = snug(loads.across, inner) if inner > 16 else inner
        if (peers := cdiv(problem.plan.reduced_count, THREADS // inner * rows)) <= MAX_PEERS:
            return replace(loads.config("cluster", inner, THREADS // inner, 1, THREADS), split=peers)
    return None


def _long_columns(problem: Problem) -> Config:
    call, plan, narrow = problem.call, problem.plan, Loads.aligned(problem, 4)
    shares = _shares_sectors(problem)
    relay = None
    if narrow.vector == 4 and not shares and plan.reduced_count <= 16384:
        relay = narrow.config("relay", 8, 16, 16, THREADS)
    elif call.x.dtype.size == 4 and narrow.vector > 1 and plan.reduced_count <= 4096:
        relay = Loads.aligned(problem, 2).config("relay", WARP, 4, 32, THREADS)
    if relay and call.accumulator is FLOAT32 and narrow.across * plan.outer_count >= 256:
        tiling = fit(problem, relay)
        if tiling.steps <= most_parts(tiling, 8):
            return relay
    wide = widened(problem)
    return _split_columns(problem) if wide is problem else replace(_split_columns(wide), variant="split")


def _split_columns(problem: Problem) -> Config:
    loads, shares = Loads.aligned(problem, 4), _shares_sectors(problem)
    inner = (
        inner_lanes(loads, 8 if shares else 2)
        if loads.bytes > 4
        else snug(loads.across, min(THREADS, next_power_of_2(loads.across)))
    )
    config = loads.config("stream", inner, THREADS // inner, 8 if problem.call.extras.grad else 16, THREADS)
    return spread(problem, config, 3.9 if loads.bytes > 4 else 7.8)

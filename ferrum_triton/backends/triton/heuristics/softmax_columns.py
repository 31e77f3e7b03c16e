"""Configs for the ops that fold each column and then write all of it."""

from dataclasses import replace

from ....core.config import Config
from ....core.dtypes import FLOAT32
from ....layout.alignment import LINE_BYTES, SECTOR_BYTES
from ....layout.strides import cdiv, next_power_of_2
from ...interface import Problem
from ..tiling import WARP, can_relay, fit, fits_mailboxes, less_padded, most_peers
from ..widening import choose_as_read
from .loads import THREADS, Loads, in_full_waves, lanes_with_neighbours, most_parts

_FEW_HELD = 8  # elements in a thread, with which programs end faster than they can be started
_MOST_ROWS = 24  # in a lane that holds its columns, since each costs an address


def softmax_columns(problem: Problem) -> Config:
    along = problem.plan.reduced_count
    if along <= 256 and problem.plan.kept_count * along <= problem.device.cores * 2048:
        # Latency is all that a small input costs, so it goes in many narrow tiles.
        lanes = min(next_power_of_2(cdiv(along, 4)), 16)
        return Loads.of(problem, 1).config("resident", THREADS // lanes, lanes, 1, THREADS)
    resident = _resident_columns(problem)
    if resident and resident.warps * WARP == THREADS and resident.block_reduced <= 8:
        if resident.block_reduced >= 4 and problem.call.x.dtype.size == 2 and _shares_sectors(problem):
            return replace(resident, block_kept=2 * resident.block_kept, warps=8)  # 4 to 14% faster
        return resident
    clustered = _clustered_columns(problem)
    if clustered and (clustered.split > 1 or not resident):
        return clustered
    return resident or _long_columns(problem)


def _shares_sectors(problem: Problem) -> bool:
    """Whether neighbouring strips of columns write to the same sectors, which makes narrow strips slow."""
    size = problem.call.result_dtype.size
    return any(dim.out * size % SECTOR_BYTES for dim in problem.plan.slow)


def _resident_columns(problem: Problem) -> Config | None:
    """None where a strip of columns would take too many registers."""
    call, plan, along = problem.call, problem.plan, problem.plan.reduced_count
    work = call.primitive.fused
    held = (96 if work else 80) // call.primitive.streams  # float32 values of each array in a lane
    # Narrower vectors leave a lane more rows, and so fewer states to merge across lanes.
    choices = [(4, 128, 128), (4, 128, 64), (2, 128, 64), (2, 256, 64), *((v, 512, 64) for v in (2, 4, 8))]
    if call.primitive.streams > 1:
        choices.insert(1, (4, 256, 128))
    if work:
        choices.insert(2, (4, 512, 128))
        is_small = work.whole <= 2 and not work.totals.results and 8 < along <= _MOST_ROWS
        if is_small and plan.inner.size >= THREADS:  # a thread to a column has no states to merge
            return Loads.of(problem, 2).config("resident", THREADS, 1, 1, THREADS)
    for limit, threads, strip_bytes in choices:
        limit *= 2 if along < 4 else 1
        loads = Loads.aligned(problem, limit)
        if plan.inner.size >= min(4 * along, WARP) and (loads.bytes < 4 or along <= 32):
            loads = Loads.of(problem, limit)  # shifts cost less than addresses
        inner = min(max(strip_bytes // loads.bytes, 4), 16, next_power_of_2(loads.across))
        lanes = next_power_of_2(cdiv(along * loads.vector * call.accumulator.size, 4 * held))
        lanes = max(lanes, next_power_of_2(cdiv(along, _MOST_ROWS)))
        if plan.inner.size * call.x.dtype.size < SECTOR_BYTES and along > (2 if loads.across == 1 else 4):
            lanes = max(lanes, 2)  # or each store would touch 32 sectors
        too_narrow = call.x.dtype.size == 4 and inner * loads.bytes < LINE_BYTES and inner < loads.across
        if lanes * inner <= threads and not (too_narrow and _shares_sectors(problem)):
            holds_few = lanes == 1 and (along == 1 or (loads.vector * along <= _FEW_HELD and not work))
            return loads.config("resident", threads // lanes * (2 if holds_few else 1), lanes, 1, threads)
    return None


def _clustered_columns(problem: Problem) -> Config | None:
    """The widest strips whose columns fit, where sectors are shared; otherwise those of a cache line."""
    loads, arrays = Loads.aligned(problem, 4), problem.call.primitive.streams
    most = max({1: 48, 2: 48, 4: 32}[loads.vector] // arrays, 2)  # rows in a lane
    if _shares_sectors(problem):
        widths = (16,) if loads.across < WARP else (64, 32, 16) if loads.vector == 4 else (128, 64)
        choices = [(lanes, most) for lanes in widths]
    else:
        # Past four, more peers cost more than fuller ones do.
        is_short = problem.plan.reduced_count <= 2 * most * THREADS // loads.line
        choices = [(loads.line, most // 2 if is_short else most), (8, most)]
        if is_short and arrays > 1 and loads.vector == 4 and not problem.call.primitive.fused:
            choices[0] = 2 * loads.line, most  # 2 to 8% faster where rows lie 512 KiB apart, and else as fast
    for lanes, rows in choices:
        inner = min(lanes, next_power_of_2(loads.across))
        inner = less_padded(loads.across, inner) if inner > 16 else inner
        peers = cdiv(problem.plan.reduced_count, THREADS // inner * rows)
        if peers <= most_peers(problem) and fits_mailboxes(problem.call, inner * loads.vector, peers):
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
    if relay and can_relay(call) and narrow.across * plan.outer_count >= 256:
        tiling = fit(problem, relay)
        if tiling.steps <= most_parts(tiling, 8):
            return relay
    return choose_as_read(problem, _split_columns)


def _split_columns(problem: Problem) -> Config:
    loads = Loads.aligned(problem, 4)
    widest = THREADS if loads.bytes <= 4 or _shares_sectors(problem) else 2 * loads.line
    inner = less_padded(loads.across, min(widest, next_power_of_2(loads.across)))
    inner = lanes_with_neighbours(loads) or inner
    unroll = 8 if problem.call.primitive.streams > 1 or problem.call.accumulator is not FLOAT32 else 16
    config = loads.config("stream", inner, THREADS // inner, unroll, THREADS)
    return in_full_waves(problem, config, 4 if loads.bytes > 4 else 8)

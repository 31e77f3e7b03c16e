"""Configs for problems that no table covers. The thresholds come from sweeps on an H100 and an H200."""

from dataclasses import dataclass, replace

from ...config import Config
from ...dtypes import FLOAT32
from ...layout.strides import cdiv, next_power_of_2, previous_power_of_2
from .. import Problem
from .rowwise import MAX_POLLS
from .tiling import MAX_STEPS, WARP, fit, fit_vectors

_THREADS = 128
_LINE_BYTES = 128  # lanes side by side should cover a cache line
_LANE_BYTES = 64  # in flight per lane; more costs registers and gains nothing

# Monoids that cost one instruction per element. The others also pay for each merge of two states, so they
# want fewer lanes that each do more.
_LIGHT = ("add", "counted_add", "multiply", "max", "min", "light_custom")


@dataclass(frozen=True)
class _Loads:
    """A problem, counted in the vectors that it will be read by."""

    problem: Problem
    vector: int
    ragged: bool
    along: int  # vectors in a slice
    across: int  # vectors along the inner kept dim

    @classmethod
    def of(cls, problem: Problem, limit: int = 16, allow_ragged: bool = True) -> "_Loads":
        vectors = fit_vectors(problem, limit)
        if not (allow_ragged and (vectors.ragged or problem.plan.fast_axis == 'reduced')):
            vectors = fit_vectors(problem, vectors.aligned)
        width = vectors.width
        return cls(problem, width, vectors.ragged, vectors.per_slice, cdiv(problem.plan.inner.size, width))

    @property
    def bytes(self) -> int:
        return self.vector * self.problem.call.x.dtype.size

    @property
    def unroll(self) -> int:
        return min(_LANE_BYTES // self.bytes, 16)

    @property
    def line(self) -> int:
        """The lanes that cover a cache line."""
        return min(_LINE_BYTES // self.bytes, WARP)

    @property
    def reads_vectors(self) -> bool:
        """Whether x lines up with the result."""
        return bool(fit(self.problem, Config(vector=self.vector)).layout("x", self.problem.call.x)[1])

    def config(self, variant: str, kept: int, reduced: int, unroll: int, threads: int) -> Config:
        warps = max(threads // WARP, 1)
        return Config(
            variant=variant,
            block_kept=kept,
            block_reduced=reduced,
            unroll=unroll,
            vector=self.vector,
            warps=warps,
        )


def heuristic(problem: Problem) -> Config:
    columns = problem.plan.fast_axis == "kept"
    if problem.call.op.family == "pointwise":
        return _pointwise(problem)
    if problem.call.op.elementwise:
        return _softmax_columns(problem) if columns else _softmax_rows(problem)
    return _reduce_columns(problem) if columns else _reduce_rows(problem)


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def _spread(problem: Problem, config: Config, programs_per_core: float, least_steps: int = 1) -> Config:
    """Splits slices until the grid has that many programs, as long as each keeps `least_steps`."""
    tiling, cores = fit(problem, config), problem.device.cores
    wanted = round(programs_per_core * cores / tiling.tiles)
    # A device with idle cores is worth filling, however little each program then does.
    split = min(wanted, max(tiling.steps // least_steps, min(tiling.steps, 4 * cores // tiling.tiles)))
    if (split > 1 and tiling.steps > 2) or tiling.steps > MAX_STEPS:
        return replace(config, variant="split", split=max(split, 1))
    return config


def _snug_unroll(per_lane: int, unroll: int) -> int:
    """Halves the unroll when that spares much padding, which costs as many instructions as data does."""
    half = unroll // 2
    return half if half and cdiv(per_lane, unroll) * unroll > 1.15 * cdiv(per_lane, half) * half else unroll


def _reduce_rows(problem: Problem) -> Config:
    loads = _Loads.of(problem)
    light = problem.call.op.monoid in _LIGHT and not loads.ragged
    along, unroll = loads.along, loads.unroll

    if along <= WARP * unroll:
        fewest = 8 if light and loads.vector > 1 else 2
        lanes = max(next_power_of_2(along) // unroll, min(fewest, previous_power_of_2(along)))
        lanes = 1 if along <= 16 and loads.vector == 1 else lanes
    else:
        per_lane = unroll if light else 4 * unroll
        lanes = _clamp(previous_power_of_2(along // per_lane), WARP, 256 if light else _THREADS)
    # With few rows, wider blocks fill the device without a second launch.
    idle = problem.plan.kept_count * lanes < problem.device.cores * 512
    if idle and along > WARP * unroll:
        lanes = _clamp(next_power_of_2(along // 4), lanes, 256 if light else _THREADS)

    per_lane = cdiv(along, lanes)
    threads = max(lanes, _THREADS)
    rows_per_thread = 1 if idle else max(unroll // next_power_of_2(per_lane), 1)
    config = loads.config(
        "stream", threads // lanes * rows_per_thread, lanes, _snug_unroll(per_lane, unroll), threads
    )
    return _spread(problem, config, 1024 // threads) if light else _spread(problem, config, 64, least_steps=4)


def _inner_lanes(loads: _Loads) -> int:
    """A cache line of lanes, or half of one where that divides the columns much better."""
    lanes = min(loads.line, next_power_of_2(loads.across))
    return _snug_unroll(loads.across, lanes) if lanes == loads.line else lanes


def _reduce_columns(problem: Problem) -> Config:
    call, plan = problem.call, problem.plan
    light = call.op.monoid in _LIGHT
    # A lane keeps a state for each element of its vector, and combines them all at each step.
    loads = _Loads.of(problem, 16 if light else 4)
    unroll = 16 if call.op.monoid == "moments" or loads.bytes <= 4 else 8
    inner = _inner_lanes(loads)
    available = next_power_of_2(loads.across) * next_power_of_2(plan.outer_count)

    lanes = _clamp(previous_power_of_2(loads.along // 16), 1, _THREADS // inner)
    lanes = min(max(lanes, _THREADS // available), next_power_of_2(loads.along))
    kept = _THREADS // lanes
    if lanes > 1 and loads.across > inner and not plan.transposes:
        kept = min(kept, max(inner, 64 // lanes))
    threads = kept * lanes
    if loads.along < unroll:
        kept *= min(unroll // next_power_of_2(loads.along), 4)
    config = loads.config("stream", kept, lanes, unroll, threads)

    tiling = fit(problem, config)
    if 4 * problem.device.cores < tiling.tiles <= 8 * problem.device.cores and tiling.steps >= 16:
        config = replace(config, block_reduced=2 * lanes, warps=2 * config.warps)
    # Each part costs a state per column, so use only as many as keep the memory system busy.
    return _spread(problem, config, 32 if loads.bytes <= 4 else 3 if light else 7.5, least_steps=4)


def _pointwise(problem: Problem) -> Config:
    """The tile of a split softmax. Nothing is folded, so every tile gets a program."""
    loads = _Loads.of(problem)
    if problem.plan.fast_axis == "kept":
        # A lane holds values for each of its columns, and spreads their cost over twice the rows.
        lanes = min(_THREADS // _inner_lanes(loads), previous_power_of_2(cdiv(loads.along, 4 * loads.unroll)))
        return loads.config("stream", _THREADS // lanes, lanes, min(2 * loads.unroll, 16), _THREADS)
    if loads.ragged and problem.plan.fast.size < 4 * loads.vector:
        loads = _Loads.of(problem, allow_ragged=False)
    # Four tiles or more to a row keep the padding small.
    fewest = min(loads.line, previous_power_of_2(loads.along))
    lanes = _clamp(previous_power_of_2(cdiv(loads.along, 4 * loads.unroll)), fewest, _THREADS)
    rows_per_thread = max(loads.unroll // next_power_of_2(cdiv(loads.along, lanes)), 1)
    return loads.config("stream", _THREADS // lanes * rows_per_thread, lanes, loads.unroll, _THREADS)


def _softmax_rows(problem: Problem) -> Config:
    loads, width = _Loads.of(problem), problem.plan.fast.size
    if loads.ragged and width < 30:  # wide vectors would be mostly padding and ends
        loads = _Loads.of(problem, 4, allow_ragged=width > 16)
    return _resident_rows(loads) or _long_rows(loads)


def _resident_rows(loads: _Loads) -> Config | None:
    """None where a row would take too many registers."""
    call, along = loads.problem.call, loads.along
    rows, cores = loads.problem.plan.kept_count, loads.problem.device.cores
    gradient = call.extras.grad is not None  # which holds two arrays
    per_lane = 4 if gradient else 6 if loads.vector > 1 else 8 if along > 32 else 4
    fewest = min(4 if loads.ragged else 8, previous_power_of_2(along))
    lanes = max(next_power_of_2(cdiv(along, per_lane)), fewest)
    if loads.ragged and 6 <= along <= 8:
        lanes = 8  # a vector each, and the ends in half as many stores

    if lanes > (256 if gradient and loads.vector == 8 else 512):
        # float32 rows leave L2 sooner than half ones, so they are worth a multiprocessor's registers.
        if gradient or call.x.dtype.size != 4 or rows < cores or along > 8192:
            return None
        lanes = next_power_of_2(cdiv(along, 8))
        return loads.config("resident", 1, lanes, 1, lanes)

    threads, rows_per_thread = lanes if lanes > WARP else _THREADS, 1
    if rows * lanes >= cores * 2048 and not loads.ragged:  # plenty of short rows: keep more loads in flight
        held = next_power_of_2(cdiv(along, lanes) * loads.vector)
        rows_per_thread = max(min(16, 8 * loads.vector) // held, 1)
    return loads.config("resident", threads // lanes * rows_per_thread, lanes, 1, threads)


def _long_rows(loads: _Loads) -> Config:
    problem = loads.problem
    call, rows, cores = problem.call, problem.plan.kept_count, problem.device.cores
    # What L2 holds between the passes. The first pass of log_softmax's gradient reads one array.
    arrays = 2 if call.op.finish == "softmax_backward" else 1
    row_bytes = problem.plan.reduced_count * call.x.dtype.size * arrays
    if row_bytes <= 64 * 1024 and rows >= cores:
        # Large programs keep few rows in flight, so that L2 serves the second pass.
        if call.op.finish == "log_softmax" and not loads.ragged:
            return loads.config("stream", 1, 512, loads.unroll, 512)
        lanes = 1024 if call.op.finish == "softmax" and not loads.ragged else 512
        return loads.config("stream", 1, lanes, loads.unroll // 2, lanes)
    if rows * row_bytes > cores * 64 * 1024 and call.accumulator is FLOAT32:
        # Rows that are read by single elements take many registers, so their programs are kept small.
        fewest = (128 if call.x.dtype.size > 2 else 64) // (1 if loads.reads_vectors else 2)
        for lanes, polls in ((fewest, 2), (2 * fewest, 2), (256, MAX_POLLS)):
            if cdiv(loads.along, lanes * loads.unroll) <= lanes * polls:
                return loads.config("relay", 1, lanes, loads.unroll, lanes)
    return _spread(problem, loads.config("stream", 1, _THREADS, loads.unroll, _THREADS), 8)


def _softmax_columns(problem: Problem) -> Config:
    loads = _Loads.of(problem)
    along = loads.along
    if along <= 256 and problem.plan.kept_count * along <= problem.device.cores * 2048:
        # Latency is all that a small input costs, so it goes in many narrow tiles.
        lanes = min(next_power_of_2(cdiv(along, 4)), 16)
        return _Loads.of(problem, 1).config("resident", _THREADS // lanes, lanes, 1, _THREADS)
    held = 80 if problem.call.extras.grad is None else 40  # float32 values of each array in a lane
    # Narrower vectors leave a lane more rows, and so fewer states to merge across lanes.
    for limit, threads in ((4, 128), (2, 128), (2, 256), (2, 512), (4, 512), (8, 512)):
        narrow = _Loads.of(problem, limit)
        inner = min(max(64 // narrow.bytes, 4), 16, next_power_of_2(narrow.across))
        lanes = next_power_of_2(cdiv(along * narrow.vector * problem.call.accumulator.size, 4 * held))
        lanes = max(lanes, next_power_of_2(cdiv(along, 24)))  # each row that a lane holds costs an address
        if lanes * inner <= threads:
            return narrow.config("resident", threads // lanes, lanes, 1, threads)
    inner = min(loads.line, next_power_of_2(loads.across))
    return _spread(problem, loads.config("stream", inner, 512 // inner, loads.unroll, 512), 2)

"""Configs for problems that no table covers. The thresholds come from sweeps on an H100 and an H200."""

from dataclasses import dataclass, replace

from ...config import Config
from ...dtypes import FLOAT32
from ...layout.strides import cdiv, next_power_of_2, previous_power_of_2
from .. import Problem
from .tiling import MAX_STEPS, WARP, can_pack, fit, fit_vectors, is_light

_THREADS = 128
_LINE_BYTES = 128  # lanes side by side should cover a cache line
_LANE_BYTES = 64  # in flight per lane; more costs registers and gains nothing

_SECTOR_BYTES = 32
_SMALL_STATES = ("logsumexp", "argmax", "argmin")
_FEWEST_PACKED = (
    16384  # elements per multiprocessor. Each width compiles a kernel, which a small input would not repay
)


@dataclass(frozen=True)
class _Loads:
    """A problem, counted in the vectors that it will be read by."""

    problem: Problem
    vector: int
    ragged: bool
    uneven: bool  # the vectors are wider than the alignment, so they are ragged or shifted
    along: int  # vectors in a slice
    across: int  # vectors along the inner kept dim

    @classmethod
    def of(cls, problem: Problem, limit: int = 16) -> "_Loads":
        vectors = fit_vectors(problem, limit)
        across = cdiv(problem.plan.inner.size, vectors.width)
        uneven = vectors.width > vectors.aligned
        return cls(problem, vectors.width, vectors.ragged, uneven, vectors.per_slice, across)

    @classmethod
    def aligned(cls, problem: Problem, limit: int = 16) -> "_Loads":
        return cls.of(problem, fit_vectors(problem, limit).aligned)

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
        return _softmax_columns(problem) if columns else _packed(problem) or _softmax_rows(problem)
    return _reduce_columns(problem) if columns else _packed(problem) or _reduce_rows(problem)


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def _spread(problem: Problem, config: Config, programs_per_core: float, least_steps: int = 1) -> Config:
    """Splits slices until the grid has that many programs, as long as each keeps `least_steps`."""
    tiling, cores = fit(problem, config), problem.device.cores
    wanted = round(programs_per_core * cores / tiling.tiles)
    if (
        tiling.steps > wanted * MAX_STEPS
    ):  # accuracy asks for a second wave, and many end more evenly than two
        wanted *= 3
    # A device with idle cores is worth filling, however little each program then does.
    split = min(wanted, max(tiling.steps // least_steps, min(tiling.steps, 4 * cores // tiling.tiles)))
    if (split > 1 and tiling.steps > 2) or tiling.steps > MAX_STEPS:
        return replace(config, variant="split", split=max(split, 1))
    return config


def _snug_unroll(per_lane: int, unroll: int) -> int:
    """Halves the unroll when that spares much padding, which costs as many instructions as data does."""
    half = unroll // 2
    return half if half and cdiv(per_lane, unroll) * unroll > 1.15 * cdiv(per_lane, half) * half else unroll


def _packed(problem: Problem) -> Config | None:
    """None where the other variants are as fast."""
    call, plan = problem.call, problem.plan
    width, padded = plan.reduced_count, next_power_of_2(plan.reduced_count)
    if not can_pack(problem) or plan.kept_count * width < _FEWEST_PACKED * problem.device.cores:
        return None
    if padded * call.accumulator.size * (1 if call.extras.grad is None else 2) > 256:  # bytes in a thread
        return None
    uneven = _Loads.of(problem).uneven
    if call.op.elementwise:
        gains = uneven
    elif is_light(call):
        gains = uneven and width < 32
    else:  # rows of 32 or 64 would fall in one bank of shared memory
        gains = width % 32 > 0 and (uneven or width > 8)
    return Config(variant="packed", block_kept=64 * max(32 // padded, 1), warps=2) if gains else None


def _reduce_rows(problem: Problem) -> Config:
    loads, cores, light = _Loads.of(problem), problem.device.cores, is_light(problem.call)
    along, unroll = loads.along, loads.unroll
    plain = light and not loads.ragged
    widest = 256 if plain else _THREADS

    if along <= 16 and loads.vector == 1:
        lanes = 1
    elif along <= (WARP if light else 4) * unroll:
        fewest = 8 if plain and loads.vector > 1 and not loads.uneven else 2
        lanes = max(next_power_of_2(along) // unroll, min(fewest, previous_power_of_2(along)))
    elif light:
        lanes = _clamp(previous_power_of_2(along // (unroll if plain else 2 * unroll)), WARP, widest)
    else:  # each lane costs a merge, so it should have several steps to show for it
        fewest = 4 if problem.call.x.dtype.size <= 2 else 8
        lanes = _clamp(previous_power_of_2(along // (4 * unroll)), fewest, widest)
    # With few rows, wider blocks fill the device without a second launch.
    idle = problem.plan.kept_count * lanes < cores * 512
    if idle and along > 4 * unroll:
        lanes = _clamp(next_power_of_2(along // 4), lanes, widest)

    per_lane = cdiv(along, lanes)
    threads = max(lanes, _THREADS)
    rows_per_thread = 1 if idle else max(unroll // next_power_of_2(per_lane), 1)
    config = loads.config(
        "stream", threads // lanes * rows_per_thread, lanes, _snug_unroll(per_lane, unroll), threads
    )
    if plain:
        return _spread(problem, config, 1024 // threads)
    if (
        not light and problem.plan.kept_count <= 2 * cores
    ):  # short parts would be so many that merging them showed
        return _spread(problem, config, 7.5, least_steps=4)
    return _spread(
        problem, config, 128, least_steps=4 if light or problem.call.op.monoid in _SMALL_STATES else 8
    )


def _inner_lanes(loads: _Loads, lines: int = 1) -> int:
    """Lanes for so many cache lines, or half as many where that divides the columns much better."""
    lanes = min(lines * loads.line, next_power_of_2(loads.across))
    return _snug_unroll(loads.across, lanes) if lanes >= loads.line else lanes


def _column_loads(problem: Problem) -> _Loads:
    """A lane keeps a state for each element of its vector, and combines them all at each step."""
    aligned = _Loads.aligned(problem, 16 if is_light(problem.call) else 4)
    shifted = _Loads.of(problem, 8 // problem.call.x.dtype.size or 1)
    return shifted if aligned.bytes < 4 and shifted.across >= 2 else aligned


def _reduce_columns(problem: Problem) -> Config:
    call, plan, cores = problem.call, problem.plan, problem.device.cores
    loads, light = _column_loads(problem), is_light(call)
    unroll = 16 if call.op.monoid in ("moments", "logsumexp") or loads.bytes <= 4 else 8
    # A strip that starts anywhere shares its first and last line with its neighbours, so it should be wide.
    inner = _inner_lanes(loads, 4 if loads.uneven else 1 if light else 2)
    available = next_power_of_2(loads.across) * next_power_of_2(plan.outer_count)

    most = max(_THREADS // inner, 1)
    lanes = _clamp(previous_power_of_2(loads.along // 16), 1, most)
    if not light or loads.along <= 256:  # no more lanes than fill the device, since each costs a merge
        lanes = min(lanes, next_power_of_2(cdiv(1024 * cores, loads.across * plan.outer_count)))
    lanes = min(max(lanes, _THREADS // available), next_power_of_2(loads.along))
    kept = _THREADS // lanes
    if loads.across > inner and not plan.transposes:
        kept = min(kept, max(inner, 64 // lanes)) if lanes > 1 else _snug_unroll(loads.across, kept)
    threads = kept * lanes
    if loads.along < unroll and light:
        kept *= min(unroll // next_power_of_2(loads.along), 4)
    config = loads.config("stream", kept, lanes, _snug_unroll(cdiv(loads.along, lanes), unroll), threads)

    tiling = fit(problem, config)
    if 4 * cores < tiling.tiles <= 8 * cores and tiling.steps >= 16 and lanes > 1 and light:
        wider = loads.across % (2 * kept) == 0 and 2 * tiling.steps <= MAX_STEPS
        blocks = (
            {"block_kept": 2 * kept, "block_reduced": lanes // 2}
            if wider
            else {"block_reduced": 2 * lanes, "warps": 2 * config.warps}
        )
        config = replace(config, **blocks)
    # Each part costs a state per column, so use only as many as keep the memory system busy.
    return _spread(
        problem, config, 32 if loads.bytes <= 4 else 3 if light and not loads.uneven else 3.9, least_steps=4
    )


def _pointwise(problem: Problem) -> Config:
    """The tile of a split softmax. Nothing is folded, so every tile gets a program."""
    loads = _Loads.of(problem)
    if problem.plan.fast_axis == "kept":
        loads = _Loads.aligned(problem)
        # A lane holds values for each of its columns, and spreads their cost over twice the rows.
        lanes = min(
            _THREADS // _inner_lanes(loads, 2), previous_power_of_2(cdiv(loads.along, 4 * loads.unroll))
        )
        return loads.config("stream", _THREADS // lanes, lanes, min(2 * loads.unroll, 16), _THREADS)
    if loads.uneven and not loads.ragged:
        loads = _Loads.aligned(problem)
    # Four tiles or more to a row keep the padding small.
    fewest = min(loads.line, previous_power_of_2(loads.along))
    lanes = _clamp(previous_power_of_2(cdiv(loads.along, 4 * loads.unroll)), fewest, _THREADS)
    rows_per_thread = max(loads.unroll // next_power_of_2(cdiv(loads.along, lanes)), 1)
    return loads.config("stream", _THREADS // lanes * rows_per_thread, lanes, loads.unroll, _THREADS)


def _softmax_rows(problem: Problem) -> Config:
    loads = _Loads.of(problem)
    return _resident_rows(loads) or _long_rows(loads)


def _resident_rows(loads: _Loads) -> Config | None:
    """None where a row would take too many registers."""
    call, along = loads.problem.call, loads.along
    rows, cores = loads.problem.plan.kept_count, loads.problem.device.cores
    gradient = call.extras.grad is not None  # which holds two arrays
    per_lane = 4 if gradient else 6 if loads.vector > 1 else 8 if along > 32 else 4
    fewest = min(
        4 if loads.ragged else 8, next_power_of_2(along) if loads.uneven else previous_power_of_2(along)
    )
    lanes = max(next_power_of_2(cdiv(along, per_lane)), fewest)
    if loads.ragged and 6 <= along <= 8:
        lanes = 8  # a vector each, and the ends in half as many stores

    # Two programs must fit a multiprocessor, or nothing is in flight while one computes.
    crowded = gradient or (loads.ragged and cdiv(along, lanes) > 4)
    if lanes > (256 if crowded and loads.vector == 8 else 512):
        # float32 rows leave L2 sooner than half ones, so they are worth a multiprocessor's registers.
        if gradient or call.x.dtype.size != 4 or rows < cores or along > 8192:
            return None
        lanes = next_power_of_2(cdiv(along, 8))
        return loads.config("resident", 1, lanes, 1, lanes)

    threads, rows_per_thread = lanes if lanes > WARP else _THREADS, 1
    if rows * lanes >= cores * 2048 and not loads.ragged:  # plenty of short rows: keep more loads in flight
        held = next_power_of_2(cdiv(along, lanes) * loads.vector)
        rows_per_thread = max(min(32 if loads.uneven else 16, 8 * loads.vector) // held, 1)
    return loads.config("resident", threads // lanes * rows_per_thread, lanes, 1, threads)


def _long_rows(loads: _Loads) -> Config:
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
        blocks = [
            (fewest, loads.unroll, 2),
            (2 * fewest, loads.unroll, 2),
            (256, loads.unroll, 3),
        ]  # longer leaves L2
        if halves and loads.ragged and call.extras.grad is not None:
            blocks.insert(0, (64, 2 * loads.unroll, 2))
        for lanes, unroll, polls in blocks:
            if cdiv(loads.along, lanes * unroll) <= lanes * polls:
                return loads.config("relay", 1, lanes, unroll, lanes)
    return _spread(problem, loads.config("stream", 1, _THREADS, loads.unroll, _THREADS), 8)


def _softmax_columns(problem: Problem) -> Config:
    along = problem.plan.reduced_count
    if along <= 256 and problem.plan.kept_count * along <= problem.device.cores * 2048:
        # Latency is all that a small input costs, so it goes in many narrow tiles.
        lanes = min(next_power_of_2(cdiv(along, 4)), 16)
        return _Loads.of(problem, 1).config("resident", _THREADS // lanes, lanes, 1, _THREADS)
    return _resident_columns(problem) or _long_columns(problem)


def _resident_columns(problem: Problem) -> Config | None:
    """None where a strip of columns would take too many registers."""
    call, along = problem.call, problem.plan.reduced_count
    held = 80 if call.extras.grad is None else 40  # float32 values of each array in a lane
    # Narrower vectors leave a lane more rows, and so fewer states to merge across lanes.
    shapes = [
        (4, 128, 128),
        (4, 128, 64),
        (2, 128, 64),
        (2, 256, 64),
        (2, 512, 64),
        (4, 512, 64),
        (8, 512, 64),
    ]
    if call.extras.grad is not None:
        shapes.insert(1, (4, 256, 128))
    for limit, threads, strip_bytes in shapes:
        loads = _Loads.aligned(problem, 2 * limit if along < 4 else limit)
        if loads.bytes < 4:
            loads = _Loads.of(problem, limit)
        inner = min(max(strip_bytes // loads.bytes, 4), 16, next_power_of_2(loads.across))
        lanes = next_power_of_2(cdiv(along * loads.vector * call.accumulator.size, 4 * held))
        lanes = max(lanes, next_power_of_2(cdiv(along, 24)))  # each row that a lane holds costs an address
        too_narrow = call.x.dtype.size == 4 and inner * loads.bytes < _LINE_BYTES and inner < loads.across
        if lanes * inner <= threads and not (too_narrow and _shares_sectors(problem)):
            return loads.config("resident", threads // lanes * (2 if along == 1 else 1), lanes, 1, threads)
    return None


def _shares_sectors(problem: Problem) -> bool:
    """Whether neighbouring strips of columns write to the same sectors, which makes narrow strips slow."""
    size = problem.call.result_dtype.size
    return any(dim.out * size % _SECTOR_BYTES for dim in problem.plan.slow)


def _long_columns(problem: Problem) -> Config:
    call, plan, narrow = problem.call, problem.plan, _Loads.aligned(problem, 4)
    shares = _shares_sectors(problem)
    if call.accumulator is FLOAT32 and narrow.across * plan.outer_count >= 256:
        if narrow.vector == 4 and not shares and plan.reduced_count <= 16384:
            return narrow.config("relay", 8, 16, 16, _THREADS)
        if call.x.dtype.size == 4 and narrow.vector > 1 and plan.reduced_count <= 4096:
            return _Loads.aligned(problem, 2).config("relay", WARP, 4, 32, _THREADS)
    loads = _Loads.aligned(problem)
    inner = min(
        _THREADS if shares and loads.across > 256 else max(loads.line, 16), next_power_of_2(loads.across)
    )
    config = loads.config("stream", inner, 256 // inner, loads.unroll, 256)
    return _spread(problem, config, 4 if loads.bytes > 4 else 8)

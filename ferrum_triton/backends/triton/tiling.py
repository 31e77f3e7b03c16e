"""Fits a config's blocks to a plan, and lays the operands out for the kernels."""

import operator
from dataclasses import dataclass, replace
from typing import Any

from ...core.call import ArrayInfo, Call
from ...core.config import Config
from ...core.dtypes import FLOAT32
from ...core.errors import ConfigError
from ...core.plan import SHORT_SLICE
from ...core.sizes import pinned
from ...kernels.cluster import mailbox_bytes
from ...kernels.packed import Packing
from ...kernels.tiles import LINED_UP, REPEATED, SHIFTED, Shape, Strides, Tile
from ...layout.strides import cdiv, common_power_of_2, next_power_of_2, offset_range
from ...trace.fused.joining import joined
from ...trace.fused.passes import Pass as FusedPass
from ..interface import Problem
from .general import capacity
from .vectors import Pass, fit_vectors, past_aligned, widest_vector

WARP = 32
MAX_WARPS = 32
ALL_REGISTERS = 255  # of a thread

FIRST_WITH_CLUSTERS = 90  # a compute capability
MAX_PEERS = 16
MAILBOX_BYTES = 40 * 1024  # static shared memory has 48 KiB

# A cluster runs within one of 8 groups of multiprocessors, so some group must be as large as it is.
_GROUPS = 8
_FEWER_PEERS = 8
_MOST_CORES_WITHOUT_CLUSTERS = _GROUPS * (_FEWER_PEERS - 1)

# A lane adds one term per step, so this bounds the rounding error of a sum, whatever its length.
MAX_STEPS = 64

_TRANSPOSED_OUTER = 16
TRANSPOSED_LANES = 512  # of a large tile: 32 along x by 16 along the result. 128 took 20% longer

_WIDEST_PACKED = 64

_HALVING = 1.15  # what a block of half the size costs, for each element

_WORD_BYTES = 4  # what a shifted operand is loaded by

# Past this a tile spills, and takes minutes to compile.
MAX_ELEMENTS_PER_THREAD = 256


@dataclass(frozen=True)
class Tiling:
    problem: Problem
    tile: Tile
    warps: int
    shape: Shape
    anchor: str = "x"  # as in `Pass`
    packing: Packing | None = None

    @property
    def tiles(self) -> int:
        """How many tiles cover the kept dims."""
        plan, tile = self.problem.plan, self.tile
        return cdiv(plan.outer_count, tile.outer) * cdiv(plan.inner.size, tile.inner * tile.kept_vector)

    @property
    def steps(self) -> int:
        """How many tiles cover a slice."""
        return cdiv(self.shape.slice_vectors, self.tile.step)

    @property
    def held(self) -> int:
        """The elements of a tile in each thread."""
        tile = self.tile
        return tile.unroll * tile.outer * tile.reduced * tile.inner * tile.vector // (WARP * self.warps)

    @property
    def streaming_registers(self) -> int | None:
        """A thread's limit. Columns need room for a step's loads, and if possible for four programs."""
        call = self.problem.call
        held = self.held * call.primitive.streams
        plain = call.accumulator.size == 4 and not (
            call.has("mask") or call.has("softcap") or call.primitive.definition
        )
        if self.tile.columns:
            return 128 if plain and held <= 64 else ALL_REGISTERS
        # Six programs must fit. Triton 3.9 gives these variances 105 registers, and they take 20% longer.
        ends_unevenly = self.tile.ragged and _span_if_uneven("x", call.x, self.tile.vector)
        return 80 if plain and held <= 32 and ends_unevenly and call.primitive.monoid == "moments" else None

    def cut(self, split: int) -> tuple[int, int]:
        """About `split` parts of a slice, or more if accuracy needs them, and the steps in each."""
        steps = min(cdiv(self.steps, split), MAX_STEPS)
        return cdiv(self.steps, steps), steps

    def check_steps(self, config: Config) -> None:
        if self.steps > MAX_STEPS:
            raise ConfigError(
                f"variant 'stream' takes at most {MAX_STEPS} steps along a slice, to keep sums accurate, and "
                f"this one needs {self.steps} with {config}; use larger blocks or variant 'split'"
            )

    def layout(self, name: str, array: ArrayInfo | None, per_slice: bool = False) -> tuple[Any, ...]:
        """An `Operand`'s fields after its pointer. A new array has no info."""
        plan, vector = self.problem.plan, self.tile.vector
        if self.packing and not per_slice:
            flat = self.packing.flat
            return _contiguous(
                Strides((0,), 0, (1,)), name, array, past_aligned(array) % flat.vector == 0, flat
            )
        strides = Strides(
            tuple(dim.stride(name) for dim in plan.outer),
            plan.inner.stride(name),
            () if per_slice else tuple(dim.stride(name) for dim in plan.reduced),
        )
        width, dims = (self.tile.kept_vector, plan.outer) if per_slice else (vector, plan.slow)
        if width > 1 and plan.fast.stride(name) == 0:
            return strides, (0,) * REPEATED.value
        if width == 1 or plan.fast.stride(name) != 1:
            return strides, ()
        starts = [past_aligned(array), *(dim.stride(name) for dim in dims)]
        if self.tile.ragged or self.tile.trimmed:
            anchor, lead = self.anchor, past_aligned(self.problem.call.arrays.get(self.anchor))
            starts = list(map(operator.sub, starts, [lead, *(dim.stride(anchor) for dim in dims)]))
        lines_up = common_power_of_2(width, *starts, plan.inner.size if self.tile.columns else 0) == width
        # Where rows overlap, any of them may hold an end of the array. Only shifted loads allow for that.
        overlap = any(dim.size > 1 and dim.stride(name) < width for dim in dims)
        if overlap and self.tile.cuts_vectors and _span_if_uneven(name, array, width):
            lines_up = False
        return _contiguous(strides, name, array, lines_up, self.tile)

    @property
    def x_lines_up(self) -> bool:
        return len(self.layout("x", self.problem.call.x)[1]) == int(LINED_UP)


def _contiguous(
    strides: Strides, name: str, array: ArrayInfo | None, lines_up: bool, tile: Tile
) -> tuple[Any, ...]:
    if lines_up:
        lies, unit = LINED_UP, tile.vector if tile.cuts_vectors else 1
    else:
        lies, unit = SHIFTED, cdiv(_WORD_BYTES, array.dtype.size) if array else 1
    return strides, (past_aligned(array),) * lies.value, _span_if_uneven(name, array, unit)


def _span_if_uneven(name: str, array: ArrayInfo | None, unit: int) -> tuple[int, ...]:
    """An `Operand`'s `span`, if aligned loads of `unit` elements could leave the array. Stores are masked."""
    if array is None or name == "out":
        return ()
    span = offset_range(array.shape, array.strides)[1] + 1
    return (span,) if past_aligned(array) % unit or span % unit else ()


def fit(problem: Problem, config: Config, walk: Pass | None = None) -> Tiling:
    plan, walk = problem.plan, walk or Pass.of(problem.call)
    if config.warps > MAX_WARPS or config.warps & (config.warps - 1):
        raise ConfigError(
            f"warps must be a power of two up to {MAX_WARPS} on NVIDIA GPUs; got {config.warps}"
        )
    if config.variant == "packed":
        return _fit_packed(problem, config, walk.anchor)
    cover = fit_vectors(problem, config.vector, walk)
    vector, group, vectors = cover.width, cover.group, cdiv(cover.per_slice, cover.group)
    is_general = not walk.ordered and vectors <= capacity(config)
    if is_general:
        vectors = capacity(config)
    reduced = min(config.block_reduced, next_power_of_2(vectors))
    per_lane, peers, in_bounds = cdiv(vectors, reduced), 1, 0
    if config.variant == "cluster":
        peers = cdiv(per_lane, cdiv(per_lane, config.split))
        peers = pinned(peers)
        per_lane = cdiv(per_lane, peers)
    if config.variant in ("resident", "cluster"):
        in_bounds, per_lane = resident_vectors(per_lane)
        unroll = per_lane & -per_lane  # the odd factor left is the number of slabs
    else:
        per_lane = unroll = min(config.unroll, next_power_of_2(per_lane))
    inner = _inner_lanes(problem, config.block_kept, vector)

    # Spare threads would repeat the loads of others, and could see other values when they poll.
    lanes = config.block_kept * reduced
    warps = min(config.warps, cdiv(lanes, WARP))
    _check_held(cdiv(lanes, warps * WARP) * per_lane * vector * group, config)
    tile = Tile(
        unroll=unroll * group,
        outer=config.block_kept // inner,
        reduced=reduced,
        inner=inner,
        vector=vector,
        columns=plan.fast_axis == "kept",
        ragged=cover.ragged,
        index_bits=plan.index_bits,
        trimmed=cover.trimmed,
        overhangs=cover.overhangs,
        ordered=walk.ordered,
        group=group,
        peers=peers,
        in_bounds=0 if is_general else in_bounds * group,
    )
    tile = replace(tile, peels=_is_worth_peeling(problem, tile, config.variant))
    shape = Shape(
        outer=tuple(dim.size for dim in plan.outer),
        outer_count=plan.outer_count,
        inner=plan.inner.size,
        reduced=tuple(dim.size for dim in plan.reduced),
        run_vectors=cover.per_run,
        slice_vectors=cover.per_slice,
    )
    return Tiling(problem, tile, warps, shape, walk.anchor)


def is_transposed(problem: Problem) -> bool:
    """Whether tiles are shaped for the results too. A reduction of long slices has too few to matter."""
    return problem.plan.transposes and (
        problem.call.primitive.elementwise or problem.plan.reduced_count < SHORT_SLICE
    )


def _inner_lanes(problem: Problem, kept: int, vector: int) -> int:
    """Those of the `kept` lanes that lie side by side along the inner dim."""
    plan = problem.plan
    across = cdiv(plan.inner.size, vector)
    inner = min(kept, next_power_of_2(across))
    fewest = WARP
    if is_transposed(problem):  # a tile must be long on both sides, or its reads or its writes scatter
        writes_much = plan.reduced_count <= 2 and not problem.call.primitive.elementwise
        # Longer runs of results made four such shapes 6 to 30% faster, and one 5% slower.
        outer = _TRANSPOSED_OUTER * (4 if kept >= TRANSPOSED_LANES and writes_much else 1)
        inner = min(inner, max(kept // min(outer, next_power_of_2(plan.outer_count)), 1))
        fewest = 8
    while plan.outer_count >= kept and inner > fewest and less_padded(across, inner, 2) < inner:
        inner //= 2  # lanes that would be padding take other rows instead
    return inner


def streamed(call: Call) -> FusedPass:
    """A fused pass as it runs where slices are not held. Joining it would change a batch-invariant row."""
    work = call.primitive.fused
    assert work is not None
    return (None if call.invariant else joined(work)) or work


def is_light(call: Call) -> bool:
    """Whether the monoid costs one instruction per element. The others also pay to merge two states."""
    if call.primitive.fused and streamed(call) is not call.primitive.fused:
        return False
    return call.primitive.monoid in ("add", "counted_add", "multiply", "max", "min", "light_custom")


def _is_worth_peeling(problem: Problem, tile: Tile, variant: str) -> bool:
    """Peeling doubles a loop's code, so it is for kernels that are short of instructions."""
    call = problem.call
    if tile.cuts_vectors and len(problem.plan.reduced) > 1:  # every step may hold the end of a run
        return False
    if call.primitive.elementwise:
        return variant == "relay" and tile.cuts_vectors and call.x.dtype.size == 2
    return tile.cuts_vectors or not is_light(call) or call.x.dtype.size == 1


def allowed_workspace(problem: Problem) -> float:
    """In bytes: 2% of the input, or 4 MiB if that is more."""
    return max(
        0.02 * problem.plan.kept_count * problem.plan.reduced_count * problem.call.x.dtype.size, 4 * 2**20
    )


def most_peers(problem: Problem) -> int:
    """The largest cluster to choose unasked, or 0. Only the GPUs of data centres get any."""
    device, work = problem.device, problem.call.primitive.fused
    if device.capability // 10 not in (9, 10) or problem.call.accumulator is not FLOAT32:
        return 0
    if device.cores <= _MOST_CORES_WITHOUT_CLUSTERS or (work and work.sums_slices):
        return 0
    return MAX_PEERS if device.cores > _GROUPS * (MAX_PEERS - 1) else _FEWER_PEERS


def fits_mailboxes(call: Call, slices: int, peers: int) -> bool:
    """A softmax shares one word for each slice, and a fused pass one for each field of each stage."""
    work = call.primitive.fused
    stages, words = (len(work.stages), work.most_fields) if work else (1, 1)
    return bool(stages * mailbox_bytes(slices * words, peers) <= MAILBOX_BYTES)


def without_clusters(problem: Problem) -> Problem:
    """The problem on a part of its device, as in a green context, that is too small to be given a cluster."""
    cores = min(problem.device.cores, _MOST_CORES_WITHOUT_CLUSTERS)
    return replace(problem, device=replace(problem.device, cores=cores))


def can_relay(call: Call) -> bool:
    """Its programs exchange a state as one word."""
    return call.accumulator is FLOAT32 and not call.primitive.fused


def can_pack(problem: Problem) -> bool:
    """Whether the rows are short, and lie back to back in every array that has an element for each of x's."""
    call, plan = problem.call, problem.plan
    names = [
        each.name for each in call.primitive.operands if each.role == "element" and each.name in call.arrays
    ]
    names += ["out"] * call.primitive.elementwise
    return (
        plan.fast_axis == "reduced"
        and len(plan.outer) == len(plan.reduced) == 1
        and plan.fast.size <= _WIDEST_PACKED
        and all(plan.fast.stride(name) == 1 for name in names)
        and (plan.outer_count == 1 or all(plan.outer[0].stride(name) == plan.fast.size for name in names))
        and not (
            call.primitive.elementwise and ("scale" in call.arrays or past_aligned(call.arrays.get("out")))
        )
        and call.primitive.family != "pointwise"
        and not call.primitive.fused
    )


def _fit_packed(problem: Problem, config: Config, anchor: str) -> Tiling:
    call, plan = problem.call, problem.plan
    if not can_pack(problem):
        raise ConfigError(
            f"variant 'packed' takes rows of up to {_WIDEST_PACKED} elements that lie back to back in every "
            f"array, with an aligned result and no scale per row; got {plan}"
        )
    width, outer, vector = plan.fast.size, max(config.block_kept, WARP), widest_vector(call)
    padded, warps = next_power_of_2(width), min(config.warps, outer // WARP)
    _check_held(padded * outer // (warps * WARP), config)
    rows = Tile(padded, outer, 1, 1, 1, False, False, plan.index_bits)
    flat = Tile(1, 1, padded * outer // vector, 1, vector, False, False, plan.index_bits, overhangs=True)
    shape = Shape((plan.outer_count,), plan.outer_count, 1, (width,), width, width)
    return Tiling(problem, rows, warps, shape, anchor, Packing(width, rows, flat))


def _check_held(held: int, config: Config) -> None:
    if held > MAX_ELEMENTS_PER_THREAD:
        raise ConfigError(
            f"a thread would hold {held} elements with {config}, and the limit is {MAX_ELEMENTS_PER_THREAD}; "
            "use more warps, smaller blocks or another variant"
        )


def less_padded(count: int, block: int, halvings: int = 1) -> int:
    """Halves the block when that spares much padding, which costs as many instructions as data does."""
    costs = [cdiv(count, block >> n) * (block >> n) * _HALVING**n for n in range(halvings + 1) if block >> n]
    return block >> min(range(len(costs)), key=costs.__getitem__)


def resident_vectors(needed: int) -> tuple[int, int]:
    """The numbers of three significant bits on either side: few kernels to compile, and little padding."""
    grain = 1 << max((needed - 1).bit_length() - 3, 0)
    fewer = (needed - 1) // grain * grain
    return fewer, fewer + grain

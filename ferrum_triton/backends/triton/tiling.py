"""Fits a config's blocks to a plan, and lays the operands out for the kernels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...call import ArrayInfo, Call
from ...config import Config
from ...errors import ConfigError
from ...kernels.tiles import Shape, Strides, Tile
from ...layout.alignment import VECTOR_BYTES, max_alignment
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem

WARP = 32
MAX_WARPS = 32

# A lane adds one term per step, so this bounds the rounding error of a sum, whatever its length.
MAX_STEPS = 64

_TRANSPOSED_OUTER = 16

# Past this a tile spills, and takes minutes to compile.
MAX_ELEMENTS_PER_THREAD = 256


def widest_vector(call: Call) -> int:
    """Softmax's loads and stores share one layout, so the wider of their types sets the limit."""
    return VECTOR_BYTES // max(call.x.dtype.size, call.result_dtype.size if call.op.elementwise else 1)


def _anchor(call: Call) -> tuple[str, int]:
    """The role and lead of the operand whose alignment the vectors follow.

    An op that writes every element follows its result. An input that does not line up with that is read by
    single elements, which L1 makes cheap; writing them singly costs twice as much.
    """
    return ("out", _lead(call.out)) if call.op.elementwise else ("x", _lead(call.x))


class Vectors(NamedTuple):
    width: int  # in elements
    ragged: bool
    per_run: int  # how many cover the last reduced dim, wherever it starts; for columns, its size
    per_slice: int


def fit_vectors(problem: Problem, limit: int, allow_ragged: bool = True) -> Vectors:
    call, plan = problem.call, problem.plan
    role, lead = _anchor(call)
    width = min(limit, widest_vector(call)) if getattr(plan.fast, role) == 1 else 1
    aligned = max_alignment(lead, plan.fast.size, *(getattr(dim, role) for dim in plan.slow), limit=width)
    has_one_run = len(plan.reduced) == 1 or not call.op.elementwise  # `locate_ends` knows only two ends
    rows = plan.fast_axis == "reduced"
    if not (allow_ragged and rows and has_one_run and plan.fast.size >= width):
        width = aligned
    size = plan.reduced[-1].size
    per_run = cdiv(size + width - aligned, width) if rows else size
    return Vectors(
        width, width > aligned, per_run, per_run * math.prod(dim.size for dim in plan.reduced[:-1])
    )


@dataclass(frozen=True)
class Tiling:
    problem: Problem
    tile: Tile
    warps: int
    shape: Shape

    @property
    def tiles(self) -> int:
        """How many tiles cover the kept dims."""
        plan, tile = self.problem.plan, self.tile
        return cdiv(plan.outer_count, tile.outer) * cdiv(plan.inner.size, tile.inner * tile.kept_vector)

    @property
    def steps(self) -> int:
        """How many tiles cover a slice."""
        return cdiv(self.shape.slice_vectors, self.tile.step)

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

    def layout(self, role: str, array: ArrayInfo | None, per_slice: bool = False) -> tuple[Any, ...]:
        """An `Operand`'s fields after its pointer. `role` is a field of `Dim`; a new array has no info."""
        plan, vector = self.problem.plan, self.tile.vector
        strides = Strides(
            tuple(getattr(dim, role) for dim in plan.outer),
            getattr(plan.inner, role),
            () if per_slice else tuple(getattr(dim, role) for dim in plan.reduced),
        )
        width, dims = (self.tile.kept_vector, plan.outer) if per_slice else (vector, plan.slow)
        anchor, anchor_lead = _anchor(self.problem.call)
        shifts = [_lead(array) - anchor_lead, *(getattr(dim, role) - getattr(dim, anchor) for dim in dims)]
        lines_up = getattr(plan.fast, role) == 1 and max_alignment(*shifts, limit=width) == width
        return strides, (_lead(array),) if width > 1 and lines_up else ()


def fit(problem: Problem, config: Config) -> Tiling:
    plan = problem.plan
    if config.warps > MAX_WARPS or config.warps & (config.warps - 1):
        raise ConfigError(
            f"warps must be a power of two up to {MAX_WARPS} on NVIDIA GPUs; got {config.warps}"
        )
    vector, ragged, per_run, vectors = fit_vectors(problem, config.vector)
    reduced = min(config.block_reduced, next_power_of_2(vectors))
    per_lane = cdiv(vectors, reduced)
    if config.variant == "resident":
        per_lane = resident_vectors(per_lane)
        unroll = per_lane & -per_lane  # the odd factor left is the number of slabs
    else:
        per_lane = unroll = min(config.unroll, next_power_of_2(per_lane))
    inner = min(config.block_kept, next_power_of_2(cdiv(plan.inner.size, vector)))
    if plan.transposes:  # a tile must be long on both sides, or either its reads or its writes scatter
        inner = min(inner, max(config.block_kept // _TRANSPOSED_OUTER, 1))

    # Spare threads would repeat the loads of others, and could see other values when they poll.
    lanes = config.block_kept * reduced
    warps = min(config.warps, cdiv(lanes, WARP))
    held = cdiv(lanes, warps * WARP) * per_lane * vector
    if held > MAX_ELEMENTS_PER_THREAD:
        raise ConfigError(
            f"a thread would hold {held} elements with {config}, and the limit is {MAX_ELEMENTS_PER_THREAD}; "
            "use more warps, smaller blocks or another variant"
        )
    columns = plan.fast_axis == "kept"
    tile = Tile(unroll, config.block_kept // inner, reduced, inner, vector, columns, ragged, plan.index_bits)
    shape = Shape(
        outer=tuple(dim.size for dim in plan.outer),
        outer_count=plan.outer_count,
        inner=plan.inner.size,
        reduced=tuple(dim.size for dim in plan.reduced),
        run_vectors=per_run,
        slice_vectors=vectors,
    )
    return Tiling(problem, tile, warps, shape)


def resident_vectors(needed: int) -> int:
    """Rounds up to three significant bits: few kernels to compile, and under a quarter of them padding."""
    grain = 1 << max(needed.bit_length() - 3, 0)
    return cdiv(needed, grain) * grain


def _lead(array: ArrayInfo | None) -> int:
    return 0 if array is None else array.misalignment // array.dtype.size

"""Fits a config's blocks to a plan, and lays the operands out for the kernels."""

import math
from dataclasses import dataclass
from typing import Any

from ...call import ArrayInfo, Call
from ...config import Config
from ...errors import ConfigError
from ...kernels.tiles import Shape, Strides, Tile
from ...layout.alignment import VECTOR_BYTES
from ...layout.strides import cdiv, next_power_of_2
from ...plan import Plan
from .. import Problem

WARP = 32
MAX_WARPS = 32

# A lane adds one term per step, so this bounds the rounding error of a sum, whatever its length.
MAX_STEPS = 64

# Past this a tile spills, and takes minutes to compile.
MAX_ELEMENTS_PER_THREAD = 256


def widest_vector(call: Call) -> int:
    """Softmax's loads and stores share one layout, so the wider of their types sets the limit."""
    return VECTOR_BYTES // max(call.x.dtype.size, call.result_dtype.size if call.op.elementwise else 1)


def fit_vector(problem: Problem, limit: int) -> tuple[int, bool]:
    """The elements per load, and whether rows are ragged at that width."""
    call, plan = problem.call, problem.plan
    vector = min(limit, widest_vector(call))
    if vector <= plan.vector:
        return vector, False
    has_one_run = len(plan.reduced) == 1 or not call.op.elementwise  # `locate_ends` knows only two ends
    if plan.fast_axis == "reduced" and plan.fast.x == 1 and plan.fast.size >= vector and has_one_run:
        return vector, True
    return plan.vector, False


def run_vectors(plan: Plan, vector: int, ragged: bool) -> int:
    """The vectors that cover the last reduced dim, wherever it starts."""
    size = plan.reduced[-1].size
    if plan.fast_axis == "kept":
        return size
    return cdiv(size + vector - plan.vector, vector) if ragged else size // vector


def slice_vectors(plan: Plan, vector: int, ragged: bool) -> int:
    return math.prod(dim.size for dim in plan.reduced[:-1]) * run_vectors(plan, vector, ragged)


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
        lead = _lead(array)
        shifts = [getattr(dim, role) - dim.x for dim in (plan.outer if per_slice else plan.slow)]
        shifts.append(lead - _lead(self.problem.call.x))
        lines_up = getattr(plan.fast, role) == 1 and all(shift % vector == 0 for shift in shifts)
        width = self.tile.kept_vector if per_slice else vector
        return strides, (lead,) if lines_up and width > 1 else ()


def fit(problem: Problem, config: Config) -> Tiling:
    plan = problem.plan
    if config.warps > MAX_WARPS or config.warps & (config.warps - 1):
        raise ConfigError(f"warps must be a power of two up to {MAX_WARPS} on NVIDIA GPUs; got {config.warps}")
    vector, ragged = fit_vector(problem, config.vector)
    vectors = slice_vectors(plan, vector, ragged)
    reduced = min(config.block_reduced, next_power_of_2(vectors))
    per_lane = cdiv(vectors, reduced)
    if config.variant == "resident":
        per_lane = resident_vectors(per_lane)
        unroll = per_lane & -per_lane  # the odd factor left is the number of slabs
    else:
        per_lane = unroll = min(config.unroll, next_power_of_2(per_lane))
    inner = min(config.block_kept, next_power_of_2(cdiv(plan.inner.size, vector)))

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
    import os
    tile = Tile(unroll, config.block_kept // inner, reduced, inner, vector, columns, ragged, plan.index_bits, int(os.environ.get("LAB", 0)))
    shape = Shape(
        outer=tuple(dim.size for dim in plan.outer),
        outer_count=plan.outer_count,
        inner=plan.inner.size,
        reduced=tuple(dim.size for dim in plan.reduced),
        run_vectors=run_vectors(plan, vector, ragged),
        slice_vectors=vectors,
    )
    return Tiling(problem, tile, warps, shape)


def resident_vectors(needed: int) -> int:
    """Rounds up to three significant bits: few kernels to compile, and under a quarter of them padding."""
    grain = 1 << max(needed.bit_length() - 3, 0)
    return cdiv(needed, grain) * grain


def _lead(array: ArrayInfo | None) -> int:
    return 0 if array is None else array.misalignment // array.dtype.size

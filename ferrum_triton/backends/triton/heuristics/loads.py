"""The measures and steps that all the heuristics share."""

import math
from dataclasses import dataclass, replace

from ....core.config import Config, Variant
from ....layout.alignment import LINE_BYTES, VECTOR_BYTES
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from ..tiling import MAX_STEPS, WARP, Tiling, allowed_workspace, fit, less_padded
from ..vectors import fit_vectors

THREADS = 128
CORE_THREADS = 1024  # on each multiprocessor, which keep memory busy
_LANE_BYTES = 64  # in flight per lane; more costs registers and gains nothing


@dataclass(frozen=True)
class Loads:
    """A problem, counted in the vectors that it will be read by."""

    problem: Problem
    vector: int
    ragged: bool
    uneven: bool  # the vectors are wider than the alignment, so they are ragged or shifted
    along: int  # vectors in a slice
    across: int  # vectors along the inner kept dim

    @classmethod
    def of(cls, problem: Problem, limit: int = 16) -> "Loads":
        vectors = fit_vectors(problem, limit)
        across = cdiv(problem.plan.inner.size, vectors.width)
        uneven = vectors.width > vectors.aligned
        return cls(
            problem, vectors.width, vectors.ragged or vectors.trimmed, uneven, vectors.per_slice, across
        )

    @classmethod
    def aligned(cls, problem: Problem, limit: int = 16) -> "Loads":
        return cls.of(problem, fit_vectors(problem, limit).aligned)

    @property
    def bytes(self) -> int:
        return self.vector * self.problem.call.x.dtype.size

    @property
    def unroll(self) -> int:
        pairs = previous_power_of_2(cdiv(self.problem.call.primitive.streams, 2))  # of arrays
        return max(min(_LANE_BYTES // self.bytes, 16) // pairs, 2)

    @property
    def line(self) -> int:
        """The lanes that cover a cache line."""
        return min(LINE_BYTES // self.bytes, WARP)

    @property
    def reads_vectors(self) -> bool:
        """Whether x lines up with the result."""
        return fit(self.problem, Config(vector=self.vector)).x_lines_up

    def config(self, variant: Variant, kept: int, reduced: int, unroll: int, threads: int) -> Config:
        warps = max(threads // WARP, 1)
        return Config(
            variant=variant,
            block_kept=kept,
            block_reduced=reduced,
            unroll=unroll,
            vector=self.vector,
            warps=warps,
        )


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def inner_lanes(loads: Loads, lines: int = 1) -> int:
    """Lanes for so many cache lines, or fewer where that divides the columns much better."""
    lanes = min(lines * loads.line, next_power_of_2(loads.across))
    halvings = 2 if lanes >= 2 * loads.line and loads.bytes < VECTOR_BYTES else 1  # narrow loads cost more
    return less_padded(loads.across, lanes, halvings) if lanes >= loads.line else lanes


def has_neighbours(problem: Problem) -> bool:
    """Whether the next slices lie so near that they share sectors with these, and so should share a tile."""
    return 0 < problem.plan.outer[-1].x * problem.call.x.dtype.size <= LINE_BYTES // 2


def lanes_with_neighbours(loads: Loads) -> int | None:
    """The lanes across the columns of such a tile, or None."""
    if not has_neighbours(loads.problem):
        return None
    return min(4 * loads.line, next_power_of_2(loads.across * loads.problem.plan.outer[-1].size), THREADS)


def most_parts(tiling: Tiling, state_bytes: int) -> int:
    return math.floor(allowed_workspace(tiling.problem)) // (tiling.tiles * tiling.tile.slices * state_bytes)


def spread(problem: Problem, config: Config, programs_per_core: float, least_steps: int = 1) -> Config:
    """Splits slices until the grid has that many programs, as long as each keeps `least_steps`."""
    tiling, cores = fit(problem, config), problem.device.cores
    wanted = round(programs_per_core * cores / tiling.tiles)
    if tiling.steps > wanted * MAX_STEPS:
        wanted *= 3  # accuracy asks for a second wave, and several end more evenly than two
    # A device with idle cores is worth filling, however little each program then does.
    split = min(wanted, max(tiling.steps // least_steps, min(tiling.steps, 4 * cores // tiling.tiles)))
    work, state_bytes = problem.call.primitive.fused, 4 * problem.call.accumulator.size
    if work:  # the merged states take the room of one more part
        state_bytes = max(state_bytes, 2 * work.field_size * sum(len(fold.fields) for fold in work.folds))
    split = min(split, most_parts(tiling, state_bytes))
    if (split > 1 and tiling.steps > 2) or tiling.steps > MAX_STEPS:
        return replace(config, variant="split", split=max(split, 1))
    return config


def in_full_waves(problem: Problem, config: Config, per_core: int, least_steps: int = 1) -> Config:
    """`spread` for programs that are short of instructions: a wave that is half full takes as long as any."""
    tiles, wave = fit(problem, config).tiles, per_core * problem.device.cores
    slots = next((n * wave for n in (1, 2, 3) if n * wave // tiles * tiles >= 0.8 * n * wave), tiles)
    return spread(problem, config, slots // tiles * tiles / problem.device.cores, least_steps)

"""The tuner's search space: the configs around the heuristic's, nearest first."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...core.config import Config, distance
from ...core.errors import ConfigError
from ...layout.strides import cdiv
from ..interface import Problem
from .program import TritonProgram
from .tiling import WARP, Tiling, allowed_workspace, can_pack, fit, most_peers
from .vectors import fit_vectors
from .widening import widened

_HOLDING = ("resident", "cluster")
_WARPS = (1, 2, 4, 8, 16, 32)
_PROGRAMS_PER_CORE = (2, 4, 8, 16, 32, 64)
_MOST_REREAD_STEPS = 16  # with more, so many slices are in flight that a second pass misses L2
_ELEMENTS_PER_THREAD = range(4, 129)  # fewer starve the memory system, and more spill

# Another split needs no new kernel, so it counts for little.
_WEIGHTS = {"block_kept": 0.5, "block_reduced": 0.5, "warps": 0.5, "unroll": 1, "vector": 1, "split": 0.3}


def candidates(
    problem: Problem, default: Config, prepare: Callable[[Problem, Config], TritonProgram]
) -> Iterator[Config]:
    allowed = allowed_workspace(problem)
    seen = set()
    for config in sorted(
        (default, *_around(problem, default)), key=lambda config: _distance(config, default)
    ):
        try:
            program = prepare(problem, config)
        except ConfigError:
            continue
        launches = tuple((kernel.key, kernel.programs) for kernel in program.launches)
        if launches not in seen and program.workspace_bytes <= allowed:
            seen.add(launches)
            yield config


def _around(problem: Problem, default: Config) -> Iterator[Config]:
    """Blocks within a factor of four of the default's, in every variant."""
    if can_pack(problem):
        for warps, rows in itertools.product((1, 2, 4), (1, 2, 4, 8)):
            if rows * problem.plan.reduced_count <= 64:
                yield Config(variant="packed", block_kept=rows * warps * WARP, warps=warps)
    columns = problem.plan.fast_axis == "kept"
    variants = ["stream"]
    if problem.call.primitive.family == "rowwise":
        variants = ["resident", "stream", "relay", "cluster"]
    vectors = {default.vector, 16, *((2, 4) if columns else (problem.plan.vector,))}
    fast_lanes = default.block_kept if columns else default.block_reduced
    for variant, vector, warps, factor, unroll in itertools.product(
        variants, vectors, _WARPS, (0.25, 0.5, 1, 2, 4), (1, 2, 4, 8, 16)
    ):
        threads = warps * WARP
        lanes = threads if variant != default.variant and not columns else int(fast_lanes * factor)
        if lanes < 1 or (lanes > threads and not columns):
            continue
        other = max(threads // lanes, 1)
        kept, reduced = (lanes, other) if columns else (other, lanes)
        config = Config(variant=variant, block_kept=kept, block_reduced=reduced, vector=vector, warps=warps)
        if variant == "cluster":  # each lane holds up to twice `unroll`
            peers = cdiv(fit_vectors(problem, vector).per_slice, reduced * unroll * 2)
            if not 1 < peers <= most_peers(problem):
                continue
            config = replace(config, split=peers)
        config = replace(config, unroll=1 if variant in _HOLDING else unroll)
        yield from _with_splits(problem, config)
        if not columns and other > 1 and unroll in (2, 4):  # short rows: several to a thread
            yield from _with_splits(problem, replace(config, block_kept=kept * unroll), only_short=True)


def _with_splits(problem: Problem, config: Config, only_short: bool = False) -> Iterator[Config]:
    try:  # a stream is sized as its splits would take it
        tiling = fit(widened(problem) if config.variant == "stream" else problem, config)
    except ConfigError:
        return
    if not _is_sensible(tiling, config) or (only_short and tiling.steps * tiling.tile.unroll > 3):
        return
    config = replace(config, vector=tiling.tile.vector)
    if not (
        problem.call.primitive.elementwise
        and config.variant == "stream"
        and tiling.steps > _MOST_REREAD_STEPS
    ):
        yield config
    if config.variant == "stream":
        for programs in _PROGRAMS_PER_CORE:
            split = min(programs * problem.device.cores // tiling.tiles, tiling.steps)
            if split > 1:
                yield replace(config, variant="split", split=split)


def _is_sensible(tiling: Tiling, config: Config) -> bool:
    held = tiling.held * (tiling.steps if config.variant in _HOLDING else 1)
    return held in _ELEMENTS_PER_THREAD and held * tiling.warps * WARP <= 32768


def _distance(config: Config, default: Config) -> float:
    """Another variant wants other blocks, so there they count for less."""
    blocks = distance(config, default, _WEIGHTS)
    return blocks if config.variant == default.variant else 1 + blocks / 4

"""What a config means on Metal.

A threadgroup has `32 * warps` threads. The block of the fast axis says how many of them lie along that
axis, and the rest lie across it. A lane always reads four elements at a step, so `unroll` has no effect.

A config that is forced on a function also reaches the primitives under it. Those that fold nothing have one
kernel, as top-k has, and so take every variant.
"""

from dataclasses import astuple

from metal_mlx.launch import LONGEST_CHAIN, MAX_THREADS, SIMD_WIDTH, VECTOR, Tiling, Walk

from ...core.config import Config
from ...core.errors import ConfigError
from ...layout.alignment import SECTOR_BYTES, align_up
from ...layout.banks import transposing_swizzle
from ...layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...layout.swizzle import IDENTITY, Swizzle
from ..interface import Problem

GROUPS_PER_CORE = 16  # more than a core runs at once, so that none waits for the last
LINE_LANES = 8  # whose vectors fill a 128-byte line with float32


def make_tiling(problem: Problem, config: Config) -> Tiling:
    """Raises ConfigError when the config does not fit."""
    _check_supported(problem, config)
    plan, threads = problem.plan, SIMD_WIDTH * config.warps
    family = problem.call.primitive.family
    if family == "pick":
        lanes = _in_a_line(min(next_power_of_2(problem.call.result_shape[-1]), SIMD_WIDTH), threads)
        return Tiling("rows", threads // lanes, lanes, plan.reduced_count)
    if family == "topk":
        return Tiling("rows", 1, threads, plan.reduced_count)
    length, each = plan.reduced_count, slices_per_thread(problem)
    if walks_rows(problem):
        lanes = _in_a_line(min(config.block_reduced, lanes_to_cover(length)), threads)
        walk: Walk = "rows"
        width = turned = _turned_width(problem, config, threads // lanes)
        swizzle = tile_swizzle(width, threads // width)
    else:
        slices = next_power_of_2(plan.kept_count)
        width = min(config.block_kept, slices // each)
        width = threads if width >= threads else min(width, threads & -threads)
        walk, lanes = "columns", threads // width
        # Few lanes along a transposed slice leave its neighbours near enough to share the result's lines.
        wanted = max(LINE_LANES, next_power_of_2(threads // slices))
        turned = _in_a_line(min(wanted, lanes_to_cover(length)), threads)
        swizzle = _checked(config.swizzle or tile_swizzle(width, lanes))
    tiling = Tiling(
        walk,
        threads // lanes,
        lanes,
        _part_length(length, lanes, config),
        slices_per_thread=each,
        flat=config.vector >= VECTOR,
        turned_lanes=0 if problem.call.invariant else turned,
        swizzle=astuple(swizzle),
    )
    if family == "rowwise" and config.variant == "resident" and length > tiling.resident_length:
        raise ConfigError(
            f"variant 'resident' holds slices of up to {tiling.resident_length} elements with this config "
            f"({config}); got {length}. Use 'stream' or 'split'"
        )
    return tiling


def walks_rows(problem: Problem) -> bool:
    """The two walks add in different orders, and a column that is alone is a row."""
    return problem.plan.fast_axis == "reduced" or problem.call.invariant


def lanes_to_cover(elements: int) -> int:
    return next_power_of_2(cdiv(elements, VECTOR))


def slices_per_thread(problem: Problem) -> int:
    """Four columns make a vector, but take four times the code and registers. So only light ops have them."""
    call = problem.call
    heavy = (
        call.has("mask")
        or call.has("softcap")
        or call.primitive.monoid == "custom"
        or call.primitive.fused is not None
        or call.accumulator.size > 4
    )
    return 1 if walks_rows(problem) or heavy or problem.plan.inner.size % VECTOR else VECTOR


def tile_swizzle(width: int, height: int) -> Swizzle:
    """The swizzle with no bank conflicts for `join_across` in joins.h."""
    if height == 1:
        return IDENTITY
    return transposing_swizzle(width, min(previous_power_of_2(height), SIMD_WIDTH))


def _check_supported(problem: Problem, config: Config) -> None:
    op = problem.call.primitive
    variants = (
        ("stream", "split") if op.kernel_kind in ("reduce", "stats") else ("stream", "split", "resident")
    )
    if config.variant not in variants:
        raise ConfigError(
            f"{op.name} on Metal has the variants {', '.join(variants)}; got {config.variant!r}"
        )
    if SIMD_WIDTH * config.warps > MAX_THREADS:
        raise ConfigError(f"warps must be at most {MAX_THREADS // SIMD_WIDTH} on Metal; got {config.warps}")


def _in_a_line(wanted: int, threads: int) -> int:
    """Lines share a threadgroup evenly. Where they cannot, as 64 lanes in 96 threads, one takes it all."""
    return wanted if threads % wanted == 0 else threads


def _turned_width(problem: Problem, config: Config, rows_per_group: int) -> int:
    """The rows side by side of a transposed x: a simdgroup, or down to a sector where that fills the GPU.

    The grid is the same, so they are never fewer than a threadgroup takes otherwise.
    """
    rows, parts = problem.plan.kept_count, config.split if config.variant == "split" else 1
    filling = cdiv(rows * parts, GROUPS_PER_CORE * problem.device.cores)
    wanted = min(max(filling, SECTOR_BYTES // problem.call.x.dtype.size), SIMD_WIDTH)
    return _in_a_line(next_power_of_2(min(max(wanted, rows_per_group), rows)), SIMD_WIDTH * config.warps)


def _part_length(length: int, lanes: int, config: Config) -> int:
    if config.variant != "split":
        return length
    share = cdiv(length, min(config.split, LONGEST_CHAIN * min(lanes, SIMD_WIDTH)))
    step = VECTOR * lanes
    return align_up(share, step if share > step else VECTOR)


def _checked(swizzle: Swizzle) -> Swizzle:
    reach = swizzle.bits + swizzle.base + abs(swizzle.shift)
    if reach >= 32 or max(map(swizzle, range(MAX_THREADS))) >= MAX_THREADS:
        raise ConfigError(
            f"swizzle must keep the tile's offsets below {MAX_THREADS}, and use only their lowest 31 bits; "
            f"got {swizzle}"
        )
    return swizzle

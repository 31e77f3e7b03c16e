"""The configs that the tuner tries on Metal."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

from metal_mlx.launch import MAX_THREADS, SIMD_WIDTH

from ...core.config import Config, distance
from ...core.errors import ConfigError
from ..interface import Problem
from .heuristic import heuristic
from .tiling import make_tiling

_WEIGHTS = dict.fromkeys(("block_reduced", "warps", "split", "variant"), 1)
_SPLITS = (2, 4, 8, 16, 32, 64, 128, 256)


def candidates(problem: Problem, prepare: Callable[[Problem, Config], object]) -> Iterator[Config]:
    """Each distinct tiling once, those nearest the heuristic's first."""
    default = heuristic(problem)
    if problem.call.primitive.family == "pick":  # too little work to tune
        yield default
        return

    resident = [("resident", 1)] if problem.call.primitive.family == "rowwise" else []
    variants = [("stream", 1), *resident, *(("split", split) for split in _SPLITS)]
    variants = variants[:1] if problem.call.primitive.family == "topk" else variants
    powers = [2**power for power in range(MAX_THREADS.bit_length())]
    space = [
        replace(
            default,
            variant=variant,
            split=split,
            block_kept=threads // lanes,
            block_reduced=lanes,
            warps=threads // SIMD_WIDTH,
            swizzle=None,
        )
        for (variant, split), threads, lanes in product(variants, powers, powers)
        if threads >= max(lanes, SIMD_WIDTH)
    ]
    seen = set()
    for config in [default, *sorted(space, key=lambda config: distance(config, default, _WEIGHTS))]:
        try:
            prepare(problem, config)
        except ConfigError:
            continue
        launch = config.variant, make_tiling(problem, config)
        if launch not in seen:
            seen.add(launch)
            yield config

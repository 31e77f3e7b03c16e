"""A few kernels serve every small input. Its time is the launch's, so a closer fit would cost a compilation.

They read single elements, so alignment does not matter to them, and their blocks never shrink to fit.
"""

from dataclasses import replace

from ...core.config import Config
from ...layout.strides import cdiv
from ..interface import Problem

_ROWS = [
    Config(block_kept=kept, block_reduced=lanes, unroll=unroll, vector=1, warps=kept * lanes // 32)
    for kept, lanes, unroll in ((32, 4, 4), (4, 32, 4), (1, 128, 4), (1, 256, 8))
]
_RESIDENT_ROWS = [replace(config, variant="resident") for config in _ROWS]
_COLUMNS = Config(block_kept=32, block_reduced=16, unroll=16, vector=1, warps=16)

_ALL = {*_ROWS, *_RESIDENT_ROWS, _COLUMNS}

_PADDED_PER_CORE = 2048  # elements


def capacity(config: Config) -> int:
    """The longest slice that a general config takes, or 0 for any other config."""
    return config.block_reduced * config.unroll if config.vector == 1 and config in _ALL else 0


def general_config(problem: Problem, light: bool) -> Config | None:
    """None where it could cost half a microsecond more. Spare lanes cost most unless the fold is `light`."""
    plan, holds, cores = problem.plan, problem.call.primitive.family == "rowwise", problem.device.cores
    if plan.fast_axis == "kept":
        strips = cdiv(plan.inner.size, _COLUMNS.block_kept) * plan.outer_count
        fits = not holds and 32 < plan.reduced_count <= capacity(_COLUMNS)
        return _COLUMNS if fits and (32 if light else 512) <= plan.inner.size and strips <= cores else None
    menu = _RESIDENT_ROWS if holds else _ROWS
    if plan.kept_count <= cores:
        menu = menu[1::2]
    elif not (light or holds):
        menu = menu[:2]
    for config in menu:
        if plan.reduced_count <= capacity(config):
            return config if plan.kept_count * capacity(config) <= _PADDED_PER_CORE * cores else None
    return None

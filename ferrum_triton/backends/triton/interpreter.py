"""Running the kernels in Triton's interpreter at a bearable speed. Nothing here changes what they compute."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from triton.language import core
from triton.runtime import interpreter

from ...core.config import Config
from ..interface import Device, Problem
from .tiling import MAX_WARPS, fit

DEVICE = Device("Triton interpreter", cores=1)

_TILE_ELEMENTS = 2**16


def coarsened(problem: Problem, config: Config) -> Config:
    """The interpreter pays per program and step, hardly per element, so it gets larger tiles than a GPU."""
    while True:
        tiling = fit(problem, config := replace(config, warps=MAX_WARPS))
        tile, resident = tiling.tile, config.variant == "resident"
        if (
            tile.outer * tile.inner * tile.step * tile.vector * (tiling.steps if resident else 1)
            >= _TILE_ELEMENTS // 2
        ):
            return config
        if tiling.tiles > 1:
            config = replace(config, block_kept=2 * config.block_kept)
        elif tiling.steps > 2 and not resident:
            config = replace(config, block_reduced=2 * config.block_reduced)
        else:
            return config


@contextmanager
def interpreting_quickly() -> Iterator[None]:
    """Skips three things that take most of the interpreter's time.

    It patches `triton.language` again on every call of a device function, it computes overflow checks that it
    then ignores, and it gives every tuple, shapes included, a type that only the compiler reads. NumPy's
    warnings go too: kernels meet inf and NaN on purpose.
    """
    patch: Callable[[Any], Any] = interpreter._patch_lang
    builder, options = interpreter.interpreter_builder, interpreter.interpreter_builder.options
    patched: set[bool] = set()
    type_of_tuple, untyped = core._type_for_tuple_values, core.tuple_type([])

    def patch_once(function: Any) -> Any:
        is_tritons = function.__module__.startswith("triton.")  # those see the language under another name
        if is_tritons in patched:
            return None
        patched.add(is_tritons)
        return patch(function)

    interpreter._patch_lang, builder.options = patch_once, replace(options, sanitize_overflow=False)
    core._type_for_tuple_values = lambda values, fields=None: untyped
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        interpreter._patch_lang, builder.options = patch, options
        core._type_for_tuple_values = type_of_tuple

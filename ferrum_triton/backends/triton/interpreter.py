"""Running the kernels in Triton's interpreter, at a bearable speed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...arrays.torch_tensors import torch_dtype
from ...core.call import Arrays
from ...core.config import Config
from ..interface import Device, Problem, Routine
from .blueprint import Blueprint, Sizes, left_of
from .tiling import MAX_WARPS, fit
from .torch_views import around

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


class Interpreted:
    """What a `Launcher` does, in the interpreter."""

    may_be_refused = False

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint

    def routine(self, sizes: Any, device: str) -> Routine:
        return around(self.blueprint, sizes, partial(self._run, Sizes(*sizes), device))

    def _run(self, sizes: Sizes, device: str, values: Sequence[Any]) -> Arrays:
        plan = self.blueprint
        allocated = [
            torch.empty_strided(shape, strides, dtype=torch_dtype(dtype), device=device)
            for shape, strides, dtype in zip(sizes.shapes, sizes.strides, plan.allocated, strict=True)
        ]
        for place in plan.zeroed:
            allocated[place].zero_()
        numbers = [
            left_of(count, values[slot])
            for count, (slot, _) in zip(sizes.taken_from, plan.numbers, strict=True)
        ]
        dtypes = *(dtype for _, dtype in plan.numbers), *plan.fixed
        cells = [
            *allocated,
            *(
                allocated[-1][at:].view(torch_dtype(dtype))
                for at, dtype in zip(sizes.offsets, plan.pooled, strict=True)
            ),
            *(values[slot] for slot in plan.given),
            *(
                float(each) if dtype.is_float else each
                for each, dtype in zip((*numbers, *sizes.fixed), dtypes, strict=True)
            ),
        ]
        for launch, programs in zip(plan.launches, sizes.programs, strict=True):
            launch.kernel.interpret(programs, [cells[cell] for cell in launch.cells])
        return tuple(allocated[: plan.results])

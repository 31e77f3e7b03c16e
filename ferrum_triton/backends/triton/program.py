"""The launches of one primitive."""

from collections.abc import Sequence
from functools import cached_property

import triton

from ...core.call import Arrays, Operands
from ...core.dtypes import DType
from ...core.errors import ConfigError
from ...core.plan import result_layouts
from ..interface import Result, Routine, Step
from .launch import Kernel
from .link import link
from .placeholders import Fresh, Given, Pointer
from .tiling import Tiling

_MAX_PROGRAMS = 2**31 - 1


class TritonProgram:
    """Subclasses only describe: they call `add_launch` once per kernel, and have it write to `results`."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        call = self.call = tiling.problem.call
        self.plan, self._layouts = tiling.problem.plan, result_layouts(call)
        self.launches: list[Kernel] = []
        self.workspace_bytes = 0
        self.results: tuple[Pointer, ...] = (
            tuple(Fresh(dtype, *each) for dtype, each in zip(call.result_dtypes, self._layouts, strict=True))
            if not call.has("out")
            else (Given(call.result_dtype, "out"),)
        )

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(kernel.name for kernel in self.launches)

    def workspace(self, count: int, dtype: DType, zeroed: bool = False) -> Fresh:
        self.workspace_bytes += count * dtype.size
        return Fresh(dtype, (count,), (1,), zeroed)

    def add_launch(
        self,
        function: triton.JITFunction,
        arguments: Sequence[object],
        constants: Sequence[object],
        programs: int,
        warps: int | None = None,
        registers: int | None = None,
    ) -> None:
        if programs > _MAX_PROGRAMS:
            raise ConfigError(f"these blocks need {programs} programs, and CUDA launches at most 2**31 - 1")
        kernel = Kernel(
            function,
            arguments,
            constants,
            programs=programs,
            warps=warps or self.tiling.warps,
            index_bits=self.plan.index_bits,
            capability=self.tiling.problem.device.capability,
            registers=registers,
            cluster=self.tiling.tile.peers,
        )
        self.launches.append(kernel)

    def __call__(self, operands: Operands) -> Arrays:
        """For a routine that has other steps too, and so was not linked whole."""
        return self._alone([operands[name] for name in self._names])

    @cached_property
    def _names(self) -> list[str]:
        return [*self.call.arrays, *self.call.numbers]

    @cached_property
    def _alone(self) -> Routine:
        slots = {name: slot for slot, name in enumerate(self._names)}
        results = [Result(slot, *layout) for slot, layout in enumerate(self._layouts, len(slots))]
        launches, sizes = link([Step(self, slots, {})], len(slots), results)
        return launches.routine(sizes, self.call.x.device)

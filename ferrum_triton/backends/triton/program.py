"""What every Triton program does around its launches."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any

import torch
import triton

from ...arrays.torch_tensors import torch_dtype
from ...core.call import Operands
from ...core.dtypes import DType
from ...core.errors import ConfigError
from ...kernels.numerics import INTERPRETED
from .launch import Kernel
from .launcher import Launcher
from .negation import run_negated
from .placeholders import Fresh, Given, Leaf, Number, Pointer
from .tiling import Tiling

_MAX_PROGRAMS = 2**31 - 1


class TritonProgram:
    """Subclasses only describe: they call `add_launch` once per kernel, and have it write to `results`."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        call, plan = self.call, self.plan = tiling.problem.call, tiling.problem.plan
        self.launches: list[Kernel] = []
        self.workspace_bytes = 0
        self.results: tuple[Pointer, ...] = (
            tuple(Fresh(dtype, call.result_shape, plan.result_strides) for dtype in call.result_dtypes)
            if call.out is None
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

    def __call__(self, operands: Operands) -> Any:
        return self._run(operands)

    @cached_property
    def _run(self) -> Callable[[Operands], Any]:
        """Put together on the first call, so that later ones ask nothing."""
        call = self.call
        device = torch.device(call.x.device)
        run = self._interpret if INTERPRETED else Launcher(self.launches, self.results, device).run
        if call.out is not None:
            run = partial(_run_into_out, run)
        if any(getattr(value, "negated", False) for value in (*vars(call).values(), *call.extras)):
            run = partial(run_negated, run)
        return run

    def _interpret(self, operands: Operands) -> Any:
        @cache
        def value_of(leaf: Leaf) -> Any:
            if isinstance(leaf, Given):
                return attrgetter(leaf.field)(operands)
            if isinstance(leaf, Fresh):
                dtype, device = torch_dtype(leaf.dtype), self.call.x.device
                array = torch.empty_strided(leaf.shape, leaf.strides, dtype=dtype, device=device)
                return array.zero_() if leaf.zeroed else array
            return leaf.read(operands) if isinstance(leaf, Number) else leaf.value

        for kernel in self.launches:
            kernel.interpret(value_of)
        results = tuple(map(value_of, self.results))
        return results if len(results) > 1 else results[0]


def _run_into_out(run: Callable[[Operands], Any], operands: Operands) -> Any:
    out: Any = operands.out
    torch.autograd.graph.increment_version(out)
    run(operands)
    return out

"""What every Triton program does around its launches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import triton

from ...call import Operands
from ...errors import ConfigError
from ...frameworks.torch_tensors import torch_dtype
from ...kernels.numerics import INTERPRETED
from .launch import Kernel, build_launcher
from .negation import run_negated
from .tiling import Tiling

_MAX_PROGRAMS = 2**31 - 1


class TritonProgram(ABC):
    """Subclasses call `add_launch` once per kernel, and implement `run`."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.call, self.plan = tiling.problem.call, tiling.problem.plan
        self.launches: list[Kernel] = []
        self.workspace_bytes = 0
        self.device = torch.device(self.call.x.device)
        self._negated = any(
            getattr(value, "negated", False) for value in (*vars(self.call).values(), *self.call.extras)
        )
        self._device_index = self.device.index
        self._result = self.call.result_shape, self.plan.result_strides
        self._result_dtype = torch_dtype(self.call.result_dtype)

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(kernel.name for kernel in self.launches)

    def add_launch(
        self,
        function: triton.JITFunction,
        example: Sequence[object],
        constants: Sequence[object],
        programs: int,
        warps: int | None = None,
        roomy: bool = False,
    ) -> None:
        if programs > _MAX_PROGRAMS:
            raise ConfigError(f"these blocks need {programs} programs, and CUDA launches at most 2**31 - 1")
        kernel = Kernel(
            function,
            example,
            constants,
            programs=programs,
            warps=warps or self.tiling.warps,
            index_bits=self.plan.index_bits,
            capability=self.tiling.problem.device.capability,
            roomy=roomy,
        )
        self.launches.append(kernel)

    def compile(self) -> None:
        """Fills Triton's disk cache. It launches nothing and needs no CUDA context."""
        for kernel in () if INTERPRETED else self.launches:
            build_launcher(kernel.compile())

    def new_result(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.empty_strided(*self._result, dtype=dtype or self._result_dtype, device=self.device)

    def __call__(self, operands: Operands) -> Any:
        return run_negated(self._run_on_device, operands) if self._negated else self._run_on_device(operands)

    def _run_on_device(self, operands: Operands) -> Any:
        device = self._device_index
        if INTERPRETED.value:
            return self.run(operands, device, 0)
        # Kernels launch on the current device, whichever device their tensors are on.
        if device == torch._C._cuda_getDevice():
            return self.run(operands, device, torch._C._cuda_getCurrentRawStream(device))
        with torch.cuda.device(device):
            return self.run(operands, device, torch._C._cuda_getCurrentRawStream(device))

    @abstractmethod
    def run(self, operands: Operands, device: int, stream: int) -> Any:
        """Allocates and launches. Workspaces are new on each call, so streams and graphs never share one."""

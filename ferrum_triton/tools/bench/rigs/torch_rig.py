"""torch tensors on the CPU."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ....core.call import Array
from ....core.config import OVERRIDE
from ..workload import Workload
from .base import Inputs, Rig, Subject


class TorchRig(Rig):
    name = "torch"
    framework = "torch"
    xp = torch
    device = "cpu"

    @cached_property
    def _generator(self) -> torch.Generator:
        # Our own, so that tuning inside someone's program leaves their random numbers alone.
        return torch.Generator(self.device).manual_seed(0)

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def has_dtype(self, name: str) -> bool:
        return True

    def normal(self, count: int, dtype: str, mean: float = 0.0, deviation: float = 1.0) -> Array:
        values = torch.empty(count, dtype=getattr(torch, dtype), device=self.device)
        return values.normal_(mean, deviation, generator=self._generator)

    def integers(self, count: int, dtype: str, low: int, high: int) -> Array:
        values = torch.empty(count, dtype=torch.int8 if high < 128 else torch.int64, device=self.device)
        return values.random_(low, high, generator=self._generator).to(getattr(torch, dtype))

    def view(self, storage: Array, workload: Workload) -> Array:
        return storage.as_strided(workload.shape, workload.x_strides, workload.offset).detach()

    def placeholder(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Array:
        return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta")

    def for_reference(self, array: Array) -> Array:
        # torch cannot index its wide unsigned types. Inputs are small enough to read as signed.
        signed = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
        return array.detach().view(signed[array.dtype]) if array.dtype in signed else array.detach()

    def float64(self, array: Array) -> Array:
        return array.double()

    def arange(self, count: int) -> Array:
        return torch.arange(count, device=self.device)

    def with_backward(self, forward: Subject) -> Subject:
        def step(inputs: Inputs) -> tuple[Array, Array]:
            x = inputs.x.detach().requires_grad_()
            result = forward(inputs._replace(x=x))
            result = result[0] if isinstance(result, tuple) else result
            # On autograd's own thread, the backward would not see this one's `use_config`.
            with torch.autograd.set_multithreading_enabled(OVERRIDE.get() is None):
                return result.detach(), torch.autograd.grad(result, x, inputs.upstream)[0]

        return step

    @contextlib.contextmanager
    def poisoning(self, workload: Workload) -> Iterator[None]:
        with _PoisonedAllocations():
            yield


class _PoisonedAllocations(TorchFunctionMode):
    """Covers workspaces as well as results."""

    _ALLOCATORS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in self._ALLOCATORS:
            result.untyped_storage().fill_(255)
        return result

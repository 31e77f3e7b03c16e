"""The backend protocol, and which backend takes which input. Each is imported on first use."""

import importlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ..core.call import Array, Call, Operands
from ..core.config import Config
from ..core.dtypes import FLOAT64
from ..core.errors import BackendError
from ..core.plan import Plan

_MODULES = {"triton": "triton", "metal": "metal", "cpu": "portable"}


class Program(Protocol):
    """A call made ready to run. Making one compiles and launches nothing."""

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kernels that it launches, in order."""

    def __call__(self, operands: Operands) -> Array | tuple[Array, ...]:
        """The result, which is `operands.out` when that is given. The input is never empty."""


@dataclass(frozen=True)
class Device:
    """What choosing a config needs to know about a GPU."""

    name: str
    cores: int  # streaming multiprocessors, or Apple GPU cores
    capability: int = 0  # CUDA's, as in 90


@dataclass(frozen=True)
class Problem:
    """A call laid out on a GPU: everything but the config."""

    call: Call
    plan: Plan
    device: Device


class KernelBackend(Protocol):
    """A backend that launches our kernels, and so has configs."""

    name: str

    def device(self, call: Call) -> Device: ...

    def heuristic(self, problem: Problem) -> Config:
        """A config that always fits."""

    def candidates(self, problem: Problem) -> Iterator[Config]:
        """The tuner's whole search space, most promising first. All of them fit."""

    def prepare(self, problem: Problem, config: Config) -> Program:
        """Raises ConfigError when the config does not fit the problem."""


def kernel_backend(name: str) -> KernelBackend:
    try:
        backend: KernelBackend = importlib.import_module(f".{_MODULES[name]}", __name__).BACKEND
    except ModuleNotFoundError as error:
        extra = {"triton": "cuda", "metal": "mlx"}[name]
        raise BackendError(
            f"the {name} backend needs {error.name}, which is not installed; install ferrum-triton with "
            f"its '{extra}' extra, or set FERRUM_BACKEND=cpu for the portable path"
        ) from error
    return backend


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")


def interpreting() -> bool:
    return switched_on("TRITON_INTERPRET")


def forced_backend() -> str:
    """The name in FERRUM_BACKEND, or the empty string."""
    return os.environ.get("FERRUM_BACKEND", "").strip().lower()


def select_backend(call: Call, forced: str | None) -> str:
    """The name of the backend that takes `call`. `forced` is the value of FERRUM_BACKEND."""
    x = call.x
    on_triton = x.framework == "torch" and (
        x.device.startswith("cuda") or (x.device == "cpu" and interpreting())
    )
    has_float64 = FLOAT64 in (x.dtype, call.result_dtype, call.scale and call.scale.dtype)
    fits_metal = x.framework == "mlx" and not has_float64

    name = (forced or "").strip().lower()
    if not name:
        return "triton" if on_triton else "metal" if fits_metal and _metal_is_default(x.device) else "cpu"
    if name not in _MODULES:
        raise BackendError(f"FERRUM_BACKEND must be triton, metal or cpu; got {forced!r}")
    given = f"got a {x.framework} array of {x.dtype} on {x.device}"
    if name == "triton" and not on_triton:
        raise BackendError(
            "FERRUM_BACKEND=triton takes torch tensors on CUDA, or on the CPU with TRITON_INTERPRET=1; "
            + given
        )
    if name == "metal" and not fits_metal:
        raise BackendError(f"FERRUM_BACKEND=metal takes MLX arrays, and Metal has no float64; {given}")
    return name


def _metal_is_default(device: str) -> bool:
    import mlx.core as mx

    return device == "gpu" and mx.metal.is_available()

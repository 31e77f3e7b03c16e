"""Compiles and launches kernels.

Triton's JIT specialises on every integer that is 1 or divisible by 16, and inspects all arguments on each
launch. We state the signature instead, so that sizes and strides never cause a compilation, and call the
compiled kernel directly.
"""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia_driver
from triton.compiler import ASTSource, CompiledKernel

from ...dtypes import DType
from ...kernels.numerics import INTERPRETED
from .interpreter import interpreting_quickly

# What stands for a tensor in a launch. Given a tensor, the launcher would ask the driver about it.
address: Callable[[torch.Tensor], Any] = (lambda tensor: tensor) if INTERPRETED else torch.Tensor.data_ptr

_FIRST_WITH_OVERLAP = 90  # the compute capability that has programmatic dependent launch
_MOST_PROGRAMS_WITH_OVERLAP = 2**16  # every program pays a little for it, and a launch gains it once
_THREAD_REGISTERS, _PROGRAM_REGISTERS = 255, 65536

_lock = threading.RLock()  # neither the compiler nor the interpreter is safe across threads
_compiled: dict[Hashable, CompiledKernel] = {}


def triton_dtype(dtype: DType) -> tl.dtype:
    return tl.int1 if dtype.kind == "bool" else getattr(tl, dtype.name)


def scalar_type(dtype: DType) -> str:
    """The type's name in a signature."""
    if dtype.kind == "float":
        return "bf16" if dtype.name == "bfloat16" else f"fp{8 * dtype.size}"
    return "i1" if dtype.kind == "bool" else f"{dtype.kind[0]}{8 * dtype.size}"


def pointer_type(dtype: DType) -> str:
    return f"*{scalar_type(dtype)}"


class Kernel:
    """One launch of one kernel, but for its arguments.

    Args:
        example: arguments as a launch would pass them, with a type's name for each pointer and float.
        constants: the constexpr arguments, which come last, but for `OVERLAP`, which is added here.
        roomy: gives ptxas all the registers. Unasked, it delays loads to stay near 32, for an occupancy
            that a small grid never reaches.
    """

    def __init__(
        self,
        function: triton.JITFunction,
        example: Sequence[object],
        constants: Sequence[object],
        *,
        programs: int,
        warps: int,
        index_bits: int,
        capability: int,
        roomy: bool = False,
    ) -> None:
        overlaps = capability >= _FIRST_WITH_OVERLAP and programs <= _MOST_PROGRAMS_WITH_OVERLAP
        self.function, self.constants, self.programs = function, (*constants, overlaps), programs
        self.name: str = function.__name__
        self._types = tuple(_types_of(argument, f"i{index_bits}") for argument in example)
        self._options = (warps, overlaps, roomy, capability)
        self._loaded: tuple[Any, ...] | None = None

    @property
    def key(self) -> Hashable:
        """Launches with equal keys share one compilation."""
        return self.name, self._types, self.constants, self._options

    def compile(self) -> CompiledKernel:
        """Needs no GPU. The result is also kept in Triton's disk cache."""
        names, count = self.function.arg_names, len(self._types)
        signature = dict(zip(names, self._types + ("constexpr",) * len(self.constants), strict=True))
        source = ASTSource(self.function, signature, dict(zip(names[count:], self.constants, strict=True)))
        warps, overlaps, roomy, capability = self._options
        # With fusion, one expression could round differently in two places, and programs would disagree.
        options = {"num_warps": warps, "enable_fp_fusion": False, "launch_pdl": overlaps}
        if roomy:
            options["maxnreg"] = min(_THREAD_REGISTERS, _PROGRAM_REGISTERS // (32 * warps))
        with _lock:
            return triton.compile(source, GPUTarget("cuda", capability, 32), options)

    def load(self, device: int) -> tuple[Any, ...]:
        """Compiles the kernel and loads it on the current device, which must be `device`."""
        with _lock:
            if (self.key, device) not in _compiled:
                _compiled[self.key, device] = self.compile()
            compiled = _compiled[self.key, device]
            # Reading `run` loads the kernel, and so must come first.
            self._loaded = compiled.run, compiled.function, compiled.packed_metadata
        return self._loaded

    def __call__(self, device: int, stream: int, arguments: tuple[object, ...]) -> None:
        if INTERPRETED.value:
            with _lock, interpreting_quickly():
                self.function[(self.programs,)](*arguments, *self.constants)
            return
        run, function, metadata = self._loaded or self.load(device)
        run(self.programs, 1, 1, stream, function, metadata, None, None, None, *arguments, *self.constants)


def build_launcher(compiled: CompiledKernel) -> None:
    """Triton 3.6 builds a C extension per signature, which takes as long as a kernel. This caches it."""
    if hasattr(nvidia_driver, "make_launcher") and _has_cuda_library():
        nvidia_driver.CudaLauncher(compiled.src, compiled.metadata)


@functools.cache
def _has_cuda_library() -> bool:
    try:
        return bool(nvidia_driver.libcuda_dirs())
    except AssertionError:  # Triton's way of saying no
        return False


def _types_of(argument: Any, integer: str) -> Any:
    if isinstance(argument, tuple):
        types = [_types_of(item, integer) for item in argument]
        return type(argument)(*types) if hasattr(argument, "_fields") else tuple(types)
    return argument if isinstance(argument, str) else integer

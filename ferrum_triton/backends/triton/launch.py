"""One launch of one kernel, and its compilation.

Triton's JIT specialises on every integer that is 1 or divisible by 16, and inspects all arguments on each
launch. We state the signature instead, so that sizes and strides never cause a compilation.
"""

import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import triton
import triton.language as tl
from triton.compiler import CompiledKernel

from ...core.dtypes import INT32, INT64, DType
from ...core.gc_pause import paused_gc
from ...core.sizes import pinned
from ...kernels.triton_private import boolean_comparisons, interpreting_quickly
from . import driver
from .compiler import binary_of, compile_function
from .placeholders import Fixed, Leaf, Pointer, map_leaves
from .tiling import WARP

_FIRST_WITH_OVERLAP = 90  # the compute capability that has programmatic dependent launch
_PROGRAM_REGISTERS = 65536

_lock = threading.RLock()  # each kernel is compiled once, and the interpreter is not safe across threads
_binaries: dict[Hashable, driver.Binary] = {}


def triton_dtype(dtype: DType) -> tl.dtype:
    return tl.int1 if dtype.kind == "bool" else getattr(tl, dtype.name)


class Kernel:
    """A launch, described once for every call that will make it.

    Args:
        arguments: nested tuples of integers and placeholders.
        constants: the constexpr arguments, which come last, but for `OVERLAP`, which is added here.
        registers: how many ptxas may give a thread. Unasked, it delays loads to stay near 32, for an
            occupancy that a small grid never reaches.
        cluster: so many programs in a row run together, and can reach one another's shared memory.
    """

    def __init__(
        self,
        function: triton.JITFunction,
        arguments: Sequence[object],
        constants: Sequence[object],
        *,
        programs: int,
        warps: int,
        index_bits: int,
        capability: int,
        registers: int | None = None,
        cluster: int = 1,
    ) -> None:
        self.overlaps = capability >= _FIRST_WITH_OVERLAP
        self.function, self.constants = function, (*map(pinned, constants), self.overlaps)
        self.programs, self.warps, self.cluster = programs, pinned(warps), cluster
        self.name: str = function.__name__
        self._described, self._index = tuple(arguments), INT64 if index_bits == 64 else INT32
        self._registers, self._capability = registers, capability

    @cached_property
    def arguments(self) -> Any:
        """As described, with each integer made a `Fixed`."""
        return map_leaves(
            lambda leaf: leaf if isinstance(leaf, Leaf) else Fixed(self._index, leaf), self._described
        )

    @cached_property
    def _types(self) -> Any:
        return map_leaves(_type_name, self.arguments)

    @cached_property
    def key(self) -> Hashable:
        """Launches with equal keys share one compilation."""
        return self.name, self._types, self.constants, self.warps, self._registers, self._capability

    def compile(self) -> CompiledKernel:
        """Needs no GPU. The result is also kept in Triton's disk cache."""
        names, count = self.function.arg_names, len(self._types)
        signature = dict(zip(names, self._types + ("constexpr",) * len(self.constants), strict=True))
        constants = dict(zip(names[count:], self.constants, strict=True))
        options: dict[str, object] = {"num_warps": self.warps, "launch_pdl": self.overlaps}
        if self._registers:
            options["maxnreg"] = min(self._registers, _PROGRAM_REGISTERS // (WARP * self.warps))
        return compile_function(self.function, signature, constants, self._capability, options)

    def binary(self) -> driver.Binary:
        if not self.is_compiled:
            _binaries[self.key] = binary_of(self.compile())
        return _binaries[self.key]

    @property
    def is_compiled(self) -> bool:
        return self.key in _binaries

    def adopt(self, binary: driver.Binary) -> None:
        """Takes what `binary()` gave in another process."""
        _binaries[self.key] = binary

    def interpret(self, programs: int, parameters: Sequence[object]) -> None:
        """`parameters` are the values of our arguments' leaves, in order."""
        given = iter(parameters)
        with _lock, interpreting_quickly(), boolean_comparisons():
            self.function[(programs,)](*map_leaves(lambda _: next(given), self.arguments), *self.constants)


def compile_together(kernels: Sequence[Kernel]) -> None:
    """Compiles those that need it: the last on this thread, and each of the others on one of its own."""

    def attempt(kernel: Kernel) -> None:
        with suppress(Exception):  # `handle` tries again on the caller's thread, and raises
            kernel.binary()

    with _lock, paused_gc():
        missing = [kernel for kernel in kernels if not kernel.is_compiled]
        threads = []
        with suppress(RuntimeError):  # no thread can start, as when Python is exiting
            for kernel in missing[:-1]:
                thread = threading.Thread(target=attempt, args=(kernel,), name=f"compiling {kernel.name}")
                thread.start()
                threads.append(thread)
        if missing:
            missing[-1].binary()
        for thread in threads:
            thread.join()


def _type_name(leaf: Leaf) -> str:
    dtype = leaf.dtype
    if dtype.kind == "float":
        name = "bf16" if dtype.name == "bfloat16" else f"fp{8 * dtype.size}"
    else:
        name = "i1" if dtype.kind == "bool" else f"{dtype.kind[0]}{8 * dtype.size}"
    return f"*{name}" if isinstance(leaf, Pointer) else name

"""Calls Triton's compiler, without the slowest step of its start."""

import functools
import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import cache

from ...core.collector import paused_collector
from ...core.errors import BackendError
from .driver import Binary
from .tiling import WARP

_OPTIONS = {
    # With fusion, one expression could round differently in two places, and programs would disagree.
    "enable_fp_fusion": False,
    # Outside debug mode these checks are built and then thrown away.
    "sanitize_overflow": False,
}


# Triton's front end is Python with global state. The stages after it share nothing, and release the GIL.
_front_end = threading.RLock()


class _Source(ASTSource):  # type: ignore[misc]
    """Tells when the front end has finished with it."""

    after_front_end: Callable[[], None]

    def make_ir(self, *arguments: Any, **options: Any) -> Any:
        module = super().make_ir(*arguments, **options)
        self.after_front_end()
        return module


def compile_function(
    function: triton.JITFunction,
    signature: dict[str, Any],
    constants: dict[str, object],
    capability: int,
    options: dict[str, object],
) -> CompiledKernel:
    """Threads take turns in the front end, and run the later stages at once."""
    with paused_collector(), ExitStack() as turn:
        turn.enter_context(_front_end)
        turn.enter_context(_keyed_by_record())
        source = _Source(function, signature, constants)
        source.after_front_end = turn.close
        return triton.compile(source, GPUTarget("cuda", capability, WARP), _OPTIONS | options)


@contextmanager
def _keyed_by_record() -> Iterator[None]:
    """Triton keys its disk cache by a hash of itself, for which each process reads 400 MB.

    A wheel's record has those hashes already, so our kernels are keyed by that.
    """
    own_key, digest = cache.triton_key, recorded_digest(Path(triton.__file__).parents[1])
    if digest:
        cache.triton_key = lambda: digest
    try:
        yield
    finally:
        cache.triton_key = own_key


@functools.cache
def recorded_digest(site: Path) -> str | None:
    """Of the Triton wheel installed in a folder. None for a source build, or where wheels overlap."""
    try:
        (record,) = site.glob("*triton-*.dist-info/RECORD")
        lines = record.read_text(encoding="utf-8").splitlines()
    except (OSError, ValueError):
        return None
    hashed = sorted(line for line in lines if line.startswith("triton/") and ",sha256=" in line)
    if not any(line.startswith("triton/_C/libtriton.") for line in hashed):
        return None
    return hashlib.sha256("\n".join(hashed).encode()).hexdigest()


def binary_of(compiled: CompiledKernel) -> Binary:
    facts = compiled.metadata
    if facts.global_scratch_size or facts.profile_scratch_size or getattr(facts, "instrumentation_mode", ""):
        raise BackendError(
            f"Triton instrumented {facts.name}, and our launches pass it no scratch memory; "
            "turn off Triton's instrumentation"
        )
    return Binary(facts.name, compiled.kernel, facts.shared)

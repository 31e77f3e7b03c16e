"""Calls Triton's compiler."""

import threading
from contextlib import ExitStack
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from ...core.errors import BackendError
from ...core.gc_pause import paused_gc
from ...kernels.triton_private import WatchedSource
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


def compile_function(
    function: triton.JITFunction,
    signature: dict[str, Any],
    constants: dict[str, object],
    capability: int,
    options: dict[str, object],
) -> CompiledKernel:
    """Threads take turns in the front end, and run the later stages at once."""
    with paused_gc(), ExitStack() as turn:
        turn.enter_context(_front_end)
        source = WatchedSource(function, signature, constants)
        source.after_front_end = turn.close
        return triton.compile(source, GPUTarget("cuda", capability, WARP), _OPTIONS | options)


def binary_of(compiled: CompiledKernel) -> Binary:
    facts = compiled.metadata
    if facts.global_scratch_size or facts.profile_scratch_size or getattr(facts, "instrumentation_mode", ""):
        raise BackendError(
            f"Triton instrumented {facts.name}, and our launches pass it no scratch memory; "
            "turn off Triton's instrumentation"
        )
    return Binary(facts.name, compiled.kernel, facts.shared)

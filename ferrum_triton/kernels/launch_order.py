"""Hides launch latency: a kernel is set up while the one before it runs (compute capability 9.0 and up)."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def take_turn(OVERLAP: tl.constexpr) -> None:
    """Every kernel calls this before it touches memory, with its last argument.

    It returns once the previous kernel has finished and its writes are visible, and lets the next be set up.
    """
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()

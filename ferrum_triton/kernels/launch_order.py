"""Hides launch latency: a kernel is set up while the one before it runs (compute capability 9.0 and up)."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait


@triton.jit
def take_turn(OVERLAP: tl.constexpr) -> None:
    """Every kernel calls this before it touches memory, with its last argument.

    It returns once the previous kernel has finished and its writes are visible. The next is set up when our
    programs have ended. A signal from each would let it start sooner, but they come only one in 1.2 ns.
    """
    if OVERLAP:
        gdc_wait()

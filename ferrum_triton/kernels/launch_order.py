"""Hides launch latency: a kernel is set up while the one before it runs (compute capability 9.0 and up)."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# Programs that signal. An H200 takes one signal in 1.2 ns, which made grids of 50,000 up to 75% slower.
_MOST_SIGNALS = tl.constexpr(2048)


@triton.jit
def take_turn(OVERLAP: tl.constexpr) -> None:
    """Every kernel calls this before it touches memory, with its last argument.

    It returns once the previous kernel has finished and its writes are visible. A small grid then lets the
    next be set up. After a large one, that waits until its programs have ended.
    """
    if OVERLAP:
        gdc_wait()
        if tl.num_programs(0) <= _MOST_SIGNALS:
            gdc_launch_dependents()

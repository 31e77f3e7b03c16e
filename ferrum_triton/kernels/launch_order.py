"""Lets the second kernel of a pair start before the first has finished (compute capability 9.0 and up)."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def release_next_kernel(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def await_previous_kernel(OVERLAP: tl.constexpr) -> None:
    """Returns once the previous kernel has finished and its writes are visible."""
    if OVERLAP:
        gdc_wait()

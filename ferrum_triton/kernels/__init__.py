"""The `@triton.jit` code. It imports no framework; `backends.triton` launches it."""

from .versions import check_triton

check_triton()  # before an older Triton can fail on a kernel's definition

"""The `@triton.jit` code. It imports no framework; `backends.triton` launches it."""

"""Device functions for your own `@triton.jit` kernels. docs/kernels.md describes them.

`metal_mlx.header()` has the same names for Metal. Importing this module imports Triton.
"""

from .kernels.collectives import (
    block_reduce,
    block_reduce_max,
    block_reduce_sum,
    warp_reduce,
    warp_reduce_max,
    warp_reduce_sum,
)
from .kernels.indexing import strided_offset, swizzle, unravel
from .kernels.logsumexp import (
    block_reduce_softmax,
    softmax_logsumexp,
    softmax_probability,
    softmax_state,
)
from .kernels.logsumexp import combine as softmax_combine

__all__ = [
    "block_reduce",
    "block_reduce_max",
    "block_reduce_softmax",
    "block_reduce_sum",
    "softmax_combine",
    "softmax_logsumexp",
    "softmax_probability",
    "softmax_state",
    "strided_offset",
    "swizzle",
    "unravel",
    "warp_reduce",
    "warp_reduce_max",
    "warp_reduce_sum",
]

"""Ferrum Triton's Metal kernels, launched through MLX.

Call them through `ferrum_triton`, which checks the arguments and chooses the tiling. Only `header` is public.
"""

from .sources import header

__all__ = ["header"]

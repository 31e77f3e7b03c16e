"""Swizzles, pointers, alignment and bank conflicts, after CuTe. Needs no framework.

The names in `__all__` are public, and docs/kernels.md describes them. The modules behind them are private.
"""

from .alignment import is_byte_aligned, max_alignment
from .banks import BankedTile, bank_conflicts
from .pointer import Pointer, get_swizzle, make_swizzle_ptr, raw_pointer_cast, recast_ptr
from .swizzle import Swizzle
from .workspace import Workspace

__all__ = [
    "BankedTile",
    "Pointer",
    "Swizzle",
    "Workspace",
    "bank_conflicts",
    "get_swizzle",
    "is_byte_aligned",
    "make_swizzle_ptr",
    "max_alignment",
    "raw_pointer_cast",
    "recast_ptr",
]

"""Loads and stores whose threads are spread over a tile's axes from the right, in every version of Triton.

Triton lays threads along the axes that it knows to be contiguous, and then along the rest by their places.
Version 3.6 takes those from the left, so it is shown each access with the axes reversed, which moves no data.
"""

import triton
import triton.language as tl

from .versions import INSTALLED

_FROM_THE_LEFT = tl.constexpr(INSTALLED < (3, 7))

# When L2 should evict what is loaded or stored.
NORMALLY = tl.constexpr("")
FIRST = tl.constexpr("evict_first")
LAST = tl.constexpr("evict_last")


@triton.jit
def mirrored(tile: tl.tensor) -> tl.tensor:
    """A tile as an access must see it. This is its own inverse."""
    if _FROM_THE_LEFT and len(tile.shape) == 5:
        return tl.permute(tile, (4, 3, 2, 1, 0))
    elif _FROM_THE_LEFT and len(tile.shape) == 2:
        return tl.permute(tile, (1, 0))
    else:
        return tile


@triton.jit
def load_tile(pointers: tl.tensor, mask: tl.tensor = None, EVICT: tl.constexpr = NORMALLY) -> tl.tensor:
    if mask is not None:
        mask = mirrored(mask)
    return mirrored(tl.load(mirrored(pointers), mask, eviction_policy=EVICT))


@triton.jit
def store_tile(
    pointers: tl.tensor, values: tl.tensor, mask: tl.tensor, EVICT: tl.constexpr = NORMALLY
) -> None:
    tl.store(mirrored(pointers), mirrored(values), mirrored(mask), eviction_policy=EVICT)

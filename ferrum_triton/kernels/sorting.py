"""Sorting the rows of a tile `[rows, width]`."""

import triton
import triton.language as tl


@triton.constexpr_function
def _log2(width: int) -> int:
    return width.bit_length() - 1


@triton.jit
def _sorted(x: tl.tensor) -> tl.tensor:
    """A bitonic network over unsigned integers. `tl.sort` is one too, but takes the interpreter minutes."""
    ROWS: tl.constexpr = x.shape[0]
    WIDTH: tl.constexpr = x.shape[1]
    place = tl.arange(0, WIDTH)[None, :]
    for stage in tl.static_range(1, _log2(WIDTH) + 1):
        for bit in tl.static_range(stage - 1, -1, -1):
            pairs = tl.reshape(x, (ROWS, WIDTH >> (bit + 1), 2, 1 << bit))
            other = tl.reshape(tl.sum(pairs, 2, keep_dims=True) - pairs, (ROWS, WIDTH))
            takes_greater = (((place >> bit) ^ (place >> stage)) & 1) != 0
            x = tl.where((x < other) == takes_greater, other, x)
    return x


@triton.jit
def sort_with_places(keys: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """Each row's keys, which are below `2**BITS`, in a stable rising order, and where they were."""
    SHIFT: tl.constexpr = _log2(keys.shape[1])
    WORD: tl.constexpr = tl.uint32 if BITS + SHIFT <= 32 else tl.uint64
    words = (keys.to(WORD) << SHIFT) | tl.arange(0, keys.shape[1])[None, :].to(WORD)
    words = _sorted(words)
    return (words >> SHIFT).to(keys.dtype), words.to(tl.int32) & (keys.shape[1] - 1)

"""Vectors from addresses that are not aligned: a lane loads the aligned words around, and shifts them.

Loads of 8 or 16 bytes were no faster, since choosing among their words takes more instructions than it saves.
"""

import triton
import triton.language as tl

from .tiles import Operand, Site, coordinates


@triton.jit
def _zip(parts: tl.tuple) -> tl.tensor:
    """Tensors of length 1 on the vector axis, side by side on it. Each lane keeps its own."""
    if len(parts) == 1:
        return parts[0]
    else:
        return tl.interleave(_zip(parts[::2]), _zip(parts[1::2]))


@triton.jit
def _elements(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    bits = tl.interleave(words.to(tl.uint16), (words >> 16).to(tl.uint16))
    if DTYPE.primitive_bitwidth < 16:
        bits = tl.interleave(bits.to(tl.uint8), (bits >> 8).to(tl.uint8))
    return bits != 0 if DTYPE.is_bool() else bits.to(DTYPE, bitcast=True)


@triton.constexpr_function
def _word_shift(dtype: tl.dtype, vector: int) -> int:
    """Log2 of the elements in a word, or 0 where they are best loaded as they are."""
    shift = {1: 2, 8: 2, 16: 1}.get(dtype.primitive_bitwidth, 0)
    return shift if vector > 1 << shift else 0


@triton.jit
def load_shifted(
    operand: Operand, offset: tl.tensor, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr
) -> tl.tensor:
    """The vectors of lanes at `offset`. Every word that is loaded holds an element of the row."""
    DTYPE: tl.constexpr = operand.pointer.dtype.element_ty
    SHIFT: tl.constexpr = _word_shift(DTYPE, TILE.vector)
    WORDS: tl.constexpr = TILE.vector >> SHIFT
    base, position = operand.pointer, offset
    if SHIFT > 0:
        base, position = (base - operand.lead[0]).to(tl.pointer_type(tl.uint32)), offset + operand.lead[0]
    if TILE.columns:  # each row has a shift of its own
        position = position + site.further * operand.strides.reduced[-1]
    starts = base + (position >> SHIFT)
    if not TILE.columns:
        starts += site.further >> SHIFT
    first, skew = coordinates(site)[-1], position & ((1 << SHIFT) - 1)
    inside = tl.minimum(site.length - first, TILE.vector) if TILE.cuts_vectors else TILE.vector

    words: tl.tuple = ()
    for k in tl.static_range(WORDS + (SHIFT > 0)):
        word = tl.full((1, 1, 1, 1, 1), k, TILE.index)
        if TILE.cuts_vectors and TILE.ragged and k < WORDS:
            word = tl.maximum(word, (skew - first) >> SHIFT)
        if k > 0 and (TILE.cuts_vectors or k == WORDS):
            word = tl.minimum(word, (skew + inside - 1) >> SHIFT)
        words = words + (tl.load(starts + word, eviction_policy=EVICT),)
    if SHIFT == 0:
        return _zip(words)
    else:
        pairs = (_zip(words[1:]).to(tl.uint64) << 32) | _zip(words[:-1]).to(tl.uint64)
        return _elements((pairs >> (position << (5 - SHIFT) & 31).to(tl.uint64)).to(tl.uint32), DTYPE)

"""Vectors from addresses that are not aligned: a lane loads the aligned words around, and shifts them.

Loads of 8 or 16 bytes were no faster, since choosing among their words takes more instructions than it saves.
"""

import triton
import triton.language as tl

from .coalescing import load_tile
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
def _edge_word(operand: Operand, word: tl.tensor, SHIFT: tl.constexpr) -> tl.tensor:
    """A word that the array starts or ends in, put together from single elements."""
    elements = operand.pointer.to(tl.pointer_type(tl.uint16 if SHIFT == 1 else tl.uint8))
    bits = tl.full((), 0, tl.uint32)
    for k in tl.static_range(1 << SHIFT):
        place = tl.minimum(tl.maximum((word << SHIFT) + k - operand.alignment[0], 0), operand.span[0] - 1)
        bits |= tl.load(elements + place).to(tl.uint32) << (k * (32 >> SHIFT))
    return bits


@triton.jit
def _edges(operand: Operand, SHIFT: tl.constexpr) -> tl.tuple:
    """The numbers of the array's first and last whole word, and the words just outside those."""
    low, high = -(-operand.alignment[0] >> SHIFT), ((operand.alignment[0] + operand.span[0]) >> SHIFT) - 1
    return low, high, _edge_word(operand, low - 1, SHIFT), _edge_word(operand, high + 1, SHIFT)


@triton.jit
def _load_within(
    base: tl.tensor,
    word: tl.tensor,
    edges: tl.tuple,
    MAY_START: tl.constexpr,
    MAY_END: tl.constexpr,
    EVICT: tl.constexpr,
) -> tl.tensor:
    """Words by their numbers. One that the array starts or ends in comes from `edges` instead."""
    low, high, head, tail = edges
    clamped = tl.maximum(word, low) if MAY_START else word
    clamped = tl.minimum(clamped, high) if MAY_END else clamped
    has_whole_words = low <= high if MAY_START and MAY_END else None
    loaded = load_tile(base + clamped, has_whole_words, EVICT)
    loaded = tl.where(word > high, tail, loaded) if MAY_END else loaded
    return tl.where(word < low, head, loaded) if MAY_START else loaded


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
        base, position = (
            (base - operand.alignment[0]).to(tl.pointer_type(tl.uint32)),
            offset + operand.alignment[0],
        )
    if TILE.columns:  # each row has a shift of its own
        position = position + site.further * operand.strides.reduced[-1]
    starts, start = base + (position >> SHIFT), position >> SHIFT
    if not TILE.columns:
        starts, start = starts + (site.further >> SHIFT), start + (site.further >> SHIFT)
    edges = _edges(operand, SHIFT) if len(operand.span) > 0 and SHIFT > 0 else ()
    first, skew = coordinates(site)[-1], position & ((1 << SHIFT) - 1)
    inside = tl.minimum(site.length - first, TILE.vector) if TILE.cuts_vectors else TILE.vector

    words: tl.tuple = ()
    for k in tl.static_range(WORDS + (SHIFT > 0)):
        word = tl.full((1, 1, 1, 1, 1), k, TILE.index)
        if TILE.cuts_vectors and TILE.ragged and k < WORDS:
            word = tl.maximum(word, (skew - first) >> SHIFT)
        if k > 0 and (TILE.cuts_vectors or k == WORDS):
            word = tl.minimum(word, (skew + inside - 1) >> SHIFT)
        if len(edges) > 0 and (TILE.cuts_vectors or k == 0 or k == WORDS):
            loaded = _load_within(
                base, start + word, edges, TILE.cuts_vectors or k == 0, TILE.cuts_vectors or k > 0, EVICT
            )
        else:
            loaded = load_tile(starts + word, EVICT=EVICT)
        words = words + (loaded,)
    if SHIFT == 0:
        return _zip(words)
    else:
        pairs = (_zip(words[1:]).to(tl.uint64) << 32) | _zip(words[:-1]).to(tl.uint64)
        return _elements((pairs >> (position << (5 - SHIFT) & 31).to(tl.uint64)).to(tl.uint32), DTYPE)

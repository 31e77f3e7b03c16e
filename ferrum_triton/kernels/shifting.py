"""Vector loads from addresses that are not aligned: a lane loads the aligned chunks around, and shifts them."""

import triton
import triton.language as tl

from .tiles import VECTOR_AXIS, Operand, Site, axis_range, tile_pointers


@triton.jit
def _zip(parts: tl.tuple) -> tl.tensor:
    """Tensors of length 1 on the vector axis, side by side on it. Each lane keeps its own."""
    if len(parts) == 1:
        return parts[0]
    else:
        return tl.interleave(_zip(parts[::2]), _zip(parts[1::2]))


@triton.jit
def _unzip(x: tl.tensor) -> tl.tuple:
    N: tl.constexpr = x.shape[4]
    if N == 1:
        return (x,)
    else:
        evens, odds = tl.split(tl.reshape(x, (x.shape[0], x.shape[1], x.shape[2], x.shape[3], N // 2, 2)))
        a, b = _unzip(evens), _unzip(odds)
        parts: tl.tuple = ()
        for i in tl.static_range(N // 2):
            parts = parts + (a[i], b[i])
        return parts


@triton.jit
def _skip_words(words: tl.tuple, skips: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    rest: tl.tuple = ()
    for i in tl.static_range(len(words) - COUNT):
        rest = rest + (tl.where(skips, words[i + COUNT], words[i]),)
    return rest


@triton.jit
def _elements(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    bits = words
    if DTYPE.primitive_bitwidth < 32:
        bits = tl.interleave(bits.to(tl.uint16), (bits >> 16).to(tl.uint16))
    if DTYPE.primitive_bitwidth < 16:
        bits = tl.interleave(bits.to(tl.uint8), (bits >> 8).to(tl.uint8))
    return bits != 0 if DTYPE.is_bool() else bits.to(DTYPE, bitcast=True)


@triton.constexpr_function
def _size(dtype):
    return max(dtype.primitive_bitwidth // 8, 1)


@triton.constexpr_function
def _log2(n):
    return n.bit_length() - 1


@triton.constexpr_function
def _per(dtype, tile):
    size = max(dtype.primitive_bitwidth // 8, 1)
    chunk = min(tile.grain, tile.vector * size)
    return 1 if chunk < 4 or size == 8 else max(chunk // size, 1)


@triton.jit
def load_shifted(
    operand: Operand, offset: tl.tensor, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr
) -> tl.tensor:
    """The vectors that start at `offset`. Every chunk that is loaded holds an element of the row."""
    DTYPE: tl.constexpr = operand.pointer.dtype.element_ty
    SIZE: tl.constexpr = _size(DTYPE)
    PER: tl.constexpr = _per(DTYPE, TILE)
    WORDS: tl.constexpr = PER * SIZE // 4
    position = offset + operand.shift[0] if PER > 1 else offset
    start = position >> _log2(PER)
    partial: tl.constexpr = TILE.ragged or TILE.overhangs
    inside = tl.minimum(site.length - site.reduced[-1], TILE.vector) if partial else TILE.vector
    last = (position + inside - 1) >> _log2(PER)
    first = (position - tl.minimum(site.reduced[-1], 0)) >> _log2(PER)

    base = tl.multiple_of(operand.pointer - operand.shift[0], 16).to(tl.pointer_type(tl.uint32))
    words: tl.tuple = ()
    for k in tl.static_range(TILE.vector // PER + (PER > 1)):
        chunk = start + k
        if TILE.ragged and k * PER < TILE.vector:
            chunk = tl.maximum(chunk, first)
        if k > 0 and (partial or k * PER == TILE.vector):
            chunk = tl.minimum(chunk, last)
        if PER == 1:
            words = words + (tl.load(tile_pointers(operand.pointer, chunk), eviction_policy=EVICT),)
        else:
            pointers = tile_pointers(base, chunk * WORDS + axis_range(WORDS, VECTOR_AXIS))
            words = words + _unzip(tl.load(pointers, eviction_policy=EVICT))
    if PER == 1:
        return _zip(words)
    else:
        skipped = ((position & (PER - 1)) * SIZE).to(tl.uint32)  # bytes
        if WORDS == 4:
            words = _skip_words(words, (skipped & 8) != 0, 2)
        if WORDS >= 2:
            words = _skip_words(words, (skipped & 4) != 0, 1)
        low = _zip(words[:-1])
        if SIZE < 4:
            pairs = (_zip(words[1:]).to(tl.uint64) << 32) | low.to(tl.uint64)
            low = (pairs >> (skipped * 8 & 31).to(tl.uint64)).to(tl.uint32)
        return _elements(low, DTYPE)

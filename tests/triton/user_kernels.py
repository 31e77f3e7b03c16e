"""Kernels that are not the library's, built on `ferrum_triton.language` and launched the ordinary way."""

import triton
import triton.language as tl

from ferrum_triton import language as fl


@triton.jit
def _places(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def sums_and_maxima(x_ptr, y_ptr, count, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    at, size = _places(ROWS, COLUMNS), ROWS * COLUMNS
    x, keep = tl.load(x_ptr + at), at < count
    tl.store(y_ptr + at, fl.warp_reduce_sum(x, keep))
    tl.store(y_ptr + size + at, fl.warp_reduce_max(x, mask=keep))
    tl.store(y_ptr + 2 * size + at, fl.block_reduce_sum(x, mask=keep))
    tl.store(y_ptr + 3 * size + at, fl.block_reduce_max(x, mask=keep))
    tl.store(y_ptr + 4 * size + at, fl.block_reduce_sum(x, 0))
    tl.store(y_ptr + 5 * size + at, fl.block_reduce_max(x, axis=-1))


@triton.jit
def _first_largest(a, i, b, j):
    take_b = (b > a) | ((b == a) & (j < i))
    return tl.where(take_b, b, a), tl.where(take_b, j, i)


@triton.jit
def _either(a, b):
    return a | b


@triton.jit
def own_monoids(x_ptr, y_ptr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    x = tl.load(x_ptr + at)
    tl.store(y_ptr + at, fl.warp_reduce((x, at), _first_largest)[1])
    tl.store(y_ptr + SIZE + at, fl.warp_reduce(x, _either))
    _, index = fl.block_reduce((x, at), _first_largest)
    tl.store(y_ptr + 2 * SIZE, index)
    tl.store(y_ptr + 2 * SIZE + 1, fl.block_reduce(x, _either))


@triton.jit
def online_softmax(x_ptr, y_ptr, log_ptr, width, gain, BLOCK: tl.constexpr, STEPS: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    state = fl.softmax_state(tl.full((BLOCK,), float("-inf"), tl.float32))
    for step in range(STEPS):
        at = step * BLOCK + lanes
        x = tl.load(x_ptr + row * width + at, at < width)
        state = fl.softmax_combine(state, fl.softmax_state(x, at < width), gain)
    total = fl.block_reduce_softmax(state, gain=gain)
    tl.store(log_ptr + row, fl.softmax_logsumexp(total, gain))
    for step in range(STEPS):
        at = step * BLOCK + lanes
        x = tl.load(x_ptr + row * width + at, at < width)
        tl.store(y_ptr + row * width + at, fl.softmax_probability(x, total, gain), at < width)


@triton.jit
def softmax_of_two_halves(x_ptr, y_ptr, log_ptr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    at = _places(ROWS, COLUMNS)
    x, other = tl.load(x_ptr + at), tl.load(x_ptr + ROWS * COLUMNS + at)
    state = fl.softmax_combine(
        fl.block_reduce_softmax(fl.softmax_state(x), 1), fl.block_reduce_softmax(fl.softmax_state(other), 1)
    )
    tl.store(y_ptr + at, fl.softmax_probability(x, state))
    tl.store(log_ptr + _places(ROWS, 1), fl.softmax_logsumexp(state))


@triton.jit
def offsets(y_ptr, shape, strides, step, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    index = at.to(y_ptr.dtype.element_ty) * step
    tl.store(y_ptr + at, fl.strided_offset(fl.unravel(index, shape), strides))


@triton.jit
def swizzled(y_ptr, BITS: tl.constexpr, BASE: tl.constexpr, SHIFT: tl.constexpr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(y_ptr + at, fl.swizzle(5 * at, BITS, BASE, SHIFT))


@triton.jit
def sum_along(x_ptr, AXIS: tl.constexpr):
    at = _places(2, 2)
    tl.store(x_ptr + at, fl.block_reduce_sum(tl.load(x_ptr + at), AXIS))

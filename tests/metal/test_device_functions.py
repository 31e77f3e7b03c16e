"""The functions of `metal_mlx.header()`, called from a kernel that is not ours."""

import numpy as np
import pytest

from ferrum_triton.layout.swizzle import Swizzle

mx = pytest.importorskip("mlx.core")

import metal_mlx  # noqa: E402

# Both block reductions share one scratch, with no barrier of the caller's between them.
REDUCTIONS = """
threadgroup uint scratch[64];
const uint index = thread_index_in_threadgroup, threads = threads_per_threadgroup.x;
const auto value = x[index];
y[index] = warp_reduce_sum(value);
y[threads + index] = warp_reduce_max(value);
y[2 * threads + index] = block_reduce_sum(value, scratch, index, threads);
y[3 * threads + index] = block_reduce_max(value, scratch, index, threads);
"""


def run(source, x, shape, dtype):
    threads = (shape[-1], 1, 1)
    kernel = mx.fast.metal_kernel("user_kernel", ["x"], ["y"], source, metal_mlx.header())
    (y,) = kernel(inputs=[x], grid=threads, threadgroup=threads, output_shapes=[shape], output_dtypes=[dtype])
    return np.array(y)


def assert_reduces(values, element=mx.float32, result=mx.float32):
    warps = np.split(values, range(32, len(values), 32))
    wanted = [
        np.concatenate([np.full(len(group), reduce(group)) for group in groups])
        for groups in (warps, [values])
        for reduce in (np.sum, np.max)
    ]
    np.testing.assert_array_equal(
        run(REDUCTIONS, mx.array(values, element), (4, len(values)), result), wanted
    )


@pytest.mark.parametrize("threads", [1, 7, 31, 32, 33, 47, 63, 64, 96, 250, 256])
def test_every_thread_gets_the_result_at_any_thread_count(metal, threads):
    assert_reduces(np.random.default_rng(threads).integers(-1000, 0, threads).astype(np.float32))


def test_the_identity_of_max_is_below_every_number(metal):
    assert_reduces(np.full(40, -(2.0**100), np.float32))


def test_nan_propagates(metal):
    assert_reduces(np.where(np.arange(70) == 41, np.nan, 1).astype(np.float32))


def test_halves_are_widened(metal):
    assert_reduces(np.full(70, 60_000, np.float32), mx.float16)


def test_64_bit_values(metal):
    assert_reduces(2**53 + np.arange(70), mx.int64, mx.int64)


@pytest.mark.parametrize("swizzle", [(5, 0, 5), (3, 2, 3), (2, 1, -4), (0, 0, 0)], ids=str)
def test_a_swizzle_gives_the_same_offsets_as_on_the_host(metal, swizzle):
    source = (
        "y[thread_position_in_grid.x] = ferrum::swizzle(5 * thread_position_in_grid.x, {x[0], x[1], x[2]});"
    )
    offsets = run(source, mx.array(swizzle), (256,), mx.uint32)
    np.testing.assert_array_equal(offsets, Swizzle(*swizzle)(5 * np.arange(256)))


def test_indices_and_offsets_past_32_bits(metal):
    """Axes 0 and 2 of a row-major array with the shape in x. No such array has to exist for this."""
    source = """
    using namespace ferrum;
    const Axes axes = merge_axes(ArrayLayout{x, nullptr, 3}, 5);
    const int64_t index = int64_t(thread_position_in_grid.x) * 150000007;
    y[thread_position_in_grid.x] = strided_offset(axes, index);
    const auto winner = warp_reduce<ArgMax<float>>(ArgMax<float>::lift(index >> 32 ? 1.0f : 0.0f, index));
    y[32 + thread_position_in_grid.x] = winner.index();
    """
    offsets, winners = run(source, mx.array([70_000, 3, 70_001]), (2, 32), mx.int64)
    row, column = np.divmod(np.arange(32) * 150_000_007, 70_001)
    np.testing.assert_array_equal(offsets, row * 3 * 70_001 + column)
    assert set(winners) == {29 * 150_000_007}

"""The functions of `metal_mlx.header()`, called from a kernel that is not ours."""

import re

import numpy as np
import pytest

from ferrum_triton.layout import Swizzle

from .. import blocks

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


def run(source, x, shape, dtype, header=""):
    threads = (shape[-1], 1, 1)
    kernel = mx.fast.metal_kernel(
        "user_kernel", ["x"], ["y"], source, metal_mlx.header() + header, ensure_row_contiguous=False
    )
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


@pytest.mark.parametrize("swizzle", blocks.SWIZZLES, ids=str)
def test_a_swizzle_gives_the_same_offsets_as_on_the_host(metal, swizzle):
    source = "y[thread_position_in_grid.x] = swizzle(5 * thread_position_in_grid.x, x[0], x[1], x[2]);"
    offsets = run(source, mx.array(swizzle), (256,), mx.uint32)
    np.testing.assert_array_equal(offsets, Swizzle(*swizzle)(5 * np.arange(256)))


def test_indices_past_32_bits(metal):
    """In a row-major array with the shape in x. No such array has to exist for this."""
    source = """
    const auto at = unravel(int64_t(thread_position_in_grid.x) * 450000007, x, 3);
    for (int axis = 0; axis < 3; ++axis) {
      y[32 * axis + thread_position_in_grid.x] = at[axis];
    }
    """
    shape = (70_000, 3, 70_001)
    wanted = np.unravel_index(np.arange(32) * 450_000_007, shape)
    np.testing.assert_array_equal(run(source, mx.array(shape), (3, 32), mx.int64), wanted)


def test_a_monoid_of_ones_own(metal):
    header = """
    struct Either {
      using State = uint;
      static State combine(State a, State b) { return a | b; }
    };\n"""
    source = """
    threadgroup uint scratch[32];
    const uint index = thread_index_in_threadgroup;
    y[index] = warp_reduce<Either>(x[index]);
    y[40 + index] = block_reduce<Either>(x[index], scratch, index, 40);
    """
    warps, block = run(source, mx.array(1 << np.arange(40) // 8, mx.uint32), (2, 40), mx.uint32, header)
    assert (warps.tolist(), block.tolist()) == ([15] * 32 + [16] * 8, [31] * 40)


@pytest.mark.parametrize("gain", blocks.GAINS)
def test_the_online_softmax_state(metal, gain):
    """35 threads take two elements each, row after row. The gain comes after the logits."""
    source = """
    threadgroup uint scratch[96];
    const uint index = thread_index_in_threadgroup;
    const float gain = x[8 * 70];
    for (uint row = 0; row < 8; ++row) {
      auto state = softmax_state(-INFINITY, gain);
      for (uint at = index; at < 70; at += 35) {
        state = softmax_combine(state, softmax_state(x[row * 70 + at], gain));
      }
      state = block_reduce_softmax(state, scratch, index, 35);
      for (uint at = index; at < 70; at += 35) {
        y[row * 105 + at] = softmax_probability(x[row * 70 + at], state);
      }
      y[row * 105 + 70 + index] = softmax_logsumexp(state);
    }
    """
    y = run(source, mx.array(np.append(blocks.LOGITS, np.float32(gain))), (8, 3, 35), mx.float32)
    blocks.assert_softmax(y[:, :2].reshape(8, 70), y[:, 2, -1], gain)


def test_coordinates_and_strided_offsets(metal):
    source = """
    const uint index = thread_index_in_threadgroup;
    const auto at = unravel(index, x_shape, x_ndim);
    for (int axis = 0; axis < 4; ++axis) {
      y[24 * axis + index] = at[axis];
    }
    y[96 + index] = x[strided_offset(at, x_strides)];
    """
    x = mx.arange(60).reshape(3, 1, 5, 4).transpose(3, 1, 0, 2)[::-1, :, :, 1:3]
    wanted = [*np.unravel_index(np.arange(24), x.shape), np.array(x).ravel()]
    np.testing.assert_array_equal(run(source, x, (5, 24), mx.int32), wanted)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float16", 1e-3)])
def test_the_rms_norm_in_the_docs(metal, dtype, rtol, tmp_path):
    rms_norm = blocks.run_example("RMSNorm in Metal", tmp_path)["rms_norm"]
    generator = np.random.default_rng(0)
    x = mx.array((300 * generator.standard_normal((3, 300, 2))).astype(dtype)).transpose(2, 0, 1)
    weight = mx.array(generator.uniform(1, 2, 300).astype(dtype))
    for view, gains in ((x, weight), (x[0, :, :45], weight[:45])):
        np.testing.assert_allclose(np.array(rms_norm(view, gains)), blocks.rms_norm(view, gains), rtol=rtol)


def test_the_header_has_every_name_of_the_triton_module():
    pytest.importorskip("triton")
    from ferrum_triton import language

    assert sorted(re.findall(r"^using ferrum::(\w+);", metal_mlx.header(), re.MULTILINE)) == language.__all__

"""Inputs that strain what is particular to Metal: no float64, hidden strides, 32-bit indices."""

import math

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton.runtime import pipeline

from .. import host
from . import gpu
from .forced import check

mx = pytest.importorskip("mlx.core")

from metal_mlx.launch import Launch, Tiling  # noqa: E402


@pytest.mark.parametrize("config", [None, ft.Config(block_reduced=1, warps=1)], ids=["heuristic", "one lane"])
def test_a_long_chain_of_additions_keeps_its_accuracy(metal, config):
    check(config, ft.sum, host.full((2**21,), 0.1), 0)


def test_the_mean_of_ones_past_two_to_the_24(metal):
    assert ft.mean(mx.broadcast_to(mx.array(1.0), (2**24 + 2**20, 2)), 0).tolist() == [1, 1]


def test_more_axes_than_a_word_has_bits(metal):
    shape = (3, *[1] * 70, 5, 1, 2)
    x = mx.arange(math.prod(shape), dtype=mx.float32).reshape(shape)
    result = ft.sum(x, (0, 5, -1))
    assert result.shape == (*[1] * 69, 5, 1)
    assert result.flatten().tolist() == np.arange(30).reshape(3, 5, 2).sum((0, 2)).tolist()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_the_variance_of_integers_at_their_limits(metal, dtype, axis):
    limits, steps = np.iinfo(dtype), np.arange(300, dtype=dtype) % 7
    rows = [
        limits.max - steps,
        limits.min + steps,
        np.where(steps, *np.array([limits.max, limits.min], dtype)),
    ]
    x = mx.array(np.stack(rows, 1 - axis))
    variance, mean = map(np.array, ft.var_mean(x, axis))
    np.testing.assert_allclose(variance[:2], steps.var(), rtol=1e-5)
    np.testing.assert_allclose(mean, [row.mean() for row in rows], rtol=1e-5)
    overflows = limits.bits == 64  # float32's sum of squares
    assert variance[2] == (math.inf if overflows else pytest.approx(rows[2].var(), rel=1e-5))


@pytest.mark.parametrize("vector", [4, 1], ids=["flat", "general"])
def test_the_kernels_with_64_bit_indices(metal, monkeypatch, vector):
    """The arrays that need them are too large for the emulator."""
    monkeypatch.setattr("metal_mlx.launch._NARROW_COUNT", 0)
    pipeline.clear_cache()
    config, x = ft.Config(variant="split", split=3, vector=vector), host.random((5, 30, 12))
    check(config, ft.argmax, x, 2)
    check(config, ft.argmax, x.T, None)
    check(config, ft.log_softmax, x, 1)
    pipeline.clear_cache()


@pytest.mark.parametrize(("length", "index"), [(2**31 - 2**25, "uint"), (2**31, "uint64_t")])
def test_indices_widen_before_they_could_wrap(length, index):
    for axes in ((0,), (0, 1), ()):
        assert Launch((length, 1), axes, Tiling("rows", 1, 32, length)).index_type == index


def test_the_multipliers_divide_every_narrow_index():
    for size in (1, 2, 3, 7, 641, 50_257, 2**16, 2**16 + 1, 2**30 + 1, 2**31 - 1):
        table = Launch((size,), (0,), Tiling("rows", 1, 32, size)).arguments()[-1].tolist()
        _, _, multiplier, shift, *_ = table[-1]
        last = (2**31 - 1) // size * size
        for index in (0, size - 1, size, last - 1, last, 2**31 - 1):
            total = (index * multiplier >> 32) + index
            assert (multiplier >> 32, total >> 32, total >> shift) == (0, 0, index // size)


def test_the_exponential_keeps_its_digits_down_to_the_least_normal_number(metal):
    drops = np.concatenate([np.linspace(-87, -18, 4001), [-88, -104, -1e30, -np.inf]]).astype(np.float32)
    rows = mx.array(np.stack([np.zeros_like(drops), drops], 1))
    wanted = np.exp(drops.astype(np.float64))
    np.testing.assert_allclose(np.array(ft.softmax(rows))[:, 1], wanted * (drops > -88), rtol=3e-7)


def test_an_outlier_does_not_swamp_the_mean(metal):
    x = host.random(100_000)
    x[0] = 1e7
    check(None, ft.var_mean, x)


@pytest.mark.parametrize("softcap", [1e-60, 1e60])
def test_a_softcap_that_float32_cannot_hold(metal, softcap):
    check(None, ft.softmax, host.random((3, 40)), softcap=softcap)


def test_operands_of_fewer_than_eight_elements(metal):
    """MLX would pass these in another address space, and a 0-d one with no shape."""
    check(None, ft.softmax, host.array(3.0), None, mask=np.array(True), scale=host.array(2.0))
    check(None, ft.softmax, host.random((2, 3)), mask=np.arange(3) > 0, scale=host.random((2, 1)))
    check(ft.Config(variant="split", split=2), ft.softmax, host.random(7))


@pytest.mark.skipif(
    not gpu.is_real(), reason="needs an Apple GPU: the emulator has no streams, and is not lazy"
)
def test_a_compiled_function_on_a_side_stream(metal):
    def normalise(x):
        return ft.softmax(x - ft.mean(x, 0), -1)

    x = mx.random.normal((3, 100_000))
    with mx.stream(mx.new_stream(mx.gpu)):
        result = mx.compile(normalise)(x * 2)
    np.testing.assert_allclose(np.array(result), np.array(normalise(x * 2)), rtol=1e-5)


def test_a_small_view_whose_offsets_pass_32_bits(metal):
    rows = mx.arange(33, dtype=mx.uint8)
    parent = mx.contiguous(mx.broadcast_to(rows[:, None], (33, 2**26)))
    assert ft.max(parent[:, -64:], -1).tolist() == list(range(33))
    assert ft.argmax(parent[::-1, -64:], 0).tolist() == [0] * 64
    del parent
    mx.clear_cache()

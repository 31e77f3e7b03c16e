"""Sizes at which launches, tiles and indices meet their limits."""

import itertools

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from .functions import each, spread


@pytest.mark.parametrize("length", [1, 2, 31, 33, 63, 65, 257, 1025])
def test_every_element_counts_once(target, length):
    """Lengths around the sizes of warps and blocks, where a partial one gets dropped or counted twice."""
    x = host.array(np.arange(1, 3 * length + 1).reshape(3, length))
    assert target.run(ft.sum, x, -1).tolist() == x.astype(int).sum(-1).tolist()


@pytest.mark.parametrize("length", [1, 33, 63, 64, 197, 1025])
def test_softmax_rows_of_several_warps(softmax_target, length):
    softmax_target.check(ft.softmax, host.random((3, length)))


@pytest.mark.parametrize("shape", [(3, 64, 55, 55), (2, 2**24), (70_000, 3, 5)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_more_slices_than_a_grids_short_axes_hold(fast_target, shape, axis):
    x = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(fast_target.run(ft.argmax, x, axis), x.argmax(axis))


@spread(
    "fn, width",
    itertools.product([ft.softmax], [50_257, 65_536, 65_537, 151_936, 2**20 + 1]),
    lambda target, fn, width: width < 2**17 or not target.simulated,
)
def test_wide_softmax_runs_on_the_backend_that_was_asked_for(chosen, fn, width):
    x = host.full((2, width), 0)
    explanation = chosen.explain(fn, chosen.array(x))
    assert explanation.backend == chosen.backend
    assert explanation.kernels
    np.testing.assert_allclose(chosen.run(fn, x), 1 / width, rtol=1e-6)


@each(ft.sum, ft.argmax, ft.var_mean, ft.logsumexp, ft.log_softmax)
@pytest.mark.parametrize(
    ("shape", "axis"), [((300_000, 4), 1), ((1_000_003,), 0), ((4099, 300), 0), ((30, 700, 50), 1)], ids=str
)
def test_large_inputs(fast_target, fn, shape, axis):
    fast_target.check(fn, host.random(shape), axis)


def test_a_small_view_whose_offsets_pass_32_bits(default_target):
    """The parent's pages are never touched, but for those of the view."""
    if default_target.arrays.framework == "mlx":
        pytest.skip("MLX cannot make an array without filling it")
    rows, columns = 33, 2**26
    if default_target.arrays.framework == "numpy":
        parent = np.empty((rows, columns), np.uint8)
    else:
        parent = default_target.array(host.random(1, "uint8")).new_empty((rows, columns))
    x = parent[:, -64:]
    x[...] = default_target.array(host.array(np.arange(rows)[:, None], "uint8"))
    assert default_target.read(default_target.call(ft.max, x, -1)).tolist() == list(range(rows))

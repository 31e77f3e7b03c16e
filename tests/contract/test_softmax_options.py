"""Softmax's scale, softcap and out."""

import numpy as np
import pytest
from numpy import inf

import ferrum_triton as ft

from .. import host, oracle
from .functions import SOFTMAXES, each


@each(*SOFTMAXES)
@pytest.mark.parametrize("scale", [0.125, -2, 0])
def test_scale(softmax_target, fn, scale):
    mask = host.random(150, "bool")
    softmax_target.check(fn, host.random((3, 150)), scale=scale, mask=mask)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scale_for_each_slice(softmax_target, axis):
    x, scale = host.random((5, 150)), host.array([[1], [0.3], [-2], [0], [4]])
    if axis == 0:
        x, scale = x.T.copy(), scale[:, 0]
    softmax_target.check(ft.log_softmax, x, axis, scale=scale)


@pytest.mark.parametrize(
    "scale",
    [
        host.array(0.5),
        host.array([[[2]], [[3]]], "int32"),
        host.array([[0.5], [1], [2]], "float16"),
        host.array(np.arange(1, 13).reshape(3, 4) / 4)[:, ::2].T[..., None],
        np.float32(0.5),
    ],
    ids=["0-d", "integers", "halves", "strided", "numpy-scalar"],
)
def test_kinds_of_scale(default_target, scale):
    default_target.check(ft.softmax, host.random((2, 3, 20)), scale=scale)


def test_scale_meets_infinities(softmax_target):
    x = host.array([[-inf, 1, 2], [-inf, 1, 2], [inf, 1, 2], [-inf, 1, 2], [0, 1, 2]])
    softmax_target.check(ft.softmax, x, scale=host.array([[2], [-2], [-2], [0], [np.nan]]))


@each(*SOFTMAXES)
def test_softcap_follows_the_scale_and_precedes_the_mask(softmax_target, fn):
    x = host.random((3, 150))
    x[0, :2] = inf, -inf
    softmax_target.check(fn, x, scale=3, softcap=5.0, mask=np.arange(150) % 7 != 3)


@pytest.mark.parametrize("softcap", [30, 1e4])
def test_softcap_is_accurate_for_logits_far_below_it(default_target, softcap):
    default_target.check(ft.softmax, host.random((3, 150)), softcap=softcap)


def test_new_numbers_take_effect_in_a_call_that_is_cached(default_target):
    x = host.random((2, 9))
    for scale, softcap in [(2.0, 3.0), (-0.5, 1.5), (1.0, 2.0)]:
        default_target.check(ft.softmax, x, scale=scale, softcap=softcap)
        default_target.check(ft.softmax, x, scale=scale)


# name: (the parent's shape, the index of the view in it, the axis)
VIEWS = {
    "rows": ((4, 256), np.s_[:, :], -1),
    "odd-rows": ((9, 49), np.s_[:, :], -1),
    "long-rows": ((2, 4099), np.s_[:, :], -1),
    "columns": ((90, 12), np.s_[:, :], 0),
    "window": ((6, 80), np.s_[1:5, 3:70], -1),
    "stepped": ((6, 80), np.s_[::2, ::3], None),
}


def assert_wrote_only(target, parent, before, index, fn, x, *args, **kwargs):
    """MLX views are values, so there the write reaches no parent."""
    after = target.read(parent)
    if target.arrays.framework != "mlx":
        oracle.assert_matches(after[index], *oracle.expected(fn.__name__, x, *args, **kwargs))
        after[index] = before[index]
    np.testing.assert_array_equal(after, before)


@each(*SOFTMAXES)
@pytest.mark.parametrize("view", VIEWS)
def test_in_place(softmax_target, fn, view):
    shape, index, axis = VIEWS[view]
    values = host.random(shape)
    parent = softmax_target.array(values)
    x = parent[index]
    assert softmax_target.call(fn, x, axis, out=x) is x
    oracle.assert_matches(softmax_target.read(x), *oracle.expected(fn.__name__, values[index], axis))
    assert_wrote_only(softmax_target, parent, values, index, fn, values[index], axis)


@pytest.mark.parametrize("view", VIEWS)
def test_out_with_strides_of_its_own(softmax_target, view):
    shape, index, axis = VIEWS[view]
    before = host.full(shape[::-1], 7).T if view == "rows" else host.full(shape, 7)
    values = host.random(before[index].shape, "float16")
    x, parent = softmax_target.array(values), softmax_target.array(before)
    out = parent[index]
    assert softmax_target.call(ft.softmax, x, axis, dtype="float32", out=out) is out
    oracle.assert_matches(
        softmax_target.read(out), *oracle.expected("softmax", values, axis, dtype="float32")
    )
    assert_wrote_only(softmax_target, parent, before, index, ft.softmax, values, axis, dtype="float32")
    np.testing.assert_array_equal(softmax_target.read(x), values)


def test_in_place_with_every_option(softmax_target):
    values, mask = host.random((4, 150), "float16"), host.random(150, "bool")
    x = softmax_target.array(values)
    softmax_target.call(ft.softmax, x, scale=2, softcap=4, mask=softmax_target.array(mask), out=x)
    (expected,) = oracle.expected("softmax", values, scale=2, softcap=4, mask=mask)
    oracle.assert_matches(softmax_target.read(x), expected)


def test_out_may_interleave_with_x(default_target):
    values = host.random((4, 32))
    parent = default_target.array(values)
    result = default_target.call(ft.softmax, parent[:, :16], out=parent[:, 16:])
    oracle.assert_matches(default_target.read(result), *oracle.expected("softmax", values[:, :16]))


def test_out_may_be_another_view_of_the_same_elements(default_target):
    values = host.random((4, 32))
    parent = default_target.array(values)
    result = default_target.call(ft.softmax, parent[1:], out=parent[1:])
    oracle.assert_matches(default_target.read(result), *oracle.expected("softmax", values[1:]))


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_out_with_no_axes_or_no_elements(default_target, shape):
    x = default_target.array(host.random(shape))
    assert default_target.call(ft.softmax, x, None, out=x) is x
    np.testing.assert_array_equal(default_target.read(x), np.ones(shape), strict=False)

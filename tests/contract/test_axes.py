"""Axes, kept dims, empty inputs and the other plain arguments."""

import math

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from .functions import INDEXES, MOMENTS, REDUCTIONS, SOFTMAXES, each

NO_IDENTITY = (ft.max, ft.min, *INDEXES)


@pytest.mark.parametrize(
    "axis", [None, 0, -1, np.int64(1), (0, 2), [2, 0], (np.int32(-1), 1), (1,)], ids=repr
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_ways_to_name_axes(default_target, axis, keepdims):
    default_target.check(ft.sum, host.random((2, 3, 4)), axis, keepdims=keepdims)


@each(*REDUCTIONS)
def test_defaults_and_torchs_spellings(default_target, fn):
    x = host.random_for(fn, (3, 4))
    default_target.check(fn, x)
    ours = default_target.check(fn, x, axis=1, keepdims=True)
    np.testing.assert_array_equal(default_target.run(fn, x, dim=1, keepdim=True), ours)


@each(*SOFTMAXES)
def test_softmax_defaults_to_the_last_axis_and_takes_dim(default_target, fn):
    x = host.random((3, 4))
    default_target.check(fn, x)
    np.testing.assert_array_equal(default_target.run(fn, x, dim=0), default_target.check(fn, x, axis=0))


@each(*(fn for fn in REDUCTIONS if fn not in INDEXES))
def test_no_axes_reduces_nothing_but_applies_the_dtype_rule(default_target, fn):
    default_target.check(fn, host.random((3, 4), "int8"), ())


@each(*SOFTMAXES)
def test_softmax_over_no_axes(default_target, fn):
    default_target.check(fn, host.array([[1, -2], [np.nan, -np.inf]]), ())


@each(*REDUCTIONS, *SOFTMAXES)
def test_zero_dimensional_input(default_target, fn):
    default_target.check(fn, host.array(-2.5), None)


@each(*INDEXES)
def test_flat_index_keeps_dims(default_target, fn):
    assert default_target.check(fn, host.random((2, 3, 4)), None, keepdims=True).shape == (1, 1, 1)


@pytest.mark.parametrize(
    ("fn", "value"),
    [
        *[(ft.sum, 0), (ft.prod, 1), (ft.any, False), (ft.all, True), (ft.norm, 0)],
        *[(fn, np.nan) for fn in (ft.mean, *MOMENTS)],
        (ft.logsumexp, -np.inf),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_empty_reduced_axis(default_target, fn, value, dtype):
    for shape in [(0,), (4, 0)]:
        np.testing.assert_array_equal(default_target.check(fn, host.random(shape, dtype), -1), value)


@pytest.mark.parametrize("ord", [1, 2, math.inf])
def test_every_norm_of_nothing_is_zero(default_target, ord):
    assert default_target.run(ft.norm, host.random(0), ord=ord) == 0


@each(*NO_IDENTITY)
@pytest.mark.parametrize(("shape", "axis"), [((0,), 0), ((4, 0), 1), ((0, 4), None), ((0, 0), 0)])
def test_extreme_of_nothing_is_an_error(default_target, fn, shape, axis):
    with pytest.raises(ValueError, match=f"{fn.__name__} of an empty axis"):
        default_target.run(fn, host.random(shape), axis)


@each(*REDUCTIONS)
def test_empty_kept_axis(default_target, fn):
    default_target.check(fn, host.random((0, 4)), -1)
    default_target.check(fn, host.random((2, 4, 0)), 1, keepdims=True)


@each(*SOFTMAXES)
@pytest.mark.parametrize("shape", [(0,), (4, 0), (0, 4)])
def test_softmax_keeps_an_empty_shape(default_target, fn, shape):
    assert default_target.check(fn, host.random(shape)).shape == shape


@each(*MOMENTS)
@pytest.mark.parametrize("correction", [1, 0.5, -2, 4.75, 5, 6])
def test_correction(default_target, fn, correction):
    default_target.check(fn, host.random((3, 5)), -1, correction=correction)


def test_correction_applies_once_to_the_whole_count(target):
    target.check(ft.var, host.random((2, 700)), -1, correction=350.5)


@pytest.mark.parametrize("ord", [1, 2.0, math.inf])
def test_norm_over_two_axes_is_a_vector_norm(target, ord):
    target.check(ft.norm, host.random((6, 3, 20)), (0, 2), ord=ord)

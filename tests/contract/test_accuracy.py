"""Inputs on which the obvious formula goes wrong."""

import itertools
import math

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from .functions import SOFTMAXES, each, has_dtypes, spread

HALVES = ("float16", "bfloat16")


@spread("fn, dtype", itertools.product([ft.mean], HALVES), has_dtypes)
def test_mean_of_many_half_ones(chosen, fn, dtype):
    assert chosen.run(fn, host.full(70_000, 1, dtype)) == 1


@spread("fn, dtype", itertools.product([ft.softmax], HALVES), has_dtypes)
def test_softmax_of_many_half_ones(chosen, fn, dtype):
    result = chosen.check(fn, host.full(70_000, 1, dtype))
    assert result.sum(dtype=np.float32) == pytest.approx(1, abs=3e-3)  # 1/70,000 is subnormal in float16


def test_strided_half_sum_is_exact(target):
    x = host.full(140_000, 1, "float16")[::2]
    assert target.run(ft.sum, x, dtype="float32") == 70_000


@pytest.mark.parametrize("shape", [(20_000,), (6000, 3)], ids=["row", "column"])
def test_sum_of_equal_terms_does_not_drift(target, shape):
    """Added one after another, even these few are off by 5e-5."""
    target.check(ft.sum, host.full(shape, 0.1), 0)


LONG_SUMS = {
    "row": ((2**22,), lambda a: a, 0),
    "column": ((2**22, 2), lambda a: a, 0),
    "wide-column": ((2**15, 130), lambda a: a, 0),
    "stepped": ((2**23,), lambda a: a[::2], 0),
    "broadcast": ((1, 2), lambda a: np.broadcast_to(a, (2**22, 2)), 0),
    "unmerged-axes": ((2**20, 2, 3), lambda a: a, (0, 2)),
    "many-short-axes": ((5,) * 10, lambda a: a[(slice(4),) * 10], None),
}


@pytest.mark.parametrize("layout", LONG_SUMS)
def test_long_sums_on_every_kind_of_axis(fast_target, layout):
    shape, view, axis = LONG_SUMS[layout]
    fast_target.check(ft.sum, view(host.full(shape, 0.1)), axis)


@each(ft.mean, ft.norm, ft.var, ft.logsumexp, ft.softmax, ft.log_softmax)
def test_every_total_is_as_accurate_as_sum(fast_target, fn):
    x = host.full((2**19, 2), -2.3)
    x[::1000] = 0
    fast_target.check(fn, x, 0)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("step", [1, 2])
def test_long_half_sums_round_once(fast_target, axis, step):
    rows = host.array(host.random((3, 300_001)) + 0.1, "float16")
    fast_target.check(ft.sum, (rows if axis else rows.T.copy())[::step, ::step], axis)


def test_mean_of_more_ones_than_float32_can_count(fast_target):
    assert fast_target.run(ft.mean, np.ones((2**25, 2), np.float32), 0).tolist() == [1, 1]


def test_log_softmax_of_a_near_certain_class(softmax_target):
    x = host.full((3, 300), -np.inf)
    x[0, :2], x[1, [299, 0]], x[2] = [0, -20], [0, -20], -25
    x[2, 150] = 0
    result = softmax_target.check(ft.log_softmax, x)
    assert result[0, 0] == pytest.approx(-2.0611537e-9, rel=1e-5, abs=0)
    softmax_target.check(ft.log_softmax, x.T.copy(), 0)


def test_log_softmax_keeps_the_max_and_the_log_sum_apart(softmax_target):
    result = softmax_target.run(ft.log_softmax, host.full(3, -1e7))
    assert result == pytest.approx([-math.log(3)] * 3, rel=1e-6)


@pytest.mark.parametrize("value", [1e10, -1e30])
def test_scaling_equal_huge_logits(softmax_target, value):
    """A fused `x * scale - max` is not 0 at the max."""
    result = softmax_target.run(ft.softmax, host.full(128, value), scale=1 / 0.7)
    assert result == pytest.approx(np.full(128, 1 / 128), rel=1e-6)


@pytest.mark.parametrize("scale", [1 / 0.7, -0.3])
def test_scaling_large_logits_keeps_their_differences(softmax_target, scale):
    softmax_target.check(ft.softmax, host.random((2, 300)) + np.float32(1e4), scale=scale)


@each(*SOFTMAXES)
def test_logits_at_the_ends_of_the_range(softmax_target, fn):
    softmax_target.check(
        fn, host.array([[3e38, 3e38, 0], [-3e38, -3e38, -3.1e38], [88, 89, 90], [0, -50, -200]])
    )


def test_logsumexp_neither_overflows_nor_underflows(target):
    target.check(ft.logsumexp, host.array([[1000, 1000], [-1000, -1001], [3e38, 3e38], [0, -20]]), -1)


def test_variance_under_a_large_mean(target):
    var, mean = target.run(ft.var_mean, host.array(1e6 + np.arange(4)))
    assert (var, mean) == pytest.approx((1.25, 1e6 + 1.5), rel=1e-6)


@pytest.mark.parametrize("shape", [(4096,), (4096, 2)], ids=["row", "column"])
def test_std_under_a_large_mean(target, shape):
    x = host.random(shape) + np.float32(1e5)
    assert target.run(ft.std, x, 0) == pytest.approx(x.astype(np.float64).std(0), rel=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_variance_of_constant_data_is_exactly_zero(target, axis):
    rows = np.repeat(host.array([[0.1], [-1e6 / 3], [7e15]]), 1237, axis=1)
    assert target.run(ft.var, rows if axis else rows.T.copy(), axis).tolist() == [0, 0, 0]


def test_a_leading_outlier_spoils_neither_moment(target):
    x = host.random(3000)
    x[0] = 1e7
    target.check(ft.var_mean, x)

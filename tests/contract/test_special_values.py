"""NaN, infinities, signed zeros and ties."""

import itertools
import math

import numpy as np
import pytest
from numpy import inf, nan

import ferrum_triton as ft

from .. import host
from .functions import INDEXES, REDUCTIONS, SOFTMAXES, each, has_dtypes, spread


def special_rows(length, dtype="float32"):
    """Rows of ordinary values, with each kind of special value at the start, the middle and the end."""
    places = ([0], [length // 2], [length - 1], slice(None))
    plantings = list(itertools.product((nan, inf, -inf), places))
    x = host.random_for(ft.prod, (len(plantings) + 4, length), dtype)
    for row, (value, place) in zip(x, plantings, strict=False):
        row[place] = value
    x[-4, [0, -1]], x[-3, [0, -1]], x[-2, [0, -1]] = (inf, -inf), (inf, nan), (nan, -inf)
    return x


@each(ft.sum, ft.prod, ft.max, ft.min, *INDEXES, ft.var_mean, ft.logsumexp)
@pytest.mark.parametrize("axis", [0, 1])
def test_special_values_in_reductions(target, fn, axis):
    x = special_rows(131) if axis else special_rows(131).T.copy()
    if fn is ft.var_mean:  # the mean that comes with a NaN variance may be NaN where `mean` is infinite
        assert np.isnan(target.run(fn, x, axis)[0]).tolist() == [True] * 15 + [False]
    else:
        target.check(fn, x, axis)


@each(*SOFTMAXES)
@pytest.mark.parametrize("axis", [0, 1])
def test_special_values_in_softmax(softmax_target, fn, axis):
    rows = special_rows(131)
    softmax_target.check(fn, rows if axis else rows.T.copy(), axis)


@spread(
    "fn, dtype",
    [
        *((fn, "float32") for fn in (ft.mean, ft.var, ft.std, ft.norm)),
        *itertools.product((ft.max, ft.argmin, ft.logsumexp, ft.softmax), ("float16", "bfloat16", "float64")),
    ],
    has_dtypes,
)
def test_special_values_in_other_functions_and_dtypes(chosen, fn, dtype):
    chosen.check(fn, special_rows(40, dtype), -1)


@pytest.mark.parametrize("ord", [1, math.inf])
def test_special_values_in_norms(target, ord):
    target.check(ft.norm, special_rows(40), -1, ord=ord)


@pytest.mark.parametrize(
    ("fn", "expected"),
    [(ft.max, [nan, nan]), (ft.min, [nan, nan]), (ft.argmax, [1, 0]), (ft.argmin, [1, 0])],
    ids=["max", "min", "argmax", "argmin"],
)
def test_the_first_nan_wins(target, fn, expected):
    x = host.array([[2, nan, 7, nan], [nan, 6, 8, 8]])
    np.testing.assert_array_equal(target.run(fn, x, -1), expected)


@each(ft.max, ft.argmin)
def test_one_nan_in_the_last_block_of_a_long_row(target, fn):
    x = host.random(9001)
    x[-2] = nan
    target.check(fn, x)


def test_ties_across_blocks_and_splits(target):
    x = host.full(70_000, 0)
    x[[1023, 1024, 69_999]] = 1
    assert target.run(ft.argmax, x) == 1023


@each(*INDEXES)
@pytest.mark.parametrize(
    ("view", "axis"),
    [(lambda a: a, 0), (lambda a: a.transpose(2, 0, 1), None), (lambda a: a[::-1, :, ::-1], None)],
    ids=["columns", "permuted", "reversed"],
)
def test_ties_go_to_the_lowest_logical_index(target, fn, view, axis):
    x = host.array(host.random_for(ft.any, (40, 5, 6)) * (1 if fn is ft.argmax else -1))
    target.check(fn, view(x), axis)


@each(*INDEXES)
def test_rows_of_the_identity_or_of_signed_zeros_give_index_zero(target, fn):
    x = host.array([[-inf] * 37, [inf] * 37, [-0.0] + [0.0] * 36, [0.0] + [-0.0] * 36])
    assert target.run(fn, x, -1).tolist() == [0, 0, 0, 0]


@spread("fn, dtype", itertools.product((ft.any, ft.all), host.FLOATS), has_dtypes)
def test_truth_of_special_values(chosen, fn, dtype):
    x = host.array([[nan, nan], [inf, -inf], [-0.0, 0.0], [-0.0, nan], [1e-4, -1e-4]], dtype)
    assert chosen.run(fn, x, -1).tolist() == [True, True, False, fn is ft.any, True]


@each(ft.any, ft.all)
def test_truth_of_integers_whose_low_bits_are_zero(default_target, fn):
    assert default_target.run(fn, host.array([2**32, -(2**63), 256], "int64"))


def leading_minus_infinity():
    return host.array([-inf] * 70_000 + [0, 0])


def test_softmax_after_many_minus_infinities(softmax_target):
    result = softmax_target.run(ft.softmax, leading_minus_infinity())
    assert not result[:-2].any()
    assert result[-2:] == pytest.approx([0.5, 0.5], rel=1e-6)


def test_logsumexp_after_many_minus_infinities(target):
    assert target.run(ft.logsumexp, leading_minus_infinity()) == pytest.approx(math.log(2), rel=1e-6)


@pytest.mark.parametrize("length", [1, 127, 128, 129, 70_000])
def test_softmax_of_only_minus_infinity_is_nan(softmax_target, length):
    assert np.isnan(softmax_target.run(ft.softmax, host.full(length, -inf))).all()


@each(ft.max, ft.argmax, ft.logsumexp)
def test_padding_is_below_every_value(target, fn):
    target.check(fn, host.array(-1e25 * (2 + np.cos(np.arange(45)))))


def test_padding_is_below_every_logit(softmax_target):
    softmax_target.check(ft.softmax, host.full(45, -1e25))


@each(*REDUCTIONS, *SOFTMAXES)
def test_the_input_is_left_alone(default_target, fn):
    values = special_rows(40)
    x = default_target.array(values)
    default_target.call(fn, x, -1)
    np.testing.assert_array_equal(default_target.read(x), values)

"""A mask selects: what lies under False never reaches the result."""

import itertools
import math

import numpy as np
import pytest
from numpy import inf, nan

import ferrum_triton as ft

from .. import host, oracle
from .functions import INDEXES, REDUCTIONS, SOFTMAXES, each, spread


def poisoned(fn, axis):
    """Six slices along `axis`, from all masked to not at all, with special values under the mask."""
    x, mask = host.random_for(fn, (6, 140)), host.random((6, 140), "bool", seed=2)
    mask[0], mask[1, :-1], mask[1, -1], mask[-1] = False, False, True, True
    x[~mask] = np.resize([nan, inf, -inf, 1e30], np.count_nonzero(~mask))
    return (x, mask) if axis else (x.T.copy(), mask.T.copy())


@each(*REDUCTIONS, ft.entropy)
@pytest.mark.parametrize("axis", [0, 1])
def test_masked_reductions(target, fn, axis):
    x, mask = poisoned(fn, axis)
    target.check(fn, x, axis, mask=mask)


@each(*SOFTMAXES)
@pytest.mark.parametrize("axis", [0, 1])
def test_masked_softmax(softmax_target, fn, axis):
    x, mask = poisoned(fn, axis)
    result = softmax_target.check(fn, x, axis, mask=mask)
    assert (result[~mask] == (0 if fn is ft.softmax else -inf)).all()


def test_logsumexp_ignores_large_and_nan_slots(target):
    assert target.run(ft.logsumexp, host.array([1, 200, nan]), mask=np.array([True, False, False])) == 1


@each(*SOFTMAXES)
def test_masked_slots_stay_zero_in_a_row_that_is_nan(softmax_target, fn):
    x = host.array([[nan, 1, 2], [inf, 1, 2], [-inf, -inf, 2]])
    softmax_target.check(fn, x, mask=np.array([True, True, False]))


MASKS = {
    "per-column": lambda: host.random(24, "bool"),
    "per-row": lambda: host.random((3, 5, 1), "bool"),
    "causal": lambda: np.tri(5, 24, 9, dtype=bool),
    "transposed": lambda: host.random((24, 5, 3), "bool").T,
    "offset": lambda: host.random((3, 1, 25), "bool")[..., 1:],
    "expanded": lambda: np.broadcast_to(host.random((3, 1, 24), "bool"), (3, 5, 24)),
    "0-d": lambda: np.array(True),
}


@pytest.mark.parametrize("mask", MASKS)
def test_mean_counts_a_broadcast_mask(target, mask):
    target.check(ft.mean, host.random((3, 5, 24)), (0, 2), mask=MASKS[mask]())


@pytest.mark.parametrize("mask", MASKS)
def test_softmax_under_a_broadcast_mask(softmax_target, mask):
    softmax_target.check(ft.softmax, host.random((3, 5, 24)), mask=MASKS[mask]())


@spread("fn, dtype", itertools.product((ft.max, ft.min), ("bool", *host.INTEGERS, "float16")))
def test_a_fully_masked_extreme_is_the_types_own_limit(chosen, fn, dtype):
    chosen.check(fn, host.random((2, 9), dtype), -1, mask=np.array([[False], [True]]))


@spread("fn, dtype", itertools.product((ft.sum, ft.prod, ft.mean, ft.logsumexp), ("bool", "int16", "uint64")))
def test_masked_integers(chosen, fn, dtype):
    chosen.check(fn, host.random_for(fn, (3, 9), dtype), -1, mask=np.tri(3, 9, -1, dtype=bool))


def test_masked_mean_counts_past_float32s_integers(fast_target):
    x = np.broadcast_to(host.array([3]), (2**25 + 2,))
    assert math.isclose(fast_target.run(ft.mean, x, mask=np.ones(1, bool)), 3, rel_tol=1e-6)


@each(*INDEXES)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint64", "bool"])
def test_a_kept_element_wins_even_if_it_is_the_identity(target, fn, dtype):
    x = host.random((3, 70), dtype)
    x[:] = oracle.limits(dtype)[fn is ft.argmin]
    mask = np.arange(70) >= np.array([[0], [67], [70]])
    assert target.check(fn, x, -1, mask=mask).tolist() == [0, 67, 0]
    assert target.check(fn, x, mask=mask[1]) == 67


@pytest.mark.parametrize("order", [1, inf])
def test_masked_norms_of_other_orders(target, order):
    x, mask = poisoned(ft.norm, 1)
    assert target.check(ft.norm, x, 1, mask=mask, ord=order)[0] == 0


@pytest.mark.parametrize("correction", [-1, 1, 2.5])
def test_a_masked_variance_corrects_the_count_of_what_is_kept(default_target, correction):
    x, mask = poisoned(ft.var, 1)
    default_target.check(ft.var_mean, x, 1, mask=mask, correction=correction)


@pytest.mark.parametrize("mask", MASKS)
def test_a_variance_counts_a_broadcast_mask_and_stays_accurate_far_from_zero(target, mask):
    target.check(ft.var, 30000 + host.random((3, 5, 24)), (0, 2), mask=MASKS[mask]())


def test_masked_constant_data_has_no_variance(target):
    assert target.run(ft.var, host.full(300, 3e38), mask=np.arange(300) > 200) == 0


@spread("fn, dtype", itertools.product((ft.any, ft.all, ft.var, ft.norm), ("bool", "int16", "bfloat16")))
def test_other_masked_reductions_of_other_types(chosen, fn, dtype):
    chosen.check(fn, host.random((3, 9), dtype), -1, mask=np.tri(3, 9, -1, dtype=bool))

"""Every element type, and the type of every result."""

import itertools
import math

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from .functions import INDEXES, MOMENTS, REDUCTIONS, SOFTMAXES, TYPED, each, has_dtypes, spread

EVERY_PAIR = [*itertools.product(REDUCTIONS, host.DTYPES), *itertools.product(SOFTMAXES, host.FLOATS)]


@spread("fn, dtype", EVERY_PAIR, has_dtypes)
def test_every_function_on_every_dtype(chosen, fn, dtype):
    axis = EVERY_PAIR.index((fn, dtype)) % 2
    chosen.check(fn, host.random_for(fn, (19, 48), dtype), axis)


@spread(
    "fn, dtype, result",
    [
        *((fn, "float16", "float32") for fn in (*TYPED, *SOFTMAXES)),
        *((fn, "float32", "bfloat16") for fn in (ft.sum, ft.var_mean, ft.softmax)),
        *((fn, "float32", "float64") for fn in (ft.sum, ft.std, ft.logsumexp, ft.log_softmax)),
        *((fn, "float64", "float32") for fn in (ft.mean, ft.softmax)),
        (ft.softmax, "bfloat16", "float16"),
        (ft.sum, "int32", "float32"),
        (ft.sum, "int32", "int8"),
        (ft.sum, "int8", "uint64"),
        (ft.sum, "bool", "int32"),
        (ft.prod, "uint8", "uint16"),
        (ft.mean, "int64", "float64"),
        (ft.mean, "uint8", "float16"),
    ],
    has_dtypes,
)
def test_dtype_names_the_result(chosen, fn, dtype, result):
    chosen.check(fn, host.random_for(fn, (5, 200), dtype), -1, dtype=result)


def test_dtype_may_be_the_frameworks_object(default_target):
    x = host.random((3, 8), "float16")
    result = default_target.run(ft.sum, x, -1, dtype=default_target.arrays.dtype("float32"))
    assert result.dtype == np.float32
    assert result.tobytes() == default_target.run(ft.sum, x, -1, dtype="float32").tobytes()


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return host.array([[high - 1, high, low + 1, low, high // 2 + 1], [low] * 5, [high] * 5], dtype)


@spread(
    "fn, dtype",
    [
        *itertools.product((ft.sum, ft.max, ft.argmin), host.INTEGERS),
        *itertools.product(
            (ft.prod, ft.min, ft.argmax, ft.mean, ft.norm), ("int8", "int64", "uint32", "uint64")
        ),
    ],
)
def test_integers_at_their_limits(chosen, fn, dtype):
    options = {"ord": 1} if fn is ft.norm else {}
    chosen.check(fn, extremes(dtype), -1, **options)


def test_integer_totals_wrap_at_64_bits_and_not_before(target):
    assert target.run(ft.sum, host.full(300, 127, "int8")) == 38100
    assert target.run(ft.sum, host.array([2**63 - 1, 2], "int64")) == -(2**63) + 1
    assert target.run(ft.prod, host.full(41, 3, "int8")) == (3**41 + 2**63) % 2**64 - 2**63


@each(*INDEXES)
def test_index_of_64_bit_integers_that_float64_cannot_tell_apart(target, fn):
    target.check(fn, host.array([2**62 + 1, 2**62 + 2, 2**62], "int64"))


@pytest.mark.parametrize("ord", [1, 2, math.inf])
def test_norm_of_the_lowest_integer_does_not_wrap(default_target, ord):
    assert default_target.run(ft.norm, host.array([-128, 0], "int8"), ord=ord) == 128


@spread("fn, dtype", itertools.product(MOMENTS, ("int32", "int64", "uint32")))
def test_spread_of_large_integers(chosen, fn, dtype):
    result = chosen.run(fn, host.array(1_700_000_001 + np.tile(np.arange(4), 50), dtype))
    value = result[0] if fn is ft.var_mean else result
    assert value == pytest.approx(1.25**0.5 if fn is ft.std else 1.25, rel=1e-5)


@spread("fn, dtype", [(fn, "float64") for fn in (*TYPED, ft.max, *INDEXES, ft.all, *SOFTMAXES)], has_dtypes)
def test_float64_is_never_narrowed(chosen, fn, dtype):
    steps = np.array([1, 3, 0, 2]) * 2.0**-30
    chosen.check(fn, host.array([1 + steps, 1e-60 * (1 + steps), 1e60 * (1 + steps)], dtype), -1)


@each(ft.mean, ft.std, ft.norm, ft.logsumexp)
def test_float16_stays_float32_until_the_end(target, fn):
    """The totals here are far past float16's range, and the results are inside it."""
    x = host.array(np.tile([3000, 1000], 150), "float16")
    assert np.isfinite(target.check(fn, x))


def test_bfloat16_rounds_once_to_nearest(target):
    if "bfloat16" not in target.dtypes:
        pytest.skip("NumPy has bfloat16 only with ml_dtypes")
    x = host.array([[256, 1, 0.5], [256, 1, 0], [258, 1, 0], [256, 0.5, 0.25]], "bfloat16")
    assert target.run(ft.sum, x, -1).tolist() == [258, 256, 260, 256]


def test_a_result_past_float16s_range_is_infinite(default_target):
    assert default_target.run(ft.sum, host.full(3, -60000, "float16")) == -np.inf


@spread("fn, dtype", [(ft.sum, "int16"), (ft.sum, "uint16")], has_dtypes)
def test_a_sum_of_narrow_integers_may_pass_32_bits(chosen, fn, dtype):
    chosen.check(fn, host.array(np.full(2**16 + 9, np.iinfo(dtype).max), dtype), 0)

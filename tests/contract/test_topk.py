"""topk and topk_logprobs. On a GPU, slices longer than 4,096 go by the maxima of their blocks."""

import math

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from ..oracle import limits
from ..targets import all_targets

INF, NAN = math.inf, math.nan


@pytest.fixture(
    params=[t for t in all_targets() if not (t.config or "tiled" in t.name)], ids=lambda t: t.name
)
def untiled(request):
    """The default targets, less those whose tiny tiles would take long over these rows."""
    return request.param


def tied(shape, dtype="float32", seed=0):
    """A few dozen distinct values."""
    return host.array(np.round(8 * host.random(shape, seed=seed)), dtype)


def test_every_config(target):
    x = tied((3, 4501))
    target.check(ft.topk, x, k=5)
    target.check(ft.topk, x.T, axis=0, k=9, largest=False)
    target.check(ft.topk_logprobs, x, k=5)


@pytest.mark.parametrize("dtype", host.DTYPES)
def test_every_type_to_its_limits(untiled, dtype):
    if dtype not in untiled.dtypes:
        pytest.skip(f"no {dtype} here")
    x = host.random((2, 4200), dtype)
    x[0, 3], x[0, -1], x[1, 70], x[1, 7] = (*limits(dtype), *limits(dtype))
    untiled.check(ft.topk, x, k=6)
    untiled.check(ft.topk, x[:, :40], k=40, largest=False)
    if dtype in host.FLOATS:
        untiled.check(ft.topk_logprobs, host.random((2, 4200), dtype), k=6)


def hard_rows(length):
    rising = np.linspace(-1, 1, length)
    rows = np.stack([rising, -rising, 0 * rising, np.arange(length) % 3, *tied((5, length))])
    rows[4], rows[5, :-3], rows[6, 5::97], rows[7, 9::50], rows[8] = -INF, -INF, NAN, INF, -NAN
    return host.array(rows)


@pytest.mark.parametrize(("length", "k"), [(70, 33), (4283, 20)])
def test_sorted_constant_tied_and_special_rows(untiled, length, k):
    x = hard_rows(length)
    untiled.check(ft.topk, x, k=k)
    untiled.check(ft.topk, x, k=k, largest=False)
    untiled.check(ft.topk_logprobs, x, k=k)


@pytest.mark.parametrize(
    ("length", "k"), [(1, 1), (1024, 1024), (2000, 2), (65601, 1000), (64 * 4096 + 65, 3)]
)
def test_the_ends_of_the_range(untiled, length, k):
    x = host.random(length, "float16")
    x[-1] = 9
    untiled.check(ft.topk_logprobs if length > 9999 else ft.topk, x, k=k)


@pytest.mark.parametrize(
    ("view", "axis"),
    [
        pytest.param(lambda x: x[:, :, 3:-1], -1, id="shifted"),
        pytest.param(lambda x: x[::-1, :, 1::2], 2, id="stepped"),
        pytest.param(lambda x: np.ascontiguousarray(x.transpose(0, 2, 1)), 1, id="columns"),
        pytest.param(lambda x: x.transpose(2, 1, 0), 0, id="transposed"),
        pytest.param(lambda x: x[:, :, :30].T, 0, id="short-columns"),
        pytest.param(lambda x: np.broadcast_to(x[:1, :, :1], x.shape), -1, id="broadcast"),
    ],
)
def test_any_axis_and_strides(untiled, view, axis):
    x = view(tied((2, 2, 8400), "float16"))
    untiled.check(ft.topk, x, axis=axis, k=4)
    untiled.check(ft.topk_logprobs, np.moveaxis(x, axis, -1), k=4)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": -2}, {"scale": 0}, {"scale": 3, "softcap": 5}, {"scale": host.array([[0.5], [-1], [2]])}],
    ids=["plain", "negative", "zero", "softcap", "per-row"],
)
def test_scale_softcap_and_a_mask_that_leaves_too_few(untiled, options):
    x, mask = tied((3, 4200)), host.random((3, 4200), "bool")
    mask[1, :-4], mask[2] = False, False
    x[~mask] = NAN
    if "softcap" in options:
        x[1, -1], mask[1, -1] = -INF, True
    untiled.check(ft.topk_logprobs, x, k=7, mask=mask, **options)


def test_a_few_ties_and_nans_among_the_best(fast_target):
    x = host.random((9, 300, 2), "float16")
    x[:, [250, 7]], x[0, [99, 3]] = 9, NAN
    for view in (x, x.transpose(2, 1, 0)):
        values, indices = fast_target.check(ft.topk, view, k=20, axis=1)
        assert values.flags.c_contiguous
        assert indices[0, :4, 0].tolist() == [3, 99, 7, 250]


def test_a_whole_vocabulary(fast_target):
    x = host.array(3 * host.random((3, 151936)), "float16")
    fast_target.check(ft.topk_logprobs, x, k=64, scale=1 / 0.7)


def test_empty_results(untiled):
    for shape, k in [((2, 5), 0), ((0, 5), 3), ((2, 0), 0)]:
        untiled.check(ft.topk, host.random(shape), k=k)
        untiled.check(ft.topk_logprobs, host.random(shape), k=k)


def test_a_row_has_the_same_bits_in_any_batch_and_layout(untiled):
    x = host.random((4, 16401), "float16")
    with ft.batch_invariant():
        alone = untiled.run(ft.topk_logprobs, x[3].copy(), 9)
        for batch in (x, np.asfortranarray(x)):
            for own, together in zip(alone, untiled.run(ft.topk_logprobs, batch, 9), strict=True):
                np.testing.assert_array_equal(own, together[3])


@pytest.mark.parametrize(
    ("fn", "arguments", "error", "message"),
    [
        (ft.topk, {"k": 6}, ValueError, r"k must be at most the length of axis 1, 5; got k=6"),
        (ft.topk, {"k": 4, "dim": 0}, ValueError, r"axis 0, 3; got k=4"),
        (ft.topk_logprobs, {"k": 6}, ValueError, "k must be at most the length"),
        (ft.topk, {"k": -1}, ValueError, "k must be from 0 to 1024; got -1"),
        (ft.topk_logprobs, {"k": 1025}, ValueError, "k must be from 0 to 1024"),
        (ft.topk, {"k": 2.0}, TypeError, "k must be an integer; got float"),
        (ft.topk, {"k": True}, TypeError, "k must be an integer; got bool"),
        (ft.topk, {"k": 1, "axis": (0, 1)}, TypeError, "topk takes one axis"),
        (ft.topk, {"k": 1, "axis": None}, TypeError, "topk takes one axis"),
        (ft.topk, {"k": 1, "axis": 2}, ft.AxisError, "axis 2 is out of range"),
        (ft.topk, {"k": 1, "largest": "no"}, TypeError, "largest must be True or False"),
    ],
)
def test_bad_arguments(fast_target, fn, arguments, error, message):
    with pytest.raises(error, match=message):
        fast_target.run(fn, host.random((3, 5)), **arguments)

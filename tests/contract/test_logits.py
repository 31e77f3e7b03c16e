"""entropy, token_logprobs and cross_entropy. Each backend's own tests force the configs of their kernels."""

import math

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host

INF, NAN = math.inf, math.nan


def ids(shape, classes, dtype="int64"):
    return host.array(np.random.default_rng(1).integers(0, classes, shape), dtype)


def check_all(target, x, **options):
    tokens = ids(x.shape[:-1], x.shape[-1])
    target.check(ft.token_logprobs, x, tokens=tokens, with_entropy=True, **options)
    target.check(ft.cross_entropy, x, targets=tokens, label_smoothing=0.1, reduction="none", **options)


@pytest.mark.parametrize("dtype", host.FLOATS)
def test_halves_give_float32(default_target, dtype):
    if dtype not in default_target.dtypes:
        pytest.skip(f"no {dtype} here")
    x = host.array(4 * host.random((3, 301)), dtype)
    default_target.check(ft.token_logprobs, x, tokens=ids(3, 301), with_entropy=True)
    default_target.check(ft.cross_entropy, x, targets=ids(3, 301))


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda x: x[:, :-1], id="shifted"),
        pytest.param(lambda x: x.transpose(0, 2, 1), id="transposed"),
        pytest.param(lambda x: x[::-1, :, 1::2], id="stepped"),
        pytest.param(lambda x: np.broadcast_to(x[:1], x.shape), id="broadcast"),
        pytest.param(lambda x: x[1, 2], id="one-row"),
    ],
)
def test_views(default_target, view):
    check_all(default_target, view(host.random((2, 5, 37))))


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_several_tokens_for_each_row_from_a_view(default_target, dtype):
    default_target.check(
        ft.token_logprobs, host.random((2, 3, 37)), tokens=ids((2, 4, 9), 37, dtype)[:, 1:, ::2]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 1 / 0.7},
        {"scale": -2},
        {"scale": 0},
        {"scale": 3, "softcap": 5},
        {"scale": host.array([[0.5], [-1], [2]])},
    ],
    ids=["temperature", "negative", "zero", "softcap", "per-row"],
)
def test_scale_and_softcap(default_target, options):
    x = host.random((3, 37))
    default_target.check(ft.token_logprobs, x, tokens=ids(3, 37), with_entropy=True, **options)


@pytest.mark.parametrize(
    ("axis", "keepdims"), [(-1, False), (0, True), ((0, 2), False), (None, False), ((), False)]
)
def test_entropy_over_any_axes(default_target, axis, keepdims):
    default_target.check(ft.entropy, host.random((3, 4, 5)), axis, keepdims=keepdims)


@pytest.mark.parametrize(
    "options",
    [
        {"reduction": "sum"},
        {"label_smoothing": 1},
        {"z_loss": 0.01, "reduction": "none"},
        {"z_loss": 0.01, "label_smoothing": 0.2, "softcap": 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_an_ignored_row_adds_nothing_whatever_it_holds(default_target, options):
    x = host.random((4, 37))
    x[1] = NAN
    loss = default_target.check(
        ft.cross_entropy, x, targets=np.array([3, 7, 36, 0]), ignore_index=7, **options
    )
    assert np.isfinite(loss).all()


@pytest.mark.parametrize("shape", [(37,), (4, 37), (4, 1)], ids=["classes", "each", "rows"])
@pytest.mark.parametrize(
    "options", [{}, {"scale": -2, "softcap": 3, "ignore_index": 0}], ids=["plain", "all"]
)
def test_a_masked_token_is_impossible(default_target, shape, options):
    mask = np.arange(math.prod(shape)).reshape(shape) % 3 != 1
    x, tokens = host.array(np.where(mask, host.random((4, 37)), NAN)), np.tile([0, 1, 2, 36, 37], (4, 1))
    log_p, _ = default_target.check(
        ft.token_logprobs, x, tokens=tokens, mask=mask, with_entropy=True, **options
    )
    assert (log_p[0, 1] == -INF) == (shape[-1] > 1)


def test_an_ignored_token_gives_0_whatever_its_row_holds(default_target):
    x, tokens = host.array([[NAN, 0], [0, 0], [0, 0]]), np.array([-100, -100, 1])
    log_p = default_target.run(ft.token_logprobs, x, tokens=tokens, ignore_index=-100)
    np.testing.assert_allclose(log_p, [0, 0, -math.log(2)], 1e-6)
    nothing = default_target.run(ft.token_logprobs, x[:, :0], tokens=tokens, ignore_index=1)
    np.testing.assert_array_equal(nothing, [NAN, NAN, 0])


def test_nothing_left_to_average_is_nan(default_target):
    assert np.isnan(default_target.run(ft.cross_entropy, host.random((2, 5)), targets=np.array([-100, -100])))


def test_a_token_out_of_range_spoils_its_row_alone(default_target):
    x, tokens = host.full((5, 5), 0), np.array([0, 5, -1, 2**32, -(2**63)])
    wanted = [math.log(5), NAN, NAN, NAN, NAN]
    np.testing.assert_allclose(
        default_target.run(ft.cross_entropy, x, targets=tokens, reduction="none"), wanted, 1e-6
    )
    np.testing.assert_allclose(-default_target.run(ft.token_logprobs, x, tokens=tokens), wanted, 1e-6)


def test_special_rows(default_target):
    x = host.random((7, 70))
    x[0, :68], x[1], x[2, 69], x[3, 5], x[4], x[5, 1:] = -INF, -INF, NAN, INF, -1e7, -20
    x[6] += 1e5
    check_all(default_target, x)


def test_a_whole_vocabulary_in_half_precision(fast_target):
    check_all(fast_target, host.array(3 * host.random((3, 151936)), "float16"))


def test_a_large_softcap_loses_nothing(fast_target):
    check_all(fast_target, host.array(40 * host.random((30, 500))), softcap=50)


def test_empty_inputs(default_target):
    run, none, two = default_target.run, np.zeros(0, np.int64), np.array([0, -100])
    assert run(ft.entropy, host.random((0, 5))).shape == (0,)
    assert run(ft.token_logprobs, host.random((0, 5)), tokens=none).shape == (0,)
    assert run(ft.token_logprobs, host.random((2, 5)), tokens=none.reshape(2, 0)).shape == (2, 0)
    assert run(ft.cross_entropy, host.random((0, 5)), targets=none, reduction="sum") == 0
    assert np.isnan(run(ft.cross_entropy, host.random((0, 5)), targets=none))
    assert np.isnan(run(ft.token_logprobs, host.random((2, 0)), tokens=two)).all()
    np.testing.assert_array_equal(
        run(ft.cross_entropy, host.random((2, 0)), targets=two, reduction="none"), [NAN, 0]
    )


def test_explain_lists_every_launch(default_target):
    x, tokens = default_target.array(host.random((6, 40))), default_target.array(ids(6, 40))
    explanations = [
        default_target.explain(ft.entropy, x),
        default_target.explain(ft.token_logprobs, x, tokens),
        default_target.explain(ft.cross_entropy, x, tokens),
    ]
    assert [len(explanation.kernels) for explanation in explanations] == [1, 2, 3]
    assert {explanation.backend for explanation in explanations} == {default_target.backend}
    assert str(explanations[2]).startswith("cross_entropy of float32[6, 40]")


_X, _IDS = host.random((3, 5)), ids(3, 5)
_BAD = {
    "shape": (
        ft.cross_entropy,
        _X,
        {"targets": ids(4, 5)},
        ValueError,
        r"targets must.*\(3,\); got shape \(4,\)",
    ),
    "two-targets": (ft.cross_entropy, _X, {"targets": ids((3, 2), 5)}, ValueError, "targets must have"),
    "rows": (ft.token_logprobs, _X, {"tokens": ids((2, 1), 5)}, ValueError, r"tokens must.*plus \(k,\)"),
    "floats": (
        ft.cross_entropy,
        _X,
        {"targets": _X[:, 0]},
        TypeError,
        "targets must be class indices.*float32",
    ),
    "bools": (ft.token_logprobs, _X, {"tokens": _IDS > 0}, TypeError, "tokens must be class indices.*bool"),
    "list": (ft.token_logprobs, _X, {"tokens": [0, 1, 2]}, TypeError, "tokens must be a .*got list"),
    "none": (ft.cross_entropy, _X, {"targets": None}, TypeError, "targets must be a .*got NoneType"),
    "ignored": (ft.token_logprobs, _X, {"tokens": _IDS, "ignore_index": 0.5}, TypeError, "ignore_index must"),
    "integer-x": (ft.entropy, _IDS, {}, TypeError, "entropy needs a floating-point x"),
    "integer-logits": (
        ft.cross_entropy,
        _IDS,
        {"targets": ids((), 3)},
        TypeError,
        "cross_entropy needs a float",
    ),
    "0-d": (ft.token_logprobs, host.array(1), {"tokens": _IDS}, ValueError, "last axis of classes"),
    "axis": (ft.entropy, _X, {"axis": 2}, ft.AxisError, "axis 2 is out of range"),
    "scale": (ft.entropy, _X, {"scale": _X}, ValueError, "scale must broadcast"),
    "no-scale": (ft.entropy, _X, {"scale": None}, TypeError, "scale must be a number"),
    **{
        f"{name}={value}": (ft.cross_entropy, _X, {"targets": _IDS, name: value}, error, f"{name} must")
        for name, value, error in [
            ("label_smoothing", -0.1, ValueError),
            ("label_smoothing", 1.5, ValueError),
            ("label_smoothing", NAN, ValueError),
            ("z_loss", -1, ValueError),
            ("softcap", 0, ValueError),
            ("reduction", "average", ValueError),
            ("ignore_index", 1.0, TypeError),
            ("ignore_index", 2**63, ValueError),
        ]
    },
}


@pytest.mark.parametrize("case", _BAD)
def test_bad_arguments(fast_target, case):
    fn, x, arguments, error, message = _BAD[case]
    with pytest.raises(error, match=message):
        fast_target.run(fn, x, **arguments)

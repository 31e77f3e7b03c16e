"""The kernels of the primitives, on each walk and variant, against the portable path in float64."""

import os
from unittest import mock

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host, primitives
from ..primitives import Logits, Weights
from ..targets import MLXArrays

mx = pytest.importorskip("mlx.core")

pytestmark = [pytest.mark.usefixtures("metal"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ARRAYS = MLXArrays()
STREAM = ft.Config(block_kept=2, block_reduced=8, warps=1)
SPLIT = ft.Config(variant="split", split=3, block_kept=8, block_reduced=256, warps=3)
LAYOUTS = [((1, 3), (1,)), ((7, 301), (1,)), ((3, 61, 6), (1,)), ((5, 3, 9), (0, 2))]
CONFIGS = pytest.mark.parametrize("config", [None, STREAM, SPLIT], ids=["heuristic", "stream", "split"])


def convert(value, change):
    if isinstance(value, (Logits, Weights)):
        return type(value)(*(convert(field, change) for field in value))
    return change(value) if isinstance(value, np.ndarray) else value


def in_float64(primitive, *arguments):
    def widen(values):
        return values.astype(np.float64) if values.dtype.kind == "f" else values

    with mock.patch.dict(os.environ, FERRUM_BACKEND="cpu"):
        return primitive(*("float64" if type(a) is str else convert(a, widen) for a in arguments))


def check(config, primitive, *arguments, rounding=0.0, floor=2e-6):
    """`floor` is the error allowed where terms of about 1 cancel."""
    with ft.use_config(config):
        results = primitive(*(convert(argument, ARRAYS.from_host) for argument in arguments))
    wanted = in_float64(primitive, *arguments)
    if not isinstance(wanted, tuple):
        results, wanted = (results,), (wanted,)
    results = [ARRAYS.to_host(result) for result in results]
    for result, want in zip(results, wanted, strict=True):
        assert result.shape == want.shape
        np.testing.assert_allclose(result, want, rtol=1e-5 + rounding, atol=floor)
    return results if len(results) > 1 else results[0]


def per_slice(shape, axes, seed):
    return host.random([1 if axis in axes else size for axis, size in enumerate(shape)], seed=seed)


def strided(shape, dtype="float32", seed=0):
    """A view with gaps, whose first axis runs backwards."""
    return host.random((*shape[:-1], shape[-1] + 3), dtype, seed)[::-1, ..., 1:-2]


def state_of(logits, axes):
    return [host.array(part) for part in in_float64(primitives.stats, primitives.STATS, logits, axes)]


def hard_rows(length=70):
    rows = host.random((8, length))
    rows[0] = -np.inf
    rows[1, :-2] = -np.inf
    rows[2, -1] = np.inf
    rows[3, [0, -1]] = np.inf, np.nan
    rows[4] = -1e7
    rows[5, 1:] = np.finfo(np.float32).min
    rows[6] = np.nan
    return rows


STATS = [primitives.STATS, primitives.STATS_LOGSUMEXP, primitives.STATS_ENTROPY, primitives.STATS_MEAN_LOG]


@pytest.mark.parametrize("config", [STREAM, SPLIT], ids=["stream", "split"])
@pytest.mark.parametrize("op", STATS, ids=lambda op: op.name)
def test_stats(op, config):
    for shape, axes in LAYOUTS:
        check(config, primitives.stats, op, Logits(strided(shape), scale=-1.7), axes)
        check(config, primitives.stats, op, Logits(strided(shape), scale=3.0, softcap=2.0), axes)
    check(config, primitives.stats, op, Logits(hard_rows()), (1,))
    check(config, primitives.stats, op, Logits(hard_rows().T), (0,))


def test_the_mean_log_probability_is_of_the_classes_that_a_mask_keeps():
    x, mask = host.random((3, 301)), np.arange(301) > 200
    _, _, mean = check(SPLIT, primitives.stats, primitives.STATS_MEAN_LOG, Logits(x, mask), (1,))
    kept = x[:, mask].astype(np.float64)
    np.testing.assert_allclose(mean[:, 0], kept.mean(1) - np.logaddexp.reduce(kept, 1), 1e-5)


def test_the_entropy_of_a_sharp_row_keeps_its_digits():
    check(
        STREAM, primitives.stats, primitives.STATS_ENTROPY, Logits(host.array([[-20, 0, -21]])), (1,), floor=0
    )


@pytest.mark.parametrize("count", [1, 3, 40])
def test_pick(count):
    for shape in [(1,), (5,), (3, 100, 9)]:
        logits = Logits(strided(shape) if len(shape) > 1 else host.random(shape), scale=0.7, softcap=5.0)
        tokens = np.random.default_rng(0).integers(-2, shape[-1] + 2, (*shape[:-1], 2 * count))[..., ::2]
        state = state_of(logits, (len(shape) - 1,))
        check(None, primitives.pick, logits, tokens, *state)
        check(SPLIT, primitives.pick_loss, logits, tokens, *state, -1)


def test_a_token_is_not_narrowed_and_an_ignored_row_is_not_trusted():
    logits = Logits(host.array([[0, 0], [0, 0], [np.nan, 0]]))
    tokens = np.array([[2**32], [2**32 - 100], [-100]])
    loss, counted = check(None, primitives.pick_loss, logits, tokens, *state_of(logits, (1,)), -100)
    np.testing.assert_array_equal(loss.ravel(), [np.nan, np.nan, 0])
    assert counted.ravel().tolist() == [True, True, False]


@CONFIGS
def test_logits_backward(config):
    for shape, axes in LAYOUTS:
        mask = host.random(shape[1:], "bool")
        logits = Logits(strided(shape), mask, per_slice(shape, axes, 1), 2.0)
        top, log_sum = state_of(logits, axes)
        weights = {name: per_slice(shape, axes, len(name)) for name in ("weight", "log_weight")}
        extras = Weights(top=top, log_sum=log_sum, offset=per_slice(shape, axes, 2), **weights)
        gradient = check(config, primitives.logits_backward, logits, axes, extras)
        assert not np.where(mask, 0, gradient).any()


@CONFIGS
@pytest.mark.parametrize("count", [1, 50])
def test_logits_backward_adds_every_token_once(config, count):
    """Among these, tokens repeat and lie out of range, and a single class makes the walk one of columns."""
    for shape in [(9, 1), (2, 3, 5), (3, 1100)]:
        logits, axes = Logits(strided(shape, "bfloat16"), scale=-0.5), (len(shape) - 1,)
        tokens = np.random.default_rng(0).integers(-1, shape[-1] + 1, (*shape[:-1], count), np.int32)
        top, log_sum = state_of(logits, axes)
        weights = {"weight": per_slice(shape, axes, 1), "token_weights": host.random(tokens.shape)}
        extras = Weights(tokens=tokens, top=top, log_sum=log_sum, **weights)
        check(config, primitives.logits_backward, logits, axes, extras, rounding=2**-8)


def test_logits_backward_selects_its_zeros():
    logits = Logits(hard_rows(), host.full(70, True, "bool"), host.full((8, 1), 1), None)
    top, log_sum = state_of(logits, (1,))
    weight = host.array([[1], [1], [0], [0], [1], [1], [0], [0]])
    extras = Weights(top=top, log_sum=log_sum, weight=weight, log_weight=2 * weight, offset=0 * weight)
    with ft.use_config(STREAM):
        arguments = (convert(argument, ARRAYS.from_host) for argument in (logits, (1,), extras))
        gradient = ARRAYS.to_host(primitives.logits_backward(*arguments))
    assert np.isfinite(gradient).all()
    assert (gradient != 0).sum(axis=1).tolist() == [0, 2, 0, 0, 70, 1, 0, 0]


@CONFIGS
@pytest.mark.parametrize(
    ("forward", "op"),
    [(ft.softmax, primitives.SOFTMAX_BACKWARD), (ft.log_softmax, primitives.LOG_SOFTMAX_BACKWARD)],
)
def test_softmax_backward(forward, op, config):
    """The gradient is a half, from a float32 result. Masked slots hold NaN in every array."""
    for shape, axes in LAYOUTS:
        x, grad, mask = strided(shape, "float16"), strided(shape, seed=1), host.random(shape, "bool")
        logits = Logits(x, mask, per_slice(shape, axes, 2), 2.0)
        with mock.patch.dict(os.environ, FERRUM_BACKEND="cpu"):
            result = forward(x, axes, mask=mask, scale=logits.scale, softcap=2.0, dtype="float32")
        x[~mask] = grad[~mask] = result[~mask] = np.nan
        arguments = op, result, grad, logits, axes, "float16"
        gradient = check(config, primitives.softmax_backward, *arguments, rounding=2**-11)
        assert not gradient[~mask].any()


def test_softmax_backward_of_a_broadcast_gradient():
    result = host.array(np.full((3, 40), 1 / 40))
    grad = np.broadcast_to(host.random(40), result.shape)
    logits = Logits(None, scale=-2.0)
    check(
        None, primitives.softmax_backward, primitives.SOFTMAX_BACKWARD, result, grad, logits, (1,), "float32"
    )


@CONFIGS
def test_affine(config):
    for shape, axes in LAYOUTS:
        weight, centre, offset = (per_slice(shape, axes, seed) for seed in (1, 2, 3))
        check(config, primitives.affine, strided(shape), axes, weight, centre, offset)
        check(config, primitives.affine, strided(shape), axes, weight)


def test_a_value_per_slice_may_be_a_view():
    """MLX shows no strides, so nothing can have checked that these are row-major."""
    weight = np.broadcast_to(host.random((1, 6, 1))[:, ::-1], (4, 6, 1))
    x = host.random((4, 6, 5))
    result = primitives.affine(ARRAYS.from_host(x), (2,), ARRAYS.from_host(weight))
    np.testing.assert_array_equal(ARRAYS.to_host(result), x * weight)

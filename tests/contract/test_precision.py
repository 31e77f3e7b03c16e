"""Results and gradients where a plain formula cancels, overflows or underflows."""

import math

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from ..targets import all_targets

INF, NAN = math.inf, math.nan
LOWEST = float(np.finfo(np.float32).min)
CONFIDENT = host.array([[18, 0, 0], [0, 30, 1], [0.9, 0, -1], [3, 3, 0], [0, 18, 0]])
TARGETS = np.array([0, 1, 0, 1, 2])

differentiable = pytest.mark.parametrize(
    "runner",
    [t for t in all_targets() if t.config is None and t.arrays.framework != "numpy"],
    ids=lambda target: target.name,
)


def gradients(target, function, values):
    """The gradient of `function(values).sum()` by each route: fused, composite and forward mode."""

    def total(x):
        return function(x).sum()

    x = target.array(values)
    directions = [target.array(row.reshape(values.shape)) for row in np.eye(values.size, dtype=values.dtype)]
    with target.active():
        if target.arrays.framework == "torch":
            import torch

            leaf = x.clone().requires_grad_()
            found = {
                "fused": torch.autograd.grad(total(leaf), leaf)[0],
                "composite": torch.func.grad(total)(x),
                "forward": torch.vmap(lambda d: torch.func.jvp(total, (x,), (d,))[1])(
                    torch.stack(directions)
                ),
            }
        else:
            import mlx.core as mx

            forward = mx.stack([mx.jvp(total, [x], [direction])[1][0] for direction in directions])
            found = {"fused": mx.grad(total)(x), "forward": forward}
        return {route: target.read(array).reshape(values.shape) for route, array in found.items()}


def assert_gradient(target, function, values, wanted, atol=0.0, but=None):
    for route, gradient in gradients(target, function, values).items():
        if route != but:
            np.testing.assert_allclose(gradient, wanted, 1e-5, atol, err_msg=route, equal_nan=False)


def softmax(z):
    terms = np.exp(z - z.max(-1, keepdims=True), dtype=np.float64)
    return terms / terms.sum(-1, keepdims=True)


def loss_slope(z, targets):
    """`p - one_hot`, with the target's entry as minus the sum of the others."""
    chosen = np.arange(z.shape[-1]) == targets[:, None]
    others = np.where(chosen, 0, softmax(z.astype(np.float64)))
    return others - chosen * others.sum(-1, keepdims=True)


@differentiable
@pytest.mark.parametrize("name", ["cross_entropy", "token_logprobs", "with_entropy", "several", "softcap"])
def test_the_gradient_of_a_confident_row(runner, name):
    targets, wanted = runner.array(TARGETS), loss_slope(CONFIDENT, TARGETS)
    pair = runner.array(np.stack([(TARGETS + 1) % 3, TARGETS], -1))
    function = {
        "cross_entropy": lambda x: ft.cross_entropy(x, targets, reduction="sum"),
        "token_logprobs": lambda x: -ft.token_logprobs(x, targets),
        "with_entropy": lambda x: -ft.token_logprobs(x, targets, with_entropy=True)[0],
        "several": lambda x: -ft.token_logprobs(x, pair)[:, 1],
        "softcap": lambda x: ft.cross_entropy(x, targets, softcap=40, reduction="none"),
    }[name]
    if name == "softcap":
        u = np.tanh(CONFIDENT.astype(np.float64) / 40)
        wanted = loss_slope(40 * u, TARGETS) * (1 - u * u)
    assert_gradient(runner, function, CONFIDENT, wanted)


@differentiable
def test_the_gradient_of_log_softmax_on_a_confident_row(runner):
    """The fused kernels take `exp` of the saved result, as torch's do, so they are not held to this."""
    but = None if runner.backend == "cpu" else "fused"
    wanted = -loss_slope(CONFIDENT[:1], TARGETS[:1])
    assert_gradient(runner, lambda x: ft.log_softmax(x)[0, 0], CONFIDENT[:1], wanted, but=but)


@differentiable
@pytest.mark.parametrize("scale", [1, 1 / 0.7])
def test_the_entropy_of_logits_masked_with_the_lowest_float(runner, scale):
    x, token = host.array([1, 2, 0, LOWEST]), runner.array(np.array(0))
    p = softmax(x[:3].astype(np.float64) * scale)
    wanted = [*(4 * scale * p * ((p * np.log(p)).sum() - np.log(p))), 0]
    assert_gradient(runner, lambda x: 4 * ft.entropy(x, scale=scale), x, wanted)
    assert_gradient(
        runner, lambda x: 4 * ft.token_logprobs(x, token, scale=scale, with_entropy=True)[1], x, wanted
    )


def first_rows(runner, name, x):
    """A function of the scale, which uses only the first row of x."""
    x, tokens = runner.array(x), runner.array(np.zeros(len(x), np.int64))
    return {
        "token_logprobs": lambda s: ft.token_logprobs(x, tokens, scale=s)[0],
        "with_entropy": lambda s: ft.token_logprobs(x, tokens, scale=s, with_entropy=True)[1][0],
        "entropy": lambda s: ft.entropy(x, scale=s)[0],
        "softmax": lambda s: ft.softmax(x, scale=s)[0, 0],
        "log_softmax": lambda s: ft.log_softmax(x, scale=s)[0, 0],
    }[name]


def slope_by_scale(name, z, scale):
    p = softmax(z * scale)
    log_p = z[0] - p @ z
    entropy = -scale * (p @ (z - p @ z) ** 2)
    return {"softmax": p[0] * log_p, "entropy": entropy, "with_entropy": entropy}.get(name, log_p)


each_scaled = pytest.mark.parametrize(
    "name", ["token_logprobs", "with_entropy", "entropy", "softmax", "log_softmax"]
)


@differentiable
@each_scaled
def test_rows_that_nothing_uses_add_nothing_to_the_gradient_of_the_scale(runner, name):
    x = host.array([[1, 2, 0], [-INF] * 3, [0, NAN, 1], [INF, 0, 1]])
    assert_gradient(runner, first_rows(runner, name, x), host.array(1.5), slope_by_scale(name, x[0], 1.5))


@differentiable
@each_scaled
def test_the_lowest_float_adds_nothing_to_the_gradient_of_the_scale(runner, name):
    x = host.array([[1, 2, 0, LOWEST]])
    function, wanted = first_rows(runner, name, x), 3 * slope_by_scale(name, x[0, :3], 1.5)
    assert_gradient(runner, lambda s: function(3 * s), host.array(0.5), wanted)


@differentiable
@pytest.mark.parametrize("name", ["cross_entropy", "token_logprobs", "entropy", "logsumexp"])
def test_a_row_of_nan_has_a_gradient_only_if_it_is_used(runner, name):
    x, targets = host.array([[0, 0], [NAN, 1], [NAN, 1]]), runner.array(np.zeros(3, np.int64))
    function, first = {
        "cross_entropy": (lambda x: ft.cross_entropy(x, targets, reduction="none"), [-0.5, 0.5]),
        "token_logprobs": (lambda x: ft.token_logprobs(x, targets), [0.5, -0.5]),
        "entropy": (ft.entropy, [0, 0]),
        "logsumexp": (lambda x: ft.logsumexp(x, -1), [0.5, 0.5]),
    }[name]
    found = gradients(runner, lambda x: function(x)[:2], x)
    del found["forward"]  # every tangent of the sum is NaN, as the sum is
    for route, gradient in found.items():
        np.testing.assert_allclose(gradient, [first, [NAN, NAN], [0, 0]], atol=1e-6, err_msg=route)


@differentiable
@pytest.mark.parametrize("name", ["var", "std", "var_mean"])
def test_the_gradient_of_a_variance_far_from_zero(runner, name):
    near = np.array([0.25, 0.5, 0.5, 0.75, 0.25])
    slope = 2 * (near - near.mean()) / 5
    function, wanted = {
        "var": (ft.var, slope),
        "std": (ft.std, slope / (2 * near.std())),
        "var_mean": (lambda x: sum(ft.var_mean(x)), slope + 1 / 5),
    }[name]
    assert_gradient(runner, function, host.array(30000 + near), wanted)


@differentiable
@pytest.mark.parametrize("function", [ft.var, ft.std])
def test_large_constant_data_has_a_flat_variance(runner, function):
    assert_gradient(runner, function, host.full(5, 3e38), 0)


@pytest.mark.parametrize("value", [3e38, LOWEST])
def test_large_constant_data_has_no_variance(target, value):
    for shape, axis in ((5, 0), ((700, 3), 0), ((3, 700), 1)):
        variance, mean = target.run(ft.var_mean, host.full(shape, value), axis)
        np.testing.assert_array_equal(variance, 0)
        np.testing.assert_allclose(mean, value, 1e-6)


def test_a_capped_loss_keeps_its_sign_and_its_digits(default_target):
    tops = np.linspace(8, 40, 65)
    x, targets = host.array(np.stack([tops, -tops], -1)), default_target.array(np.zeros(65, np.int64))
    wanted = np.log1p(np.exp(-100 * np.tanh(tops / 50)))
    loss = default_target.run(ft.cross_entropy, x, targets, softcap=50, reduction="none")
    # Each logit is rounded to about 4e-6, and the loss is the exponential of their difference.
    np.testing.assert_allclose(loss, wanted, 3e-5)
    np.testing.assert_array_equal(default_target.run(ft.token_logprobs, x, targets, softcap=50), -loss)


@pytest.mark.parametrize("scale", [1e-46, -1e-46, 1e-40, 1e-300])
def test_a_scale_that_underflows_gives_a_uniform_distribution(default_target, scale):
    x, token = host.array([1, 2, 3]), default_target.array(np.array(0))
    results = [
        -np.log(default_target.run(ft.softmax, x, scale=scale)),
        -default_target.run(ft.log_softmax, x, scale=scale),
        -default_target.run(ft.token_logprobs, x, token, scale=scale),
        default_target.run(ft.entropy, x, scale=scale),
    ]
    np.testing.assert_allclose(np.hstack(results), math.log(3), 1e-6)

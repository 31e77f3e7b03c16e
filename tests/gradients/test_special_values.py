"""Gradients at ties, zeros, infinities and masks. The fused and the composite rules must both give these."""

import math

import pytest
import torch
from torch.testing import assert_close

import ferrum_triton as ft

INF, NAN = math.inf, math.nan
THIRD = 1 / 3


def _beside(x, values):
    """MLX's tests run these cases too."""
    return torch.tensor(values, device=x.device) if torch.is_tensor(x) else type(x)(values)


def _with(fn, name, values, **options):
    return lambda x: fn(x, **{name: _beside(x, values)}, **options)


def _dropping_bad_tokens(x):
    return ft.token_logprobs(x, _beside(x, [0, -100]))[:1]


_ENTROPY_SLOPE = -0.25 * 0.75 * math.log(3)  # by the larger of two logits that are log 3 apart

# The function, x, and the gradient of the sum of its results.
CASES = {
    "max-ties": (ft.max, [1, 3, 3, 3], [0, THIRD, THIRD, THIRD]),
    "max-nan": (ft.max, [1, NAN, 3], [0, 1, 0]),
    "min-masked-tie": (_with(ft.min, "mask", [True, False, False, True]), [1, 1, NAN, 1], [0.5, 0, 0, 0.5]),
    "max-all-masked": (_with(ft.max, "mask", [False, False]), [-INF, 1], [0, 0]),
    "norm-inf-ties": (lambda x: ft.norm(x, ord=INF, dtype="float16"), [-2.0001, 1, 2.0001], [-0.5, 0, 0.5]),
    "norm-1-zero": (lambda x: ft.norm(x, ord=1), [0, -2], [0, -1]),
    "norm-zero": (lambda x: ft.norm(x, -1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "std-constant": (lambda x: ft.std(x, -1), [[7, 7], [1, 3]], [[0, 0], [-0.5, 0.5]]),
    "var-large-mean": (ft.var, [1e6, 1e6 + 1, 1e6 + 2, 1e6 + 3], [-0.75, -0.25, 0.25, 0.75]),
    "var-no-freedom": (lambda x: ft.var(x, correction=2), [1, 2], [NAN, NAN]),
    "prod-zeros": (lambda x: ft.prod(x, -1), [[2, 0, 3], [0, 5, 0]], [[0, 6, 0], [0, 0, 0]]),
    "prod-underflow": (ft.prod, [2.0**-100, 2.0**-100], [2.0**-100, 2.0**-100]),
    "prod-masked": (_with(ft.prod, "mask", [True, False, True]), [2, NAN, 3], [3, 0, 2]),
    "mean-all-masked": (_with(ft.mean, "mask", [False, False]), [1, NAN], [0, 0]),
    "logsumexp-large": (ft.logsumexp, [-1e7] * 3, [THIRD] * 3),
    "logsumexp-masked": (_with(ft.logsumexp, "mask", [True, False, False]), [1, 200, NAN], [1, 0, 0]),
    "logsumexp-nested": (
        lambda x: ft.logsumexp(ft.logsumexp(x, 1)),
        [[-INF, -INF], [0, 0]],
        [[0, 0], [0.5, 0.5]],
    ),
    "log_softmax-masked": (
        lambda x: _with(ft.log_softmax, "mask", [[True, False, True], [False] * 3], softcap=9)(x)[:, :2],
        [[0, NAN, 0], [1, INF, NAN]],
        [[0.5, 0, -0.5], [0, 0, 0]],
    ),
    "softmax-capped-inf": (lambda x: ft.softmax(x, softcap=1)[0], [INF, -INF], [0, 0]),
    "entropy-impossible": (ft.entropy, [0, -INF, math.log(3)], [-_ENTROPY_SLOPE, 0, _ENTROPY_SLOPE]),
    "loss-large": (_with(ft.cross_entropy, "targets", 0), [-1e7] * 3, [THIRD - 1, THIRD, THIRD]),
    "loss-ignored": (
        _with(ft.cross_entropy, "targets", [-100, 1], label_smoothing=0.5, softcap=9),
        [[NAN, INF], [0, 0]],
        [[0, 0], [0.25, -0.25]],
    ),
    "loss-all-ignored": (_with(ft.cross_entropy, "targets", [-100], z_loss=0.1), [[NAN, 1]], [[0, 0]]),
    "loss-bad-target": (
        _with(ft.cross_entropy, "targets", [0, 2, -1], reduction="none"),
        [[0, 0]] * 3,
        [[-0.5, 0.5], [NAN, NAN], [NAN, NAN]],
    ),
    "token-ignored": (
        _with(ft.token_logprobs, "tokens", [[-100, -100], [0, -100]], ignore_index=-100),
        [[NAN, INF], [0, 0]],
        [[0, 0], [0.5, -0.5]],
    ),
    "token-masked": (
        lambda x: ft.token_logprobs(x, _beside(x, [0, 1]), mask=_beside(x, [True, False, True])),
        [0, NAN, 0],
        [0.5, 0, -0.5],
    ),
    "topk-ties": (lambda x: ft.topk(x, 3)[0], [1, 3, NAN, 3, 3], [0, 1, 1, 1, 0]),
    "topk-none": (lambda x: ft.topk(x, 0)[0], [1, 3], [0, 0]),
    "topk_logprobs-none": (lambda x: ft.topk_logprobs(x, 0)[0], [1, 3], [0, 0]),
    "topk_logprobs-masked": (
        lambda x: ft.topk_logprobs(x, 4, mask=_beside(x, [True, False, True, False]))[0],
        [0, NAN, math.log(3), 7],
        [0.5, 0, -0.5, 0],
    ),
    "dropped-bad-token": (_dropping_bad_tokens, [[0, 0], [1, 2]], [[0.5, -0.5], [0, 0]]),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(device, name):
    fn, values, wanted = CASES[name]
    x, wanted = (torch.tensor(array, dtype=torch.float32, device=device) for array in (values, wanted))
    result = fn(x.requires_grad_()).sum()
    for composite in (False, True):
        (grad,) = torch.autograd.grad(result, x, retain_graph=True, create_graph=composite)
        assert_close(grad, wanted, rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "name",
    [
        "norm-zero",
        "std-constant",
        "mean-all-masked",
        "logsumexp-nested",
        "entropy-impossible",
        "loss-ignored",
    ],
)
def test_higher_derivatives_stay_finite(fast_device, name):
    fn, values, wanted = CASES[name]
    x = torch.tensor(values, dtype=torch.float32, device=fast_device)
    assert torch.func.hessian(lambda x: fn(x).sum())(x).isfinite().all()
    assert torch.func.jacrev(torch.func.grad(lambda x: fn(x).sum()))(x).isfinite().all()
    assert_close(torch.func.jacfwd(lambda x: fn(x).sum())(x), x.new_tensor(wanted))


def test_second_derivatives_of_a_product_at_zeros(fast_device):
    x = torch.tensor([0.0, 5, 0], device=fast_device)
    assert torch.autograd.functional.hessian(ft.prod, x).tolist() == [[0, 0, 5], [0, 0, 0], [5, 0, 0]]


def test_the_gradient_of_a_scale_of_zero_or_beside_an_impossible_logit(device):
    scale = torch.tensor([[0.0], [1]], device=device, requires_grad=True)
    x = torch.tensor([[0, 3, 6], [2, 2, -INF]], device=device)
    ft.token_logprobs(x, torch.tensor([2, 0], device=device), scale=scale).sum().backward()
    assert_close(scale.grad, scale.new_tensor([[3], [0]]))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize("fn", [ft.mean, ft.prod, ft.std, ft.norm, ft.logsumexp, ft.softmax, ft.entropy])
def test_empty_inputs(fast_device, fn, shape):
    x = torch.zeros(shape, device=fast_device, requires_grad=True)
    result = fn(x, -1)
    assert_close(result, fn(x.detach(), -1), equal_nan=True)
    assert torch.autograd.grad(result.sum(), x)[0].shape == shape
    (gradient,) = torch.autograd.grad(fn(x, -1).square().sum(), x, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), x)[0].shape == shape


@pytest.mark.parametrize("fn", [ft.sum, ft.prod, ft.max, ft.norm, ft.logsumexp])
def test_a_0_d_input(device, fn):
    x = torch.tensor(2.0, device=device, requires_grad=True)
    assert torch.autograd.grad(fn(x), x)[0] == 1


def test_a_batch_with_no_rows_or_no_tokens(device):
    x = torch.zeros((2, 5), device=device, requires_grad=True)
    none = torch.zeros(0, dtype=torch.int64, device=device)
    (ft.cross_entropy(x[:0], none) + ft.token_logprobs(x, none.reshape(2, 0)).sum()).backward()
    assert not x.grad.any()

"""The rules of the derivatives. Those of random programs are in test_properties.py."""

import math

import pytest
import torch
import torch.nn.functional as F

import ferrum_triton as ft
from ferrum_triton import math as fm

from .runs import assert_close, has_gradients, normal, run

INF, NAN = math.inf, math.nan


@pytest.fixture
def gradient(default_target):
    if not has_gradients(default_target):
        pytest.skip("NumPy has no gradients")

    def of_first(function, *arguments, **options):
        return run(
            default_target, ft.fuse(function), *map(torch.as_tensor, arguments), trained=[0], **options
        )[-1]

    return of_first


def test_what_is_left_out_passes_exactly_zero(gradient):
    x = [[-1.0, 0.0, 4.0, NAN], [INF, NAN, -INF, 1.0]]
    assert gradient(lambda x: ft.sum(fm.where((x > 0) & (x < 9), fm.sqrt(x) * x, 0)), x).tolist() == [
        [0, 0, 3, 0],
        [0, 0, 0, 1.5],
    ]
    assert gradient(lambda x: ft.sum(fm.log(x), mask=(x > 0) & (x < 9)), x).tolist() == [
        [0, 0, 0.25, 0],
        [0, 0, 0, 1],
    ]
    rows = gradient(
        lambda x, keep: fm.where(keep, ft.log_softmax(x * x), 0),
        [[NAN, 1.0], [1.0, 1.0]],
        [[False, False], [True, False]],
    )
    assert_close([rows[0]], torch.zeros(2), tolerance=0)
    assert_close([rows[1]], torch.tensor([1.0, -1.0]))


def test_a_broadcast_weight_gets_nothing_from_what_is_left_out(gradient):
    x, keep = [[1.0, NAN], [INF, 2.0]], [[True, False], [False, True]]
    assert gradient(lambda w, x, keep: ft.sum(x * w, -1, mask=keep), [1.0, 1.0], x, keep).tolist() == [1, 2]


def test_a_power_trains_its_exponent_from_zero_and_one(gradient):
    assert_close([gradient(lambda p: 10**p, [0.0, 1.0, 2.0])], math.log(10) * torch.tensor([1.0, 10, 100]))
    assert_close([gradient(lambda p, x: x**p, [1.0, 2.0], [3.0, 0.0])], torch.tensor([3 * math.log(3), 0]))
    assert gradient(lambda x, p: x**p, [0.0, 0.0, 2.0], [0.0, 1.0, 3.0]).tolist() == [0, 1, 12]


def test_a_result_that_nothing_uses_passes_no_nan(gradient):
    def of_the_first(result):
        return torch.full_like(result, result.ndim == 0)

    both = gradient(
        lambda x: (ft.mean(x), fm.log(x), fm.sqrt(ft.sum(x * x, keepdims=True))),
        [0.0, 0.0],
        upstream=of_the_first,
    )
    assert both.tolist() == [0.5, 0.5]


def test_a_gradient_of_zero_may_be_batched():
    steps = ft.fuse(lambda x, s: ft.sum(fm.round(x * s)))
    of_x, of_s = torch.func.vmap(torch.func.grad(steps, (0, 1)), (None, 0))(normal(3, 5), normal(2))
    assert_close([of_x, of_s], [torch.zeros(2, 3, 5), torch.zeros(2)], tolerance=0)


def test_each_reduction_keeps_its_rule(gradient):
    assert gradient(lambda x: ft.max(x * 2, -1), [[3.0, 1, 3], [1, NAN, 2]]).tolist() == [
        [1, 0, 1],
        [0, 2, 0],
    ]
    assert gradient(lambda x: ft.prod(x, -1), [[2.0, 3, 4], [2, 0, 4], [0, 0, 4]]).tolist() == [
        [12, 8, 6],
        [0, 8, 0],
        [0, 0, 0],
    ]
    assert gradient(lambda x: ft.norm(x, -1) + ft.std(x, -1), [[0.0, 0.0]]).tolist() == [[0, 0]]
    assert gradient(lambda x: ft.logsumexp(x, -1), [[-INF, -INF], [1e30, 1e30]]).tolist() == [
        [0, 0],
        [0.5, 0.5],
    ]
    assert_close(
        [gradient(lambda x: ft.var(x, -1), [1e6, 1e6 + 1, 1e6 + 2, 1e6 + 3])],
        torch.tensor([-0.75, -0.25, 0.25, 0.75]),
    )


@pytest.mark.parametrize("function", [ft.logsumexp, ft.entropy])
def test_a_nan_row_passes_nan_unless_nothing_uses_it(gradient, function):
    found = gradient(lambda x: function(x, -1), [[NAN, 1.0]] * 2, upstream=lambda _: torch.tensor([0.0, 1.0]))
    assert_close([found], torch.tensor([[0, 0], [NAN, NAN]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_norms_match_torch(default_target, dtype):
    leaves = [normal(2, 5, 48, dtype=dtype), normal(48, seed=1), normal(48, seed=2)]
    for ours, theirs, count in (ft.rms_norm, F.rms_norm, 2), (ft.layer_norm, F.layer_norm, 3):
        wide = [each.double().requires_grad_() for each in leaves[:count]]
        wanted = theirs(wide[0], (48,), *wide[1:], eps=0.01)
        upstream, trained = (
            normal(2, 5, 48, dtype=dtype, seed=3),
            range(count * has_gradients(default_target)),
        )
        got = run(
            default_target,
            lambda *given, ours=ours: ours(*given, eps=0.01),
            *leaves[:count],
            trained=trained,
            upstream=lambda _, grad=upstream: grad,
        )
        assert [each.dtype for each in got] == [dtype, *(leaves[at].dtype for at in trained)]
        assert_close(
            got,
            [wanted, *torch.autograd.grad(wanted, wide, upstream.double())][: len(got)],
            max(torch.finfo(dtype).eps, 1e-5),
        )


def test_layer_norm_is_exact_for_constant_data_and_accurate_far_from_zero(default_target):
    x = torch.stack([torch.full((77,), 1234.567), 1e4 + normal(77)])
    (got,) = run(default_target, ft.layer_norm, x)
    assert got[0].abs().max() == 0
    assert_close([got], F.layer_norm(x.double(), (77,)))


SMOOTH = {
    "kl": lambda p, q: ft.sum(ft.softmax(p) * (ft.log_softmax(p) - ft.log_softmax(q)), -1),
    "layer_norm": lambda x, w: ft.layer_norm(x, w, w),
    "products": lambda x, w: ft.prod(x * w, -1) + ft.entropy(x, -1) / ft.max(fm.logaddexp(x, w), -1),
    "masked": lambda x, w: ft.mean(ft.std(fm.sigmoid(x) * fm.expm1(w), -1, mask=fm.indices(x, -1) > 0)),
    "ties": lambda x, w: fm.logaddexp(x, x + 0 * w),
}


@pytest.mark.parametrize("function", SMOOTH.values(), ids=SMOOTH)
def test_derivatives_of_any_order_in_either_mode(function, monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")  # the rules are those of every backend
    fused, leaves = (
        ft.fuse(function),
        [normal(2, 3).double().requires_grad_(), normal(3).double().requires_grad_()],
    )
    assert torch.autograd.gradcheck(
        fused, leaves, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(fused, leaves, check_fwd_over_rev=True, fast_mode=True)


def test_a_third_derivative():
    def third(function):
        x = normal(2, 3).double().requires_grad_()
        value = function(x, normal(3).double())
        for _ in range(3):
            (value,) = torch.autograd.grad(value.square().sum(), x, create_graph=True)
        return value

    wanted = third(lambda p, q: (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1))
    assert_close([third(ft.fuse(SMOOTH["kl"]))], wanted, 1e-10)


@pytest.mark.parametrize("zeros", [1, 2, 3])
def test_the_hessian_of_a_product_is_exact_at_zeros(zeros):
    x = torch.tensor([0.0] * zeros + [2.0, 3.0], dtype=torch.float64)
    assert torch.equal(
        torch.func.hessian(ft.fuse(lambda x: ft.prod(x)))(x),
        torch.func.hessian(lambda x: math.prod(x.unbind()))(x),
    )

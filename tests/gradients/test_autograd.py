"""Gradients against finite differences and against torch, and what autograd expects of an op."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils import checkpoint

import ferrum_triton as ft
from ferrum_triton.runtime import pipeline

from .cases import CASES, SHAPE, as_tuple, each_case, ids, inputs, randn, value_and_grads

FUSED = {
    "softmax-options": "softmax_backward",
    "log_softmax": "log_softmax_backward",
    **dict.fromkeys(("logsumexp", "entropy", "token_logprobs-options", "cross_entropy"), "logits_backward"),
    **dict.fromkeys(("norm-2", "std", "var_mean"), "affine"),
}


@each_case("softmax-options", "log_softmax", "token_logprobs-options", "cross_entropy-options", "std")
def test_the_kernels_match_finite_differences(device, case):
    arrays, quickly = (
        inputs(case, device, shape=(1, 3, 4)),
        {"fast_mode": True, "check_undefined_grad": False},
    )
    assert gradcheck(case.ours, arrays, **quickly)
    assert gradgradcheck(case.ours, arrays, **quickly)


@each_case()
def test_every_mode_matches_finite_differences(fast_device, case):
    arrays, checks = inputs(case, fast_device), {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(case.ours, arrays, check_forward_ad=True, **checks)
    assert gradgradcheck(case.ours, arrays, check_fwd_over_rev=True, **checks)


@each_case()
def test_gradients_match_torchs(device, case):
    arrays = inputs(case, device)
    assert_close(
        value_and_grads(case.ours, arrays), value_and_grads(case.theirs, arrays), rtol=1e-11, atol=1e-12
    )


@each_case("logsumexp", "entropy", "cross_entropy", "norm-2", "std", "prod")
def test_a_half_gradient_is_rounded_once(device, case):
    (x,) = inputs(case, device, torch.bfloat16)
    exact = value_and_grads(case.theirs, (x.double(),))[-1]
    grad = value_and_grads(case.ours, (x,))[-1]
    assert grad.dtype == torch.bfloat16
    assert_close(grad.double(), exact, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("fn", [ft.softmax, ft.logsumexp, ft.std, ft.norm, ft.mean])
@pytest.mark.parametrize(("element", "result"), [(torch.float16, "float32"), (torch.float32, "float64")])
def test_a_wider_result_gives_a_gradient_of_xs_type(fast_device, fn, element, result):
    x = randn((3, 5), fast_device, element).requires_grad_()
    value, grad = value_and_grads(lambda x: fn(x, -1, dtype=result), (x,))
    assert value.dtype == getattr(torch, result)
    assert_close(grad, value_and_grads(lambda x: fn(x, -1), (x.double(),))[-1].to(element))


@pytest.mark.parametrize("name", FUSED)
def test_the_backward_is_one_fused_op(fast_device, name):
    results = as_tuple(CASES[name].ours(*inputs(CASES[name], fast_device)))
    pipeline.clear_cache()
    sum(result.sum() for result in results).backward()
    calls = [launch.call for launch in pipeline.decisions()]
    assert [call.primitive.name for call in calls if call.x.shape == SHAPE] == [FUSED[name]]


@each_case("softmax-options", "logsumexp", "token_logprobs-options", "var_mean")
def test_views_and_upstream_gradients_with_any_strides(device, case):
    parent = randn((5, 4, 2), device).requires_grad_()

    def gradients(fn):
        results = as_tuple(fn(parent.permute(2, 1, 0)[:, 1:]))
        broadcast = [randn(r.shape[:1] + (1,) * (r.ndim - 1), device).expand(r.shape) for r in results]
        stepped = [torch._neg_view(randn((*r.shape, 2), device)[..., 1]) for r in results]
        return [torch.autograd.grad(results, parent, g, retain_graph=True) for g in (broadcast, stepped)]

    assert_close(gradients(case.ours), gradients(case.theirs))


def test_logits_are_never_overwritten(device):
    z = randn((3, 5), device).requires_grad_()
    p = ft.softmax(z)
    before, loss = p.detach().clone(), ft.cross_entropy(p, ids(p))
    loss.backward(retain_graph=True)
    loss.backward()
    assert torch.equal(p, before)
    (expected,) = torch.autograd.grad(torch.nn.functional.cross_entropy(z.softmax(-1), ids(z)), z)
    assert_close(z.grad, 2 * expected)


@pytest.mark.parametrize("options", [{}, {"softcap": 1.5}], ids=["plain", "softcap"])
def test_softmax_in_place(device, options):
    def in_place(x):
        y = x * 2
        assert ft.softmax(y, out=y, **options) is y
        return y

    x = randn((3, 5), device).requires_grad_()
    assert_close(
        value_and_grads(in_place, (x,)), value_and_grads(lambda x: ft.softmax(2 * x, **options), (x,))
    )


def test_a_bad_out_is_refused_and_left_as_it_was(fast_device):
    x = randn((3, 5), fast_device).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        ft.softmax(x, out=x)
    assert torch.equal(x, randn((3, 5), fast_device))
    with pytest.raises(ValueError, match="out must have the result's shape"):
        ft.softmax(x, out=x.new_zeros((2, 3, 5)))
    with pytest.raises(TypeError, match="out must have the result's dtype"):
        ft.softmax(x, out=x.detach().float())


def test_writing_to_an_out_that_has_a_history_cuts_that_history(fast_device):
    earlier = randn((3, 5), fast_device).requires_grad_()
    out = earlier * 2
    ft.softmax(earlier.detach(), out=out).square().sum().backward()
    assert not earlier.grad.any()


@each_case("sum", "mean", "logsumexp", "token_logprobs", "cross_entropy", "cross_entropy-options")
def test_a_result_may_be_changed_in_place(fast_device, case):
    arrays = inputs(case, fast_device)
    assert_close(
        value_and_grads(lambda x: case.ours(x).div_(4), arrays),
        value_and_grads(lambda x: case.theirs(x) / 4, arrays),
    )


def test_logits_that_change_before_the_backward_are_noticed(fast_device):
    x = randn((3, 5), fast_device).requires_grad_() * 1
    loss = ft.cross_entropy(x, ids(x))
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("name", "kept"), [("sum", 0), ("mean", 0), ("softmax", 1), ("entropy", 1), ("cross_entropy-options", 1)]
)
def test_what_is_kept_for_the_backward(fast_device, name, kept):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(t.shape) or t, lambda t: t):
        CASES[name].ours(*inputs(CASES[name], fast_device))
    assert shapes.count(SHAPE) == kept


def _save_launches():
    return checkpoint.create_selective_checkpoint_contexts([torch.ops.ferrum_triton.launch.default])


@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": _save_launches},
    ],
    ids=["reentrant", "hooks", "selective"],
)
def test_activation_checkpointing(device, options):
    def model(x):
        return ft.cross_entropy(ft.softmax(x.sin(), 0), ids(x))

    x = randn((3, 5), device).requires_grad_()
    (expected,) = torch.autograd.grad(model(x), x)
    checkpoint.checkpoint(model, x, **options).backward()
    assert torch.equal(x.grad, expected)


@pytest.mark.parametrize("fn", [ft.argmax, ft.argmin, ft.any, ft.all])
def test_indices_and_truths_have_no_gradient(fast_device, fn):
    x = randn((3, 5), fast_device).requires_grad_()
    assert not fn(x).requires_grad
    assert torch.equal(fn(x), fn(x.detach()))


def test_explain_takes_a_tensor_that_requires_a_gradient(device):
    x = randn((3, 5), device).requires_grad_()
    assert ft.explain(ft.softmax, x) == ft.explain(ft.softmax, x.detach())
    assert ft.explain(ft.cross_entropy, x, ids(x)) == ft.explain(ft.cross_entropy, x.detach(), ids(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ft.sum(x, 2), ft.AxisError, r"axis 2 is out of range for shape \(3, 5\)"),
        (lambda x: ft.std(x, dtype="int32"), TypeError, "dtype for std of float64"),
        (lambda x: ft.logsumexp(x, dtype=float), TypeError, "dtype must be a torch dtype"),
        (lambda x: ft.logsumexp(x, mask=x), TypeError, "mask must be bool"),
        (lambda x: ft.softmax(x, scale="2"), TypeError, "scale must be a number"),
        (lambda x: ft.softmax(x.to(torch.complex64)), TypeError, "complex64"),
        (lambda x: ft.cross_entropy(x, x[:, 0] > 0), TypeError, "targets must be class indices"),
    ],
)
def test_arguments_are_checked_when_gradients_are_on(call, error, message):
    with pytest.raises(error, match=message):
        call(randn((3, 5)).requires_grad_())

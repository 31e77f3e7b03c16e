"""The logits functions and the gradients at the sizes, and in the ways, that only a GPU can show."""

import math

import pytest
import torch

import ferrum_triton as ft


def logits_and_targets(device, rows, classes, dtype=torch.bfloat16):
    generator = torch.Generator(device).manual_seed(0)
    x = 3 * torch.randn(rows, classes, generator=generator, device=device, dtype=dtype)
    return x.requires_grad_(), torch.randint(classes, (rows,), generator=generator, device=device)


def assert_gradient_matches(ours, exact):
    """A gradient is a difference, so its error is relative to the largest in its row."""
    allowed = torch.finfo(ours.dtype).eps * exact.abs() + 1e-5 * exact.abs().amax(-1, keepdim=True)
    assert ((ours - exact).abs() <= allowed).all()


@pytest.mark.parametrize(("rows", "classes"), [(3, 151936), (600, 50257)])
def test_a_loss_with_entropy_over_a_vocabulary(cuda, rows, classes):
    x, targets = logits_and_targets(cuda, rows, classes)
    ours = ft.cross_entropy(x, targets, label_smoothing=0.1, reduction="none") - ft.entropy(x)
    wide = x.detach().double().requires_grad_()
    exact = torch.nn.functional.cross_entropy(wide, targets, label_smoothing=0.1, reduction="none")
    exact = exact + (wide.softmax(-1) * wide.log_softmax(-1)).sum(-1)
    torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-4)  # 1e-5 of terms near 10

    picked = ft.token_logprobs(x, targets)
    exact = wide.log_softmax(-1).gather(-1, targets[:, None])
    assert_gradient_matches(
        torch.autograd.grad(picked.sum(), x)[0], torch.autograd.grad(exact.sum(), wide)[0]
    )


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("rows", "width"), [(2, 65537), (256, 151936)])
def test_softmax_gradients_of_long_rows(cuda, name, rows, width):
    x, _ = logits_and_targets(cuda, rows, width, torch.float32)
    upstream, wide = x.detach().flip(-1), x.detach().double().requires_grad_()
    (ours,) = torch.autograd.grad(getattr(ft, name)(x), x, upstream)
    assert_gradient_matches(
        ours, torch.autograd.grad(getattr(torch, name)(wide, -1), wide, upstream.double())[0]
    )


def test_gradients_past_2_to_the_31_elements(cuda):
    x = torch.zeros(2**30 + 8, 2, dtype=torch.float16, device=cuda, requires_grad=True)
    result = ft.log_softmax(x)
    (gradient,) = torch.autograd.grad(result, x, torch.ones_like(result))
    assert gradient.amin() == gradient.amax()
    assert gradient[-1, -1].abs() <= 2**-10  # -log 2 was rounded to float16
    del result, gradient

    rows = x.view(-1)[: 2**31].view(2**15, 2**16).detach().requires_grad_()
    loss = ft.cross_entropy(rows, torch.full((2**15,), 2**16 - 1, device=cuda), reduction="sum")
    assert loss.item() == pytest.approx(2**15 * math.log(2**16), rel=1e-5)
    assert torch.autograd.grad(loss, rows)[0][-1, -2:].tolist() == [2**-16, -1]


def test_a_loss_allocates_only_the_gradient(cuda):
    x, targets = logits_and_targets(cuda, 2048, 50257)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss = ft.cross_entropy(x, targets)
    assert torch.cuda.max_memory_allocated() - before < 0.01 * x.nbytes
    torch.autograd.grad(loss, x)
    assert torch.cuda.max_memory_allocated() - before < 1.02 * x.nbytes


def test_a_captured_loss_and_backward_replay_on_new_data(cuda):
    x, targets = logits_and_targets(cuda, 64, 50257)

    def step():
        leaf = x.detach().requires_grad_()
        loss = ft.cross_entropy(leaf, targets)
        return loss.detach(), torch.autograd.grad(loss, leaf)[0]

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    x.detach().mul_(0.5)
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=0, atol=0)


def test_the_switch_takes_large_calls_and_leaves_small_ones(cuda):
    x, _ = logits_and_targets(cuda, 512, 50257, torch.float32)
    with torch.no_grad(), ft.enabled() as report:
        large = x.softmax(-1)
        x[:2, :100].softmax(-1)
    assert report.taken == report.handed_back == {"softmax": 1}
    torch.testing.assert_close(large, x.detach().softmax(-1))

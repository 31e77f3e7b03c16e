"""What is particular to the derivatives of a top-k, and of many tokens."""

import io
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import ferrum_triton as ft

from .cases import randn


@pytest.mark.parametrize("fn", [ft.topk, ft.topk_logprobs])
def test_the_values_may_be_edited_in_place(device, fn):
    x = randn((3, 9), device).requires_grad_()
    values, indices = fn(x, 4)
    (plain,) = torch.autograd.grad(values.sum(), x, retain_graph=True)
    values *= 2
    assert not indices.requires_grad
    assert_close(torch.autograd.grad(values.sum(), x)[0], 2 * plain)


def test_topk_keeps_only_its_indices_alive(fast_device):
    values, indices = ft.topk(randn((3, 9), fast_device).requires_grad_(), 4)
    assert {saved.data_ptr() for saved in values.grad_fn.saved_tensors} == {indices.data_ptr()}


@pytest.mark.parametrize("count", [4, 300])
def test_repeated_tokens_of_a_half_are_added_and_then_rounded_once(device, count):
    x = (3 * randn((2, 50), device)).bfloat16().requires_grad_()
    tokens = (9 * randn((2, count), device, seed=1)).abs().long().clamp(max=49)
    upstream = randn((2, count), device, torch.float32, seed=2)
    (grad,) = torch.autograd.grad(ft.token_logprobs(x, tokens), x, upstream)
    exact = x.detach().double().requires_grad_()
    (wanted,) = torch.autograd.grad(exact.log_softmax(-1).gather(-1, tokens), exact, upstream.double())
    assert_close(grad.double(), wanted, rtol=2**-8, atol=1e-6)


def test_a_likely_token_among_many_keeps_its_digits(device):
    x = torch.tensor([[18.0, 0, 0]], device=device, requires_grad=True)
    tokens, upstream = torch.tensor([[1, 0, 2, 0, 1]], device=device), x.new_tensor([[0, 0.5, 0, 0.5, 0]])
    (grad,) = torch.autograd.grad(ft.token_logprobs(x, tokens), x, upstream)
    assert_close(grad, x.new_tensor([[3.0459958e-8, -1.5229979e-8, -1.5229979e-8]]), rtol=1e-5, atol=0)


@pytest.mark.parametrize("fn", [ft.topk, ft.topk_logprobs])
def test_vmap_of_grad_and_a_k_that_changes_under_the_compiler(fast_device, fn):
    def total(x, k):
        return fn(x, k)[0].square().sum()

    torch.compiler.reset()
    x = randn((3, 9), fast_device).requires_grad_()
    compiled = torch.compile(total, backend="aot_eager", fullgraph=True)
    for k, invariant in [(2, False), (5, False), (5, True)]:
        (wanted,) = torch.autograd.grad(total(x, k), x)
        assert_close(torch.func.vmap(torch.func.grad(total), (1, None))(x.T, k), wanted)
        with ft.batch_invariant(invariant):
            assert_close(torch.autograd.grad(compiled(x, k), x)[0], wanted)


def test_a_saved_program_finds_its_k_in_another_process():
    class Best(torch.nn.Module):
        def forward(self, x):
            return ft.topk(x, 3, largest=False)[1], ft.topk_logprobs(x, 2)[1]

    torch.export.save(torch.export.export(Best(), (torch.zeros(5),)), saved := io.BytesIO())
    code = (
        "import io, sys, torch, ferrum_triton.torch_ops\n"
        "best = torch.export.load(io.BytesIO(sys.stdin.buffer.read())).module()\n"
        "print([each.tolist() for each in best(torch.tensor([4.0, 1, 5, 0, 2]))])"
    )
    done = subprocess.run([sys.executable, "-c", code], input=saved.getvalue(), capture_output=True)
    assert done.stdout.decode().strip() == "[[3, 1, 4], [2, 0]]", done.stderr

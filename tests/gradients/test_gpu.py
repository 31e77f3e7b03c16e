"""What only a device can show of training: graphs, waits, memory and huge inputs."""

import math

import pytest
import torch
from ferrum_triton.core.environment import interpreting
from torch.testing import assert_close

import ferrum_triton as ft

from .cases import as_tuple, each_case, ids, inputs, value_and_grads

pytestmark = pytest.mark.skipif(interpreting() or not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@each_case("max", "std", "softmax", "logsumexp", "token_logprobs-options", "cross_entropy")
def test_a_captured_step_replays_on_new_data(case):
    def step(fn, x):
        results = as_tuple(fn(x))
        return *results, *torch.autograd.grad(sum(result.sin().sum() for result in results), x)

    (x,) = inputs(case, "cuda", torch.float32, (4, 8, 1001))
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(case.ours, x)
    with torch.cuda.graph(graph, stream=side):  # which fails if anything waits for the device
        captured = step(case.ours, x)
    x.detach().normal_()
    graph.replay()
    wanted = step(case.theirs, x.detach().double().requires_grad_())
    assert_close(captured, wanted, rtol=1e-4, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("fn", [ft.cross_entropy, ft.token_logprobs, lambda x, tokens: ft.entropy(x)])
def test_the_logits_functions_allocate_only_the_gradient(fn):
    x = torch.randn((2, 257, 50257), dtype=torch.bfloat16, device="cuda")[:, :-1].requires_grad_()
    tokens, size = ids(x), 2 * x.numel()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = fn(x, tokens).sum()
    assert torch.cuda.max_memory_allocated() - before < 0.01 * size
    torch.autograd.grad(result, x)
    assert torch.cuda.max_memory_allocated() - before < 1.01 * size + 2**21  # the allocator rounds up


@each_case("log_softmax", "logsumexp", "token_logprobs-options", "cross_entropy-options")
def test_a_vocabulary_of_odd_width(case):
    (x,) = inputs(case, "cuda", torch.float32, (2, 40, 50257))
    ours, theirs = value_and_grads(case.ours, (x,)), value_and_grads(case.theirs, (x.double(),))
    assert_close(ours, theirs, rtol=1e-4, atol=1e-5, check_dtype=False)


def test_a_backward_past_32_bit_indices():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of GPU memory")
    x = torch.zeros((2**30 + 8, 2), dtype=torch.float16, device="cuda", requires_grad=True)
    result = ft.log_softmax(x)
    (grad,) = torch.autograd.grad(result, x, result.new_tensor([1, 0]).expand_as(result))
    assert_close(result[-8:], torch.full_like(result[-8:], -math.log(2)))
    assert_close(grad[-8:], grad.new_tensor([0.5, -0.5]).expand(8, 2), rtol=0, atol=1e-3)

"""What a call costs the host, in things that can be counted."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ferrum_triton as ft

from . import fake_cuda

ROWS, WIDTH = 256, 1000
TOKENS = torch.zeros(ROWS, dtype=torch.int64)

# Launches in a forward that keeps a gradient, and in its backward. With None, that is not fused.
LAUNCHES = {
    ft.sum: (1, 0),
    ft.mean: (1, 1),
    ft.prod: (1, None),
    ft.max: (1, None),
    ft.min: (1, None),
    ft.argmax: (1, None),
    ft.argmin: (1, None),
    ft.any: (1, None),
    ft.all: (1, None),
    ft.var: (2, 2),
    ft.std: (2, 2),
    ft.var_mean: (2, 2),
    ft.norm: (2, 2),
    ft.logsumexp: (1, 1),
    ft.softmax: (1, 1),
    ft.log_softmax: (1, 1),
    ft.entropy: (2, 2),
    ft.token_logprobs: (2, 2),
    ft.cross_entropy: (3, 3),
}
UNTRACKED = {ft.token_logprobs: 2, ft.cross_entropy: 3}  # the others take one


class TorchOps(TorchDispatchMode):
    only_records = True  # so our calls run as they do unwatched

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is not torch.ops.aten.detach.default:  # which is how autograd saves a result
            self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def call(fn, x):
    results = fn(x, TOKENS) if fn in (ft.token_logprobs, ft.cross_entropy) else fn(x, axis=-1)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("fn", LAUNCHES, ids=lambda fn: fn.__name__)
def test_launches_torch_ops_and_autograd_nodes(fake, fn):
    x, (forward, backward) = torch.ones(ROWS, WIDTH, requires_grad=True), LAUNCHES[fn]
    with TorchOps() as ops:
        call(fn, x.detach())
    assert (len(fake_cuda.take_launches(fake)), ops.names) == (UNTRACKED.get(fn, 1), [])
    with TorchOps() as ops:
        results = call(fn, x)
    assert (len(fake_cuda.take_launches(fake)), ops.names) == (forward, [])
    if not results[0].requires_grad:
        return
    (node,) = {result.grad_fn for result in results}
    assert [before.variable is x for before, _ in node.next_functions if before] == [True]
    if backward is not None:
        upstream = list(map(torch.ones_like, results))
        with TorchOps() as ops:
            torch.autograd.grad(results, x, upstream)
        views = ["as_strided"] if fn in (ft.sum, ft.mean) else []  # whose gradient is a broadcast
        assert (len(fake_cuda.take_launches(fake)), ops.names) == (backward, views)


@pytest.mark.parametrize(
    ("fn", "shapes", "compilations"),
    [
        (ft.softmax, [(32, 1, n) for n in range(1, 1501)], 3),
        (
            lambda x: ft.cross_entropy(x, torch.zeros(len(x), dtype=torch.int64)),
            [(n, 151936) for n in range(1, 601, 2)],
            6,
        ),
        (lambda x: ft.sum(x, 0), [(n, 768) for n in range(100, 8000, 23)], 5),
    ],
    ids=["growing attention", "growing batch of logits", "growing bias gradient"],
)
def test_compilations_over_a_sequence_of_shapes(fake, fn, shapes, compilations):
    for shape in shapes:
        fn(torch.empty(shape, dtype=torch.bfloat16))
    assert fake_cuda.compilations() == compilations

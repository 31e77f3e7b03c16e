"""Batch invariance in compiled code, where the compiler lays threads out anew for each alignment."""

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.runtime.tables.sources import tables

from ..custom.definitions import census

BATCHES = (2, 3, 8, 61, 256, 1000, 4096)
MOST_ELEMENTS = 2**28


def tokens(x):
    return torch.full(x.shape[:-1], 7, device=x.device)


CALLS = {
    "sum": lambda x: ft.sum(x, -1, dtype="float32"),
    "var": lambda x: ft.var(x, -1, dtype="float32"),
    "softmax": ft.softmax,
    "log_softmax": lambda x: ft.log_softmax(x, scale=0.7),
    "token_logprobs": lambda x: ft.token_logprobs(x, tokens(x), with_entropy=True),
    "custom": lambda x: census(x.detach(), -1),
}


def outcome(call, x):
    """The results and the gradient, with a row of bytes for each of x's."""
    x = x.detach().requires_grad_()
    results = call(x)
    results = list(results) if isinstance(results, tuple) else [results]
    if results[0].requires_grad:
        results += torch.autograd.grad(results, x, [result.detach() for result in results])
    return [
        each.detach().reshape(len(x), -1).clone(memory_format=torch.contiguous_format) for each in results
    ]


def placements(row):
    """Batches in which every row holds `row`."""
    width = len(row)

    def laid_out(rows, strides, offset=0):
        storage = row.new_full((offset + rows * strides[0] + width * strides[1],), torch.nan)
        return storage.as_strided((rows, width), strides, offset).copy_(row)

    for rows in BATCHES:
        if rows * width <= MOST_ELEMENTS:
            yield f"a batch of {rows}", laid_out(rows, (width, 1))
    for offset in range(1, 16 // row.element_size()):
        yield f"offset {offset}", laid_out(3, (width, 1), offset)
    yield "padded", laid_out(9, (width + 5, 1))
    yield "stepped", laid_out(3, (2 * width, 2))
    yield "transposed", laid_out(24, (1, 24))


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.bfloat16, width) for width in (49, 1024, 4099, 50257, 151936)]
    + [(torch.float32, width) for width in (197, 50257, 2**21 + 2**20 + 1)],
    ids=str,
)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_row_has_the_same_bits_everywhere(cuda, call, dtype, width):
    row = (3 * torch.randn(width, device=cuda)).to(dtype)
    with ft.batch_invariant():
        alone = outcome(call, row[None])
        assert all(each.isfinite().all() for each in alone)

        def assert_same(label, x):
            for got, want in zip(outcome(call, x), alone, strict=True):
                assert torch.equal(got, want.expand_as(got)), label

        for label, x in placements(row):
            assert_same(label, x)
        for config in {entry.config for table in tables() for entry in table.entries}:
            with ft.use_config(config):
                assert_same(str(config), row.repeat(2, 1))


def test_the_default_mode_differs(cuda):
    """So the test above has something to find."""
    row = torch.randn(151936, device=cuda)
    sums = {ft.sum(x, -1)[-1].item() for _, x in placements(row - row.mean())}
    assert len(sums) > 1

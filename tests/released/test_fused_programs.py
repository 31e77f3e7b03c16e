"""The text by which saved torch graphs hold a fused function or a user's reduction."""

import json

import pytest

from . import SAMPLES

torch = pytest.importorskip("torch")

import ferrum_triton.torch_ops  # noqa: E402, F401

SAVED = json.loads((SAMPLES / "fused.json").read_text())
X = torch.tensor([[1.0, -2.0, 4.0], [0.5, 0.0, 3.0]], dtype=torch.float64)


def test_a_fused_program():
    x, weight = X.clone().requires_grad_(), X[0]
    got = torch.ops.ferrum_triton.fused([x, weight, None], [0.5], SAVED["program"])
    z = x * weight * 0.5 + torch.arange(3)
    wanted = [z.log_softmax(-1), z.var(-1, correction=0).mean(), z.abs().amax(-1), z.argmax(-1)]
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(each[1], x) for each in (got, wanted)))


def test_a_users_reduction():
    options = [1], False, None, 1.0, None, 0.0, 0
    (got,) = torch.ops.ferrum_triton.launch(X, None, None, [], SAVED["reduction"], *options)
    torch.testing.assert_close(got, X.abs().amax(-1))

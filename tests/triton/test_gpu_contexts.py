"""A green context has too few multiprocessors for the clusters that its device would get."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import ferrum_triton as ft


def _agrees(softmax, x):
    """Forward and backward, with torch's in float32."""
    wide, upstream = x.detach().float().requires_grad_(), torch.randn_like(x)
    expected = torch.softmax(wide, -1)
    result = softmax(x)
    torch.testing.assert_close(result.float(), expected, rtol=2**-7, atol=0)
    (gradient,), (wanted,) = (
        torch.autograd.grad(result, x, upstream),
        torch.autograd.grad(expected, wide, upstream),
    )
    torch.testing.assert_close(gradient.float(), wanted, rtol=2**-6, atol=1e-6)


def _taken_over(x):
    with ft.enabled() as report:
        result = torch.softmax(x, -1)
    assert report.taken["softmax"] == 1
    return result


@contextmanager
def _made_current(context):
    """torch's thread for backwards would stay outside the context, and not wait for its work."""
    context.set_context()
    with torch.autograd.set_multithreading_enabled(False):
        yield
    context.pop_context()


def _on_its_stream(context):
    return torch.cuda.stream(context.Stream())


def _in_a_green_context(multiprocessors, enter):
    def logits(rows):
        return torch.randn(rows, 128256, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    assert ft.explain(ft.softmax, logits(512)).config.variant == "cluster"
    _agrees(ft.softmax, logits(500))  # so this shape was planned, and has run, on the whole device
    torch.cuda.synchronize()

    context = torch.cuda.green_contexts.GreenContext.create(num_sms=multiprocessors, device_id=0)
    with enter(context):
        _agrees(ft.softmax, x := logits(512))
        _agrees(ft.softmax, logits(500))
        _agrees(_taken_over, logits(400))
        copy = x.detach().clone()
        assert torch.equal(ft.softmax(copy, out=copy), ft.softmax(x))
        with (
            ft.use_config(ft.Config(variant="cluster", split=16)),
            pytest.raises(ft.ConfigError, match="912"),
        ):
            ft.softmax(x)
        torch.cuda.synchronize()
    _agrees(ft.softmax, logits(512))


@pytest.mark.parametrize("enter", ["_made_current", "_on_its_stream"])
@pytest.mark.parametrize("multiprocessors", [8, 64])
def test_softmax_runs_in_a_green_context(cuda, multiprocessors, enter):
    if torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("only these GPUs are given clusters")
    code = f"import {__name__} as test; test._in_a_green_context({multiprocessors}, test.{enter})"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]

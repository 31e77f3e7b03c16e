"""The kernels that serve every small input are right at every size that they take."""

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.backends.triton import general
from ferrum_triton.core.environment import interpreting

from .problems import problem_of, program_of, shaped


@pytest.fixture(autouse=True)
def on_triton(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "triton")
    with torch.device("cpu" if interpreting() else "cuda"):
        yield


def lengths(config):
    return 2, config.block_reduced + 1, general.capacity(config) - 1, general.capacity(config)


@pytest.mark.parametrize("config", [*general._ROWS, general._COLUMNS], ids=general.capacity)
def test_reductions(config):
    for length in lengths(config):
        x = torch.randn(length, 35).T if config is general._COLUMNS else torch.randn(3, length)
        with ft.use_config(config):
            torch.testing.assert_close(ft.var_mean(x, 1), torch.var_mean(x, 1, correction=0))
            torch.testing.assert_close(ft.argmax(x, 1), x.argmax(1))


@pytest.mark.parametrize("config", general._RESIDENT_ROWS, ids=general.capacity)
def test_softmax_and_its_gradient(config):
    for length in lengths(config):
        x, upstream = torch.randn(3, length, requires_grad=True), torch.randn(3, length)
        with ft.use_config(config):
            ours, theirs = ((y, *torch.autograd.grad(y, x, upstream)) for y in (ft.softmax(x), x.softmax(-1)))
        torch.testing.assert_close(ours, theirs)


def test_neither_length_nor_alignment_needs_another_kernel(monkeypatch):
    monkeypatch.delenv("FERRUM_BACKEND")
    problems = [
        problem_of(ft.sum, shaped(300, length), 1, misalignment=misalignment)
        for length in (129, 256, 511)
        for misalignment in (0, 2)
    ]
    assert len({kernel.key for problem in problems for kernel in program_of(problem).launches}) == 1

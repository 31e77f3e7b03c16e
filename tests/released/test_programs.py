"""Programs that `torch.export` saved. Each is `calls.every_function`."""

import functools

import pytest

import ferrum_triton as ft

from . import SAMPLES
from .calls import every_function, torch_arguments

torch = pytest.importorskip("torch", minversion="2.13")  # the one that saved them

import ferrum_triton.torch_ops  # noqa: E402

# The op that each holds, and whether it was exported under batch invariance.
PROGRAMS = {
    "whole": ("apply", False),
    "decomposed": ("launch", False),
    "whole-invariant": ("apply", True),
    "decomposed-invariant": ("invariant_forward", True),
}


@functools.cache
def load(name):
    return torch.export.load(SAMPLES / f"{name}.pt2")


@pytest.mark.parametrize("name", PROGRAMS)
def test_results(name):
    program, (op, invariant) = load(name), PROGRAMS[name]
    assert f"ferrum_triton.{op}.default" in {str(node.target) for node in program.graph.nodes}
    with ft.batch_invariant(invariant):
        wanted = every_function(*torch_arguments())
    exact = {"rtol": 0, "atol": 0} if invariant else {}
    torch.testing.assert_close(program.module()(*torch_arguments()), wanted, **exact)


def gradients(function):
    x, mask, scale, tokens = torch_arguments()
    leaves = x.requires_grad_(), scale.requires_grad_()
    return {
        name: torch.autograd.grad(result.sin().sum(), leaves, retain_graph=True, materialize_grads=True)
        for name, result in function(x, mask, scale, tokens).items()
        if result.is_floating_point()
    }


@pytest.mark.parametrize("name", ["whole", "whole-invariant"])
def test_gradients(name):
    torch.testing.assert_close(gradients(load(name).module()), gradients(every_function))

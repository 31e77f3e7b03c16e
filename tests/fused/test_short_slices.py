"""Beside short slices, a value for each is much memory. None is saved, or written on the way to a mean."""

import pytest
import torch
import torch.nn.functional as F

import ferrum_triton as ft
from ferrum_triton.runtime import pipeline, sweeps

from ..targets import all_targets
from .runs import assert_close, has_gradients, normal, run


@pytest.fixture
def tallied(monkeypatch):
    """Few slices count as many. Gives the number of tallies in each pass that has run."""
    monkeypatch.setattr(sweeps, "_MANY_SLICES", 1)
    pipeline.clear_cache()
    yield lambda: [len(each.call.primitive.fused.tallies.results) for each in pipeline.decisions()]
    pipeline.clear_cache()


@ft.fuse
def weighted_mean(x, weight, axis):
    weight = ft.max(weight, axis)
    return ft.sum(ft.logsumexp(x, axis) * weight) / ft.sum(weight)


def expected(x, weight, axis, with_gradient):
    x, weight = x.double().requires_grad_(), weight.double().amax(axis)
    mean = (x.logsumexp(axis) * weight).sum() / weight.sum()
    return [mean.detach(), *(torch.autograd.grad(mean, x) if with_gradient else ())]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((70, 9), 1), ((3, 5, 40), 1), ((2, 5, 27), 1), ((5, 3, 11), 0)],
    ids=["rows", "columns", "columns that end inside a vector", "two inner axes"],
)
def test_a_mean_over_slices_counts_each_once(default_target, tallied, shape, axis):
    x, weight, trains = normal(*shape), normal(*shape, seed=1).abs(), has_gradients(default_target)
    got = run(default_target, weighted_mean, x, weight, axis, trained=[0] * trains)
    assert_close(got, expected(x, weight, axis, trains))
    assert any(tallied()) == (default_target.arrays.framework != "mlx")


@pytest.mark.parametrize("variant", ["resident", "stream", "split"])
@pytest.mark.parametrize("shape", [(37, 70), (3, 70, 27)], ids=["rows", "columns"])
@pytest.mark.parametrize("triton", [each for each in all_targets() if each.name == "triton"])
def test_a_slice_of_several_steps_is_counted_once(triton, tallied, variant, shape):
    x, weight = normal(*shape), normal(*shape, seed=1).abs()
    config = ft.Config(variant=variant, block_kept=8, block_reduced=4, unroll=2, split=3)
    assert_close(run(triton, weighted_mean, x, weight, 1, config=config), expected(x, weight, 1, False))
    assert tallied() == [2, 0]


def test_a_segmentation_loss_is_tallied(default_target, tallied):
    logits, weight = normal(2, 5, 3, 9), normal(5).abs()
    targets = torch.arange(54).view(2, 3, 9) % 6
    loss = lambda *given: ft.cross_entropy(*given[:2], axis=1, weight=given[2], ignore_index=5)  # noqa: E731
    wanted = F.cross_entropy(logits.double(), targets, weight.double(), ignore_index=5)
    assert_close(run(default_target, loss, logits, targets, weight), wanted)
    assert any(tallied()) == (default_target.arrays.framework != "mlx")


@pytest.mark.parametrize(("width", "saved_sizes"), [(255, set()), (256, {6})])
def test_only_inputs_and_values_of_long_slices_are_saved(width, saved_sizes):
    x, w, saved = normal(6, width).requires_grad_(), normal(width).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        result = ft.fuse(lambda x, w: ft.softmax(ft.layer_norm(x, w)))(x, w)
    assert saved[0] is x
    assert saved[1] is w
    assert {each.numel() for each in saved[2:]} == saved_sizes
    assert [type(node).__name__ for node, _ in result.grad_fn.next_functions] == ["AccumulateGrad"] * 2

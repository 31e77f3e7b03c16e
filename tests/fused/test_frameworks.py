"""A fused function under torch's and MLX's transforms and compilers."""

import io
import math

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import ferrum_triton as ft
from ferrum_triton import math as fm

from .runs import assert_close, normal


@ft.fuse
def scored(x, w, heat=1.0):
    y = ft.softmax(x * w / heat)
    return ft.argmax(x, -1), y, ft.mean(ft.sum(y * x, -1))


def in_torch(x, w, heat=1.0):
    y = (x * w / heat).softmax(-1)
    return x.argmax(-1), y, (y * x).sum(-1).mean()


def loss_of(function):
    def loss(*given):
        _, y, mean = function(*given)
        return (y * y).sum() + mean

    return loss


def outcome(function, x, w, *others):
    leaves = x.detach().requires_grad_(), w.detach().requires_grad_()
    best, y, mean = function(*leaves, *others)
    return [best, y, mean, *torch.autograd.grad(y.square().sum() + mean, leaves)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_torch_func():
    x, w = normal(4, 3, 5), normal(4, 5)
    for axes in (0, 0), (1, None), (None, 0):
        given = x if axes[0] is not None else x[0], w if axes[1] is not None else w[0]
        assert_close(torch.vmap(scored, axes)(*given), torch.vmap(in_torch, axes)(*given))
    for transform in torch.func.jacrev, torch.func.jacfwd, torch.func.hessian:
        assert_close([transform(loss_of(scored), 1)(x[0], w[0])], transform(loss_of(in_torch), 1)(x[0], w[0]))
    per_sample = (
        torch.vmap(torch.func.grad(loss_of(each), 1), (0, None))(x, w[0]) for each in (scored, in_torch)
    )
    assert_close([next(per_sample)], next(per_sample))


def test_one_graph_serves_all_sizes_and_floats():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(scored, backend=counter, fullgraph=True, dynamic=True)
    for rows, width, heat in (3, 5, 0.5), (9, 7, 2.0), (4, 4, 3.0):
        x, w = normal(rows, width), normal(width)
        assert_close(outcome(compiled, x, w, heat), outcome(in_torch, x, w, heat))
    assert counter.frame_count == 1


def test_inductor_gets_the_strides_that_it_was_promised():
    def layer(x, w):
        return scored(ft.rms_norm(x.transpose(0, 1), w) + 1, w, heat=2.0)

    x, w = normal(3, 4, 5), normal(5)
    assert_close(outcome(torch.compile(layer, fullgraph=True), x, w), outcome(layer, x, w))


def test_a_size_that_the_function_reads_is_guarded():
    root = ft.fuse(lambda x: ft.sum(x, -1) / math.sqrt(x.shape[-1]))
    compiled = torch.compile(lambda x: root(x), backend="eager", fullgraph=True, dynamic=True)
    for x in normal(3, 4), normal(3, 9):
        assert_close([compiled(x)], x.sum(-1) / math.sqrt(x.shape[-1]))


def test_a_size_may_depend_on_data():
    compiled = torch.compile(lambda x, keep: ft.rms_norm(x[keep]), backend="aot_eager", fullgraph=True)
    x = normal(4, 6)
    for keep in torch.tensor([True, False, True, True]), torch.zeros(4, dtype=torch.bool):
        assert_close([compiled(x, keep)], ft.rms_norm(x[keep]))


def test_compiled_bits_are_eager_ones_under_batch_invariance():
    x, w = normal(3, 700), normal(700)
    with ft.batch_invariant():
        compiled = outcome(torch.compile(scored, backend="aot_eager", fullgraph=True), x, w)
        assert_close(compiled, outcome(scored, x, w), tolerance=0)


def test_a_users_reduction_needs_no_graph_break():
    span = ft.reduction(identity=-math.inf, map=lambda x: abs(x), combine=fm.maximum)
    compiled = torch.compile(lambda x: span(x, -1, mask=x < 1) + 1, backend="aot_eager", fullgraph=True)
    x = normal(3, 9)
    assert_close([compiled(x)], x.abs().where(x < 1, 0).amax(-1) + 1)


class Model(torch.nn.Module):
    def forward(self, x, w):
        return scored(x, w, 0.5)


def test_an_exported_program_holds_the_function_and_trains():
    rows, saved = torch.export.Dim("rows"), io.BytesIO()
    exported = torch.export.export(Model(), (normal(8, 5), normal(5)), dynamic_shapes=({0: rows}, None))
    torch.export.save(exported, saved)
    loaded, x, w = torch.export.load(saved), normal(11, 5), normal(5)
    assert_close(outcome(loaded.module(), x, w), outcome(in_torch, x, w, 0.5))
    assert_close(loaded.run_decompositions().module()(x, w), in_torch(x, w, 0.5))


class Losses(torch.nn.Module):
    def forward(self, x, y, w, targets):
        x = ft.layer_norm(x, w, w)
        return ft.kl_divergence(x, y) + ft.cross_entropy(
            x, targets, weight=w.abs(), temperature=y[:, 0].exp()
        )


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_batch_may_equal_any_other_size(strict):
    def given(rows):
        return normal(rows, 5), normal(rows, 5, seed=1), normal(5), torch.arange(rows) % 5

    batch = {0: torch.export.Dim("rows")}
    exported = torch.export.export(
        Losses(), given(3), dynamic_shapes=(batch, batch, None, batch), strict=strict
    )
    for rows in 5, 1, 8:
        assert_close([exported.module()(*given(rows))], Losses()(*given(rows)))


def test_sizes_that_depend_on_data_may_meet():
    compiled = torch.compile(lambda x, a, b: scored(x[a], x[b]), backend="aot_eager", fullgraph=True)
    x, a = normal(4, 6), torch.tensor([True, False, True, False])
    assert_close(compiled(x, a, ~a), in_torch(x[a], x[~a]))


def test_checkpoints_autocast_and_tensors_with_no_memory():
    x, w = normal(3, 5), normal(5)
    assert_close(
        outcome(lambda *given: checkpoint(scored, *given, use_reentrant=False), x, w), outcome(in_torch, x, w)
    )
    with torch.autocast("cpu"):
        assert ft.rms_norm(x.bfloat16(), w).dtype == torch.bfloat16
    shapes = [(3,), (3, 5), (), (3, 5), (5,)]
    assert [each.shape for each in outcome(scored, x.to("meta"), w.to("meta"))] == shapes
    with FakeTensorMode() as mode:
        assert [each.shape for each in outcome(scored, mode.from_tensor(x), mode.from_tensor(w))] == shapes


def test_a_result_may_be_edited_in_place():
    x = normal(3, 5).requires_grad_()
    result = ft.fuse(lambda x: ft.sum(x * x, -1))(x)
    result /= 2
    assert_close(torch.autograd.grad(result.sum(), x), x)


def test_mlx_transforms():
    mx = pytest.importorskip("mlx.core")
    x, w = normal(4, 3, 5), normal(5)

    def ours(transformed, *given):
        results = transformed(*(mx.array(each.numpy()) for each in given))
        return [
            torch.tensor(np.array(each))
            for each in (results if isinstance(results, (tuple, list)) else [results])
        ]

    loss, wanted = loss_of(scored), loss_of(in_torch)
    assert_close(ours(mx.compile(mx.vmap(scored, (1, None))), x, w), torch.vmap(in_torch, (1, None))(x, w))
    assert_close(
        ours(mx.vmap(mx.grad(loss, 1), (0, None)), x, w),
        torch.vmap(torch.func.grad(wanted, 1), (0, None))(x, w),
    )
    curvature = ours(mx.grad(lambda x, w: mx.grad(loss)(x, w).square().sum(), 1), x, w)
    assert_close(
        curvature, torch.func.grad(lambda x, w: torch.func.grad(wanted)(x, w).square().sum(), 1)(x, w)
    )
    tangent = ours(lambda x, w: mx.jvp(lambda w: loss(x, w), [w], [w])[1], x, w)
    assert_close(tangent, torch.func.jvp(lambda w: wanted(x, w), (w,), (w,))[1])

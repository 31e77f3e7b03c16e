"""Batch invariance follows a call into autograd, torch.func, torch.compile and torch.export."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import make_boxed_func
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import ferrum_triton as ft
from ferrum_triton.integrations.torch import opaque_ops
from ferrum_triton.runtime import pipeline

from .cases import each_case, ids, inputs, randn, value_and_grads


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def modes_of(action):
    """Those of the launches that `action` makes."""
    pipeline.clear_cache()
    action()
    return {prepared.call.invariant for prepared in pipeline.decisions()}


def loss(x):
    return ft.cross_entropy(ft.softmax(x, 0), ids(x), z_loss=0.1)


def invariant_loss(x):
    with ft.batch_invariant():
        return loss(x)


@pytest.fixture
def x(fast_device):
    return randn((3, 5), fast_device).requires_grad_()


@pytest.mark.parametrize("mode", [True, False])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_takes_the_mode_of_its_forward(x, mode, compiled):
    with ft.batch_invariant(mode):
        result = (torch.compile(loss, backend="aot_eager", fullgraph=True) if compiled else loss)(x)
    with ft.batch_invariant(not mode):
        assert modes_of(lambda: result.backward(retain_graph=True)) == {mode}
    with ThreadPoolExecutor(1) as pool:
        assert modes_of(lambda: pool.submit(result.backward).result()) == {mode}


def test_so_do_second_derivatives_and_torch_func(x):
    def twice():
        (gradient,) = torch.autograd.grad(invariant_loss(x), x, create_graph=True)
        gradient.square().sum().backward()

    assert modes_of(twice) == {True}
    assert modes_of(lambda: torch.func.hessian(invariant_loss)(x)) == {True}


@each_case()
def test_the_derivatives_are_right(fast_device, case):
    arrays = inputs(case, fast_device)
    with ft.batch_invariant():
        assert_close(value_and_grads(case.ours, arrays), value_and_grads(case.theirs, arrays))
        options = {"fast_mode": True, "check_batched_grad": True}
        assert torch.autograd.gradcheck(case.ours, arrays, check_forward_ad=True, **options)
        assert torch.autograd.gradgradcheck(case.ours, arrays, fast_mode=True)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_recomputes_in_the_mode(x, reentrant):
    assert modes_of(lambda: checkpoint(invariant_loss, x, use_reentrant=reentrant).backward()) == {True}
    with ft.batch_invariant():
        assert not torch.autograd.is_multithreading_enabled()  # which is what carries the mode on a GPU
        assert modes_of(lambda: checkpoint(loss, x, use_reentrant=reentrant).backward()) == {True}
    assert torch.autograd.is_multithreading_enabled()


def test_a_compiled_function_follows_its_caller(x, monkeypatch):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(loss, backend=counter, fullgraph=True)

    def step():
        return modes_of(lambda: compiled(x).backward())

    for mode in (False, True, False, True):
        with ft.batch_invariant() if mode else nullcontext():
            assert step() == {mode}
    with ft.batch_invariant(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(step).result() == {False}
    monkeypatch.setenv("FERRUM_BATCH_INVARIANT", "1")
    assert step() == {True}
    assert counter.frame_count == 2


@pytest.mark.parametrize("mode", [True, False])
def test_the_block_may_be_inside_a_compiled_function(x, mode):
    def partly(x):
        with ft.batch_invariant(mode):
            inside = ft.sum(x)
        return inside, ft.prod(x)

    with ft.batch_invariant(not mode):
        modes_of(lambda: torch.compile(partly, backend="aot_eager", fullgraph=True)(x))
    modes = {prepared.call.primitive.name: prepared.call.invariant for prepared in pipeline.decisions()}
    assert modes == {"sum": mode, "prod": not mode}


def test_the_block_survives_a_graph_break(x):
    def broken(x):
        with ft.batch_invariant():
            first = ft.sum(x)
            torch._dynamo.graph_break()
            return first + loss(x)

    assert modes_of(lambda: torch.compile(broken, backend="eager")(x).backward()) == {True}
    assert modes_of(lambda: torch.compile(loss, backend="eager")(x)) == {False}


@each_case("mean", "std", "entropy-scales", "cross_entropy-options")
def test_a_compiler_gets_no_arithmetic_to_fuse(fast_device, case):
    graphs = []

    def record(graph, _):
        values = {str(node.target): node.meta.get("val") for node in graph.graph.nodes}
        graphs.append({name for name, value in values.items() if getattr(value, "dtype", 0) == torch.float32})
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=record)
    compiled = torch.compile(
        lambda *arrays: case.ours(*arrays), backend=backend, fullgraph=True, dynamic=True
    )
    with ft.batch_invariant():
        for shape in [(3, 4, 7), (5, 6, 9)]:
            arrays = inputs(case, fast_device, torch.float32, shape)
            assert_close(*(value_and_grads(fn, arrays) for fn in (compiled, case.ours)), rtol=0, atol=0)
    forward, backward = graphs
    assert {name for name in forward | backward if name.startswith("aten.")} <= {"aten.detach.default"}


def test_opcheck_of_the_opaque_ops(x, monkeypatch):
    calls = []
    for name in ("_FORWARD", "_BACKWARD"):

        def record(*arguments, op=getattr(opaque_ops, name)):  # noqa: B008
            calls.append((op, tree_map_only(torch.Tensor, torch.detach, arguments)))
            return op(*arguments)

        monkeypatch.setattr(opaque_ops, name, record)
    with ft.batch_invariant(), FlopCounterMode(display=False):
        ft.sum(ft.entropy(x.T)).backward()
    assert len(calls) == 4
    for op, arguments in calls:
        torch.library.opcheck(op, arguments, test_utils=("test_schema", "test_faketensor"))


class Model(torch.nn.Module):
    def forward(self, x):
        return loss(x)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_the_mode_or_follows_its_caller(x, strict):
    with ft.batch_invariant():
        pinned = torch.export.export(Model(), (x,), strict=strict).module()
    free = torch.export.export(Model(), (x,), strict=strict).module()
    assert modes_of(lambda: pinned(x).backward()) == {True}
    assert modes_of(lambda: free(x).backward()) == {False}
    with ft.batch_invariant():
        assert modes_of(lambda: free(x).backward()) == {True}

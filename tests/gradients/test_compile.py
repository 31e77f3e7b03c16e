"""torch.compile, torch.export, and tensors without values."""

import io
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import ferrum_triton as ft
from ferrum_triton.integrations.torch import apply_op, launch_op

from .cases import CASES, as_tuple, each_case, ids, inputs, keep, randn, value_and_grads


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


@each_case(
    *("mean-masked", "prod", "max", "std", "norm-2", "logsumexp", "softmax", "entropy-scales"),
    *("token_logprobs-options", "cross_entropy", "cross_entropy-options"),
    *("token_logprobs-ignoring", "topk", "topk_logprobs-options"),
)
def test_one_graph_serves_every_shape(fast_device, case):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda *arrays: case.ours(*arrays), backend=counter, fullgraph=True, dynamic=True
    )
    for shape in [(3, 4, 7), (5, 6, 9)]:
        arrays = inputs(case, fast_device, shape=shape)
        assert_close(value_and_grads(compiled, arrays), value_and_grads(case.theirs, arrays))
    assert counter.frame_count == 1


def _step(x, tokens):
    scores = ft.softmax(x.transpose(0, 1) * 2, dim=0, scale=0.5).transpose(0, 1) + x
    log_p, entropy = ft.token_logprobs(scores[:, :-1], tokens[:, 1:], with_entropy=True)
    return ft.cross_entropy(scores, tokens, label_smoothing=0.1) + ft.mean(log_p * entropy) + ft.argmax(x)


def test_the_default_compiler(fast_device):
    if torch.device(fast_device).type == "cpu":
        pytest.skip("on a CPU, Inductor builds C++ for a minute")
    x = randn((3, 4, 7), fast_device, torch.float32).requires_grad_()
    compiled = torch.compile(_step, fullgraph=True, options={"compile_threads": 1})  # no pool to start
    assert_close(
        value_and_grads(lambda x: compiled(x, ids(x)), (x,)),
        value_and_grads(lambda x: _step(x, ids(x)), (x,)),
    )


def test_out_and_autocast_compile(device):
    def fn(x):
        ft.softmax(x, out=x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return x, ft.prod(x, 0), ft.sum(x, dtype=torch.float64), ft.any(x > 0.5, [0, 1])

    x = randn((3, 5), device, torch.bfloat16)
    assert_close(torch.compile(fn, backend="aot_eager", fullgraph=True)(x.clone()), fn(x.clone()))


def test_torch_func_inside_a_compiled_function(fast_device):
    def transformed(x):
        per_sample = torch.func.vmap(torch.func.grad(lambda row: ft.entropy(row)))(x)
        return per_sample, torch.func.jvp(lambda x: ft.softmax(x), (x,), (x,))

    x = randn((3, 5), fast_device)
    assert_close(torch.compile(transformed, backend="aot_eager", fullgraph=True)(x), transformed(x))


def test_a_dual_tensor_keeps_its_tangent_in_a_compiled_function(fast_device):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(ft.entropy(forward_ad.make_dual(x, x))).tangent

    x = randn((3, 5), fast_device)
    assert_close(torch.compile(tangent, backend="aot_eager")(x), tangent(x))


def test_options_may_be_symbolic(fast_device):
    def fn(x, axis, number):
        loss = ft.cross_entropy(x, ids(x), ignore_index=axis, label_smoothing=number, softcap=number)
        return loss, ft.var(x, axis, correction=number), ft.softmax(x, axis, scale=number)

    compiled, x = (
        torch.compile(fn, backend="eager", fullgraph=True, dynamic=True),
        randn((3, 4, 5), fast_device),
    )
    for options in [(2, 0.5), (-2, 0.25)]:
        assert_close(compiled(x, *options), fn(x, *options))


def test_compiled_autograd_after_an_eager_forward(fast_device):
    x = randn((3, 5), fast_device).requires_grad_()
    loss = ft.cross_entropy(x, ids(x))
    (expected,) = torch.autograd.grad(loss, x, retain_graph=True)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_close(x.grad, expected)


def test_rows_that_depend_on_the_data_compile(fast_device):
    def loss(x, targets):
        (rows,) = torch.nonzero(targets > 0, as_tuple=True)
        return ft.cross_entropy(x[rows], targets[rows])

    x = randn((6, 5), fast_device).requires_grad_()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    assert_close(*(value_and_grads(lambda x, fn=fn: fn(x, ids(x)), (x,)) for fn in (compiled, loss)))


class Step(torch.nn.Module):
    def forward(self, x, tokens):
        return _step(x, tokens)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_other_shapes_and_trains(fast_device, strict):
    example, x = randn((3, 4, 7), fast_device), randn((5, 6, 9), fast_device).requires_grad_()
    any_size = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Step(), (example, ids(example)), dynamic_shapes=([any_size] * 3, [any_size] * 2), strict=strict
    )
    torch.export.save(program, saved := io.BytesIO())
    loaded = torch.export.load(saved).module()
    assert_close(*(value_and_grads(lambda x, fn=fn: fn(x, ids(x)), (x,)) for fn in (loaded, _step)))
    if not strict:
        assert_close(torch.func.grad(loaded)(x, ids(x)), torch.func.grad(_step)(x, ids(x)))
        decomposed = program.run_decompositions().module()(x, ids(x))
        assert_close(decomposed, _step(x, ids(x)))
        with pytest.raises(RuntimeError, match="launch has no gradient"):
            decomposed.backward()


def test_the_first_call_of_a_process_may_be_a_compiled_one():
    code = (
        "import ferrum_triton as ft, torch\n"
        "fn = torch.compile(lambda x: ft.sum(ft.softmax(x)), backend='eager', fullgraph=True)\n"
        "assert fn(torch.zeros(3, 4)) == ft.sum(torch.ones(3))\n"
        "with torch.compiler.set_stance('fail_on_recompile'): fn(torch.zeros(3, 4))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_tracers_see_the_launches(device):
    case, other = CASES["cross_entropy"], randn((2, 3, 5), device, seed=9)
    (x,) = inputs(case, device)
    assert_close(make_fx(case.ours)(x.detach())(other), case.ours(other))
    if hasattr(torch.jit, "trace"):  # torch 2.16 has none
        assert_close(torch.jit.trace(case.ours, x.detach(), check_trace=False)(other), case.ours(other))


@each_case()
def test_meta_and_fake_tensors(case):
    def facts(arrays):
        results = as_tuple(case.ours(*arrays))
        grads = torch.autograd.grad(results, arrays, [torch.ones_like(result) for result in results])
        return [(array.shape, array.dtype) for array in (*results, *grads)]

    real, mode = inputs(case, "cpu", torch.float16), FakeTensorMode()
    wanted = facts([array.to("meta") for array in real])
    with mode:
        assert facts([mode.from_tensor(array) for array in real]) == wanted
    assert [shape for shape, _ in wanted] == [
        array.shape for array in value_and_grads(case.theirs, inputs(case, "cpu"))
    ]


@pytest.mark.parametrize(
    ("name", "axes", "numbers"),
    [
        ("var_mean", (0, 2), (1, None, 1.0, 0, 0, 0)),
        ("softmax", (2,), (1, 2.0, 0, 0, 0, 0)),
        ("token_losses", (2,), (1, None, 0, 0, 0, 0.1)),
    ],
)
def test_opcheck_of_apply(fast_device, name, axes, numbers):
    x = randn((5, 2, 3), fast_device).permute(1, 2, 0).requires_grad_()
    mask, tokens = keep(x) if name == "softmax" else None, ids(x) if name == "token_losses" else None
    torch.library.opcheck(apply_op.APPLY, (x, mask, None, tokens, name, axes, False, None, *numbers))


def test_opcheck_of_every_launch_in_a_step(fast_device, monkeypatch):
    launches, launch = {}, launch_op.LAUNCH

    def record(*arguments):
        launches[arguments[4]] = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, arguments)
        return launch(*arguments)

    x = randn((3, 4, 7), fast_device).requires_grad_()
    monkeypatch.setattr(launch_op, "LAUNCH", record)
    with FlopCounterMode(display=False):
        (_step(x, ids(x)) + ft.norm(x)).backward()
    assert {"stats_entropy", "pick", "pick_loss", "softmax_backward", "logits_backward", "affine"} < set(
        launches
    )
    for arguments in launches.values():
        torch.library.opcheck(launch, arguments)

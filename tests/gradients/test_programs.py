"""What real torch programs do around a call."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import ferrum_triton as ft

from .cases import CASES, as_tuple, each_case, ids, inputs, randn, value_and_grads


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


@each_case(*(name for name in CASES if not name.startswith(("softmax", "log_softmax", "max", "min"))))
def test_every_result_may_be_edited_in_place(device, case):
    """But for those that the backward reads, as torch's does."""
    arrays = inputs(case, device)
    assert_close(
        value_and_grads(lambda *arrays: tuple(r.mul_(3) for r in as_tuple(case.ours(*arrays))), arrays),
        value_and_grads(lambda *arrays: tuple(r * 3 for r in as_tuple(case.theirs(*arrays))), arrays),
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_a_loss_is_one_node(device, reduction):
    x = randn((3, 5), device).requires_grad_()
    loss = ft.cross_entropy(x, ids(x), reduction=reduction, label_smoothing=0.1)
    assert [node.variable for node, _ in loss.grad_fn.next_functions if node is not None] == [x]


@pytest.mark.parametrize("name", ["cross_entropy", "token_logprobs", "softmax", "var"])
def test_sizes_that_depend_on_the_data(fast_device, name):
    def loss(x, t):
        rows, targets = x[t != -100], t[t != -100]
        if name == "softmax":
            return ft.softmax(rows, mask=(targets >= 0)[:, None]).square().sum()
        return (ft.var(rows, -1) if name == "var" else getattr(ft, name)(rows, targets)).sum()

    x, t = (
        randn((6, 5), fast_device).requires_grad_(),
        torch.tensor([1, -100, 4, 0, -100, 2], device=fast_device),
    )
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    assert_close(*(value_and_grads(lambda x, fn=fn: fn(x, t), (x,)) for fn in (compiled, loss)))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "entropy", "token_logprobs"])
@pytest.mark.parametrize("scale_of", [lambda t: t, lambda t: 1 / t], ids=["t", "1 / t"])
def test_a_changing_scale_compiles_twice_at_most(fast_device, name, scale_of):
    if scale_of(2) != 2 and torch.__version__ < "2.13":
        pytest.skip("this torch compiles again for each float that Python computes, in `x * (1 / t)` too")

    def fn(x, t):
        return getattr(ft, name)(x, *([ids(x)] if name == "token_logprobs" else []), scale=scale_of(t))

    counter = CompileCounterWithBackend("aot_eager")
    compiled, x = (
        torch.compile(fn, backend=counter, fullgraph=True),
        randn((3, 5), fast_device).requires_grad_(),
    )
    for t in [0.5 + step / 8 for step in range(12)]:
        assert_close(*(value_and_grads(lambda x, f=f, t=t: f(x, t), (x,)) for f in (compiled, fn)))
    assert counter.frame_count <= 2

"""The shortcuts for torch CPU tensors: that calls reach them, and the inputs on which they must take care."""

import math
from unittest import mock

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from ..targets import Target, TorchArrays

torch = pytest.importorskip("torch")

from ferrum_triton.backends.portable.torch_cpu.shortcut import Shortcut  # noqa: E402

CPU = Target("torch", TorchArrays(), "cpu")
EITHER = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


@pytest.fixture(autouse=True, params=[1, 4], ids="{}-threads".format)
def threads(request):
    """On one thread the inputs here span several tiles. On more, torch shares out each loop."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    with CPU.active():
        yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def ran():
    """The name of each shortcut that ran, with "general" for one that stood aside."""
    names, call = [], Shortcut.__call__

    def watched(shortcut, operands):
        with mock.patch.object(shortcut, "general", wraps=shortcut.general) as general:
            results = call(shortcut, operands)
        names.append("general" if general.called else type(shortcut).__name__)
        return results

    with mock.patch.object(Shortcut, "__call__", watched):
        yield names


def gradient(fn, x, upstream):
    x = x.detach().requires_grad_()
    result = fn(x)
    return torch.autograd.grad(result, x, upstream.to(result.dtype))[0]


@pytest.mark.parametrize(
    ("fn", "shape", "axis", "in_float32", "in_bfloat16"),
    [
        (ft.sum, (300, 1000), 0, "OneOp", "OneOp"),
        (ft.sum, (3, 100, 1000), (0, 1), "OneOp", "OneOp"),
        (ft.sum, (300, 1000), None, "OneOp", "Folded"),
        (ft.sum, (30, 10, 1000), (0, 2), None, "Folded"),
        (ft.mean, (300, 1000), 1, "OneOp", "Folded"),
        (ft.prod, (300, 1000), 0, "OneOp", "Folded"),
        (ft.min, (30, 10, 1000), (0, 2), "OneOp", "OneOp"),
        (ft.argmax, (300, 1000), 1, "OneOp", "FirstExtreme"),
        (ft.argmin, (300, 1000), 0, "FirstExtreme", "FirstExtreme"),
        (ft.argmax, (300, 1000), None, "OneOp", "FirstExtreme"),
        (ft.norm, (300, 1000), 1, "OneOp", "OneOp"),
        (ft.norm, (300, 1000), 0, "Folded", "Folded"),
        (ft.norm, (100, 3000), 1, "LongNorm", "Folded"),
        (ft.var_mean, (300, 1000), 0, "Moments", "Moments"),
        (ft.logsumexp, (300, 1000), None, "LogSumExp", "LogSumExp"),
        (ft.entropy, (300, 1000), 0, "Stats", "Stats"),
        (ft.softmax, (300, 1000), 1, "Softmax", "Softmax"),
        (ft.softmax, (300, 1000), 0, "Softmax", "Softmax"),
        (ft.log_softmax, (30, 10, 1000), (0, 1), "LogSoftmax", "LogSoftmax"),
    ],
)
def test_a_usual_call_takes_its_shortcut(ran, fn, shape, axis, in_float32, in_bfloat16):
    for dtype, name in (("float32", in_float32), ("bfloat16", in_bfloat16)):
        ran.clear()
        x = host.random_for(fn, shape, dtype)
        first = CPU.check(fn, x, axis)
        assert ran == [name] * bool(name)
        np.testing.assert_array_equal(CPU.run(fn, x, axis), first)


@EITHER
@pytest.mark.parametrize(
    ("fn", "names"),
    [
        (ft.softmax, ["Softmax", "SoftmaxBackward"]),
        (ft.log_softmax, ["LogSoftmax", "LogSoftmaxBackward"]),
        (ft.logsumexp, ["Stats", "LogitsBackward"]),
        (ft.entropy, ["Stats", "LogitsBackward"]),
        (ft.var, ["Moments", "Affine"]),
    ],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_usual_gradient_takes_its_shortcut(ran, fn, names, axis, dtype):
    x = CPU.array(host.random((300, 1000), dtype))
    upstream = CPU.array(host.random(fn(x, axis).shape, dtype, seed=1))
    exact = gradient(lambda x: fn(x, axis), x.double(), upstream)
    ran.clear()
    got = gradient(lambda x: fn(x, axis), x, upstream)
    assert ran == names
    # A softmax keeps its rounded result, and half a step of a log-probability near -8 is 1/32.
    bound = 1e-5 if dtype == "float32" else 2**-5 if fn is ft.log_softmax else 2**-7
    assert (got - exact).abs().max() <= bound * exact.abs().max()


def test_batch_invariance_and_other_devices_take_no_shortcut(ran):
    with ft.batch_invariant():
        ft.softmax(torch.ones(3, 5))
    ft.softmax(torch.ones(3, 5, device="meta"))
    assert ran == []


def test_a_subclass_gives_a_plain_tensor(ran):
    class Tagged(torch.Tensor):
        pass

    assert type(ft.sum(torch.ones(3, 5).as_subclass(Tagged), 1)) is torch.Tensor
    assert ran == ["general"]


def test_columns_too_tall_for_a_tile_are_left_to_the_general_program(ran):
    CPU.check(ft.softmax, host.random((70_000, 16)), 0)
    assert ran == ["general"]


@pytest.mark.parametrize("fn", [ft.softmax, ft.log_softmax, ft.logsumexp, ft.entropy])
@pytest.mark.parametrize("length", [256, 1024, 50257])
@EITHER
def test_rows_on_which_a_chain_of_additions_drifts(fn, length, dtype):
    """Equal terms all round the same way. The last rows are confident, among others that are not."""
    x = np.repeat([[-0.1], [-2.2], [-5], [-9], [-11.5], [-13], [-16.7], [-30]], length, 1)
    x[:, 0] = 0
    CPU.check(fn, host.array(x, dtype), 1)
    CPU.check(fn, host.array(x.T.copy(), dtype), 0)


def test_exponentials_keep_their_digits_down_to_the_least_normal_number():
    x = host.array(np.stack([np.full(50_000, 0.7), np.linspace(-86.5, 0, 50_000)]))
    CPU.check(ft.softmax, x, 0)
    CPU.check(ft.log_softmax, x, 0)


@pytest.mark.parametrize("length", [1024, 1025, 4096, 300_001])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_norms_on_which_a_chain_of_additions_drifts(length, dtype):
    x = host.full((4, length + 3), 2.4e-4, dtype)
    x[1], x[:, 3], x[3, -1] = host.array(0.1, dtype), 1, 2
    CPU.check(ft.norm, x[:, 3:], 1)
    CPU.check(ft.norm, x)


def test_threads_do_not_round_their_parts_of_a_half_sum():
    x = torch.zeros(2**18, dtype=torch.bfloat16)
    x[0], x[1], x[-1] = 1024, 1, -1024
    assert ft.sum(x) == 1
    assert ft.sum(x[None], 1).tolist() == [1]
    assert ft.sum(x.expand(2, -1).contiguous(), 1).tolist() == [1, 1]
    assert ft.sum(x[:, None].expand(-1, 2).contiguous(), 0).tolist() == [1, 1]


def test_a_variance_whose_sum_overflows_among_ordinary_ones(ran):
    x = host.random((300, 1000))
    x[7] = 3e38
    assert CPU.check(ft.var, x, 1)[7] == 0
    assert ran == ["Moments"]


@pytest.mark.parametrize("fn", [ft.argmax, ft.argmin])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_ties_infinities_and_nans_give_the_first_index(ran, fn, axis):
    x = host.array(host.random((1000, 300), "int8"), "bfloat16")
    x[5], x[:, 9] = -math.inf, math.inf
    CPU.check(fn, x, axis)
    x[900, 20] = x[950, 20] = x[900, 200] = math.nan
    CPU.check(fn, x.T, axis)
    assert ran == ["FirstExtreme"] * 2


@pytest.mark.parametrize("fn", [ft.logsumexp, ft.entropy])
@pytest.mark.parametrize("special", [-math.inf, math.inf, math.nan])
def test_a_long_row_with_a_tile_of_one_special_value(fn, special):
    x = host.random((2, 600_000))
    x[0, :300_000] = special
    CPU.check(fn, x, 1)


@pytest.mark.parametrize(
    "losses",
    [
        lambda x, targets: ft.cross_entropy(x, targets, reduction="none"),
        lambda x, targets: -ft.log_softmax(x).gather(1, targets[:, None])[:, 0],
    ],
    ids=["cross_entropy", "log_softmax"],
)
def test_the_gradient_of_a_confident_row_among_ordinary_ones(ran, losses):
    x, targets = CPU.array(host.random((300, 1000))), torch.arange(300)
    x[7, 7], x[8, 500] = 25, 25
    got = gradient(lambda x: losses(x, targets), x, torch.ones(300))
    assert "general" not in ran
    exact = x.double().softmax(1)
    exact[targets, targets] = 0
    exact[targets, targets] = -exact.sum(1)
    torch.testing.assert_close(got.double(), exact, rtol=1e-5, atol=0)


@pytest.mark.parametrize(("held", "backward"), [(1, "LogitsBackward"), (math.nan, "general")])
def test_an_ignored_row_gets_no_gradient(ran, held, backward):
    x, targets = CPU.array(host.random((5, 300))), torch.tensor([3, -100, 0, 299, 7])
    exact = gradient(lambda x: torch.nn.functional.cross_entropy(x, targets), x.double(), torch.tensor(1))
    x[1] = held
    got = gradient(lambda x: ft.cross_entropy(x, targets), x, torch.tensor(1))
    assert ran == ["Stats", "Pick", "MaskedMean", "Folded", backward]
    torch.testing.assert_close(got.double(), exact, rtol=1e-5, atol=0)


@EITHER
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "fn", [ft.sum, ft.mean, ft.argmax, ft.norm, ft.var, ft.entropy, ft.softmax, ft.log_softmax]
)
def test_nothing_but_a_result_is_larger_than_a_tile(threads, fn, axis, dtype):
    x = CPU.array(host.random((1024 * threads, 1024), dtype))
    with torch.profiler.profile(profile_memory=True) as profile:
        result = fn(x, axis)
    sizes = [event.self_cpu_memory_usage for event in profile.events()]
    large = [size for size in sizes if size > 4 * 2**18 * threads]
    assert large == [x.nbytes] * (result.shape == x.shape)

"""The drop-in switch: torch's own results, from our kernels."""

import math
import threading

import pytest

import ferrum_triton as ft
from ferrum_triton.runtime import invariance, pipeline

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from ferrum_triton.dropin import overrides, policy, routes  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(routes, "reason_to_decline", lambda *_: None)
    monkeypatch.setattr(overrides, "surely_too_small", lambda op: 0)
    yield
    ft.disable()


def sample(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(DEVICE, dtype)


def same_as_torch(call, *args, **tolerances):
    """The report of `call`, which must give torch's own values, type and strides."""
    wanted = call(*args)
    with ft.enabled() as report:
        actual = call(*args)
    torch.testing.assert_close(actual, wanted, equal_nan=True, check_stride=True, **tolerances)
    return report


TAKEN = [
    ("softmax", lambda x: x.softmax(-1)),
    ("softmax", lambda x: torch.nn.Softmax(1)(x[:, ::2].bfloat16())),
    ("log_softmax", lambda x: x.half().log_softmax(0, dtype=torch.float32)),
    ("sum", lambda x: x.sum()),
    ("sum", lambda x: x.sum((), keepdim=True)),
    ("sum", lambda x: x.bfloat16().permute(2, 1, 0).sum(1, dtype=torch.float32)),
    ("mean", lambda x: x.mean()),
    ("mean", lambda x: x.mean((-1, 0), keepdim=True)),
    ("amax", lambda x: x.amax()),
    ("amin", lambda x: x.amin(1)),
    ("argmax", lambda x: x.transpose(0, 2).argmax(keepdim=True)),
    ("argmax", lambda x: x.argmax(0)),
    ("logsumexp", lambda x: x.logsumexp((0, 2))),
    ("var", lambda x: x.var()),
    ("var", lambda x: x.var(1, unbiased=False)),
    ("var", lambda x: x.var((1, 2), correction=1.5, keepdim=True)),
]


@pytest.mark.parametrize(("op", "call"), TAKEN)
def test_it_takes_the_call(op, call):
    assert same_as_torch(call, sample(3, 4, 10)).taken == {op: 1}


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "sum", "amax", "argmax", "logsumexp", "var"])
def test_special_values_are_torchs(op):
    x = torch.tensor([[-INF, -INF, -INF], [1, INF, 2], [1, NAN, NAN], [-INF, 0, 0]], device=DEVICE)
    assert same_as_torch(lambda x: getattr(torch, op)(x, 1), x).taken == {op: 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.double().sum(0),
        lambda x: x.int().sum(0),
        lambda x: (x * 1j).mean(),
        lambda x: x.sum(0, dtype=torch.bfloat16),  # torch rounds each element first
        lambda x: x[:0].sum(0),
        lambda x: x[0, 0].softmax(0),
        lambda x: x.T.softmax(0),  # torch's result is contiguous, and ours would not be
        lambda x: x.as_subclass(type("Marked", (torch.Tensor,), {})).amax(0).as_subclass(torch.Tensor),
    ],
)
def test_it_hands_back_what_it_does_not_support(call):
    report = same_as_torch(call, sample(3, 4))
    assert (report.taken.total(), report.handed_back.total() > 0) == (0, True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(2),
        lambda x: x.amax((0, -2)),
        lambda x: x.softmax(-3),
        lambda x: x[:0].argmax(0),
        lambda x: x[:1].var(0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_errors_and_warnings_are_torchs(call):
    def complaint():
        with pytest.raises((IndexError, RuntimeError, UserWarning)) as caught:
            call(sample(3, 4))
        return caught.type, str(caught.value)

    wanted = complaint()
    with ft.enabled():
        assert complaint() == wanted


def test_an_unchanged_model_and_its_backward():
    def gradients(x, weight):
        weight = weight.clone().requires_grad_()
        logits = (x @ weight).softmax(-1) @ weight.T
        loss = torch.nn.functional.cross_entropy(logits, torch.arange(5, device=DEVICE))
        (first,) = torch.autograd.grad(loss, weight, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), weight)[0]

    taken = same_as_torch(gradients, sample(5, 6), sample(6, 7)).taken
    assert {"softmax", "log_softmax", "softmax_backward", "log_softmax_backward"} <= set(taken)


def test_under_autocast():
    def step(x):
        x = x.clone().requires_grad_()
        with torch.autocast(DEVICE, torch.float16):
            loss = torch.nn.functional.cross_entropy(x, torch.arange(3, device=DEVICE))
        return loss, torch.autograd.grad(loss, x)[0]

    # The loss is float32, but on CUDA it comes from log-probabilities rounded to float16.
    report = same_as_torch(step, sample(3, 8, dtype=torch.float16), rtol=2e-3, atol=1e-5)
    assert report.taken["log_softmax_backward"] == 1


def test_under_transforms():
    per_sample = torch.func.vmap(torch.func.grad(lambda row: row.softmax(0).square().sum()))
    assert same_as_torch(per_sample, sample(3, 8)).taken["softmax_backward"] == 1
    pushed = same_as_torch(lambda x: torch.func.jvp(lambda x: x.mean(0), (x,), (x,)), sample(3, 8))
    assert pushed.taken["mean"] == 2


def test_blocks_nest_and_restore_after_an_error():
    x = sample(4)
    with ft.enabled() as outer:
        with pytest.raises(KeyError), ft.enabled() as inner:
            raise KeyError
        x.sum()
    x.sum()
    assert (inner is outer, outer.taken) == (True, {"sum": 1})


def test_enable_holds_in_every_thread_until_disable():
    x, report = sample(4), ft.enable()
    assert ft.enable() is report
    with ft.enabled():
        pass
    thread = threading.Thread(target=x.sum)
    thread.start()
    thread.join()
    x.long().sum()
    assert ft.disable() is report is ft.disable()
    x.sum()
    assert str(report).splitlines() == [
        "ferrum_triton took 1 calls and handed 1 back to torch",
        "  sum                        1 taken; handed back: 1 unsupported",
    ]


def test_a_config_that_does_not_fit_leaves_the_call_to_torch():
    with ft.use_config(ft.Config(variant="resident")):
        assert same_as_torch(torch.sum, sample(3, 8)).handed_back == {"sum": 1}


def test_inside_a_compiled_function():
    def step(x):
        y = x.softmax(-1)
        torch._dynamo.graph_break()
        return y.amax(0)

    assert same_as_torch(torch.compile(step, backend="eager"), sample(3, 8)).taken == {
        "softmax": 1,
        "amax": 1,
    }


def test_another_forced_backend(monkeypatch):
    with ft.enabled() as report:
        monkeypatch.setenv("FERRUM_BACKEND", "cpu")
        assert ft.sum(torch.ones(5, device=DEVICE)).item() == 5
    assert not report.taken
    with pytest.raises(ft.BackendError, match="FERRUM_BACKEND=cpu"):
        ft.enable()


@pytest.mark.parametrize(
    ("op", "shape", "axes", "reason"),
    [
        ("softmax", (8192, 128), (1,), "too small to gain"),
        ("softmax", (1, 128256), (1,), None),
        ("softmax", (65536, 1024), (1,), "as fast in torch"),
        ("softmax_backward", (65536, 1024), (1,), None),
        ("argmax", (8, 128256), (1,), None),
        ("sum", (8, 128256), (1,), "too small to gain"),
        ("sum", (32768, 4096), (1,), "as fast in torch"),
        ("sum", (32768, 4096), (0,), None),
        ("mean", (2**24, 8), (1,), None),
        ("logsumexp", (4, 4), (1,), None),
    ],
)
def test_what_is_worth_taking_on_a_gpu(op, shape, axes, reason):
    assert policy.reason_to_decline(op, torch.empty(shape, device="meta"), axes) == reason
    with ft.batch_invariant():
        assert policy.reason_to_decline(op, torch.empty(shape, device="meta"), axes) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_batch_invariance_keeps_every_layout_of_a_softmax(dtype):
    x = sample(37, 3, dtype=dtype).T
    with ft.batch_invariant():
        assert same_as_torch(lambda x: x.softmax(-1), x).taken == {"softmax": 1}
        with ft.enabled():
            assert torch.equal(x.softmax(-1)[2], x[2].clone().softmax(-1))


@pytest.mark.parametrize("mode", [True, False])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "var"])
def test_torchs_backward_takes_the_mode_of_its_forward(name, mode):
    with ft.enabled():
        with ft.batch_invariant(mode):
            result = getattr(sample(3, 37).requires_grad_(), name)(-1)
        pipeline.clear_cache()
        result.backward(torch.ones_like(result))
    assert {prepared.call.invariant for prepared in pipeline.decisions()} == {mode}


@pytest.mark.parametrize("op", sorted({route.op for route in routes.ROUTES.values()} - {"logsumexp"}))
def test_the_quick_refusal_is_of_calls_that_the_policy_refuses(op):
    x = torch.empty(policy.surely_too_small(op) // 2 - 1, dtype=torch.bfloat16, device="meta")
    assert policy.reason_to_decline(op, x, (0,)) == policy.TOO_SMALL


@pytest.fixture
def impatient(monkeypatch):
    """Three calls to an op, and inputs of under 100 elements are too small unless invariance is on."""
    axes = routes._axes

    def declining(name, x, dim):
        is_small = x.numel() < 100 and x.is_floating_point() and not invariance.is_on()
        return policy.TOO_SMALL if is_small else axes(name, x, dim)

    monkeypatch.setattr(routes, "_axes", declining)
    monkeypatch.setattr(overrides, "patience", lambda op: 3)
    monkeypatch.setattr(invariance, "was_requested", False)
    return ft.enable()


def small_sums(count=5):
    for _ in range(count):
        assert torch.ones(4, device=DEVICE).sum() == 4


def test_an_op_that_only_hands_back_is_left_to_torch_until_it_is_enabled_again(impatient):
    small_sums()
    sample(200).sum(), sample(200).amax()
    assert (impatient.handed_back, impatient.taken) == ({"sum": 3}, {"amax": 1})
    assert "left to torch" in repr(impatient)
    assert ft.enable() is impatient
    sample(200).sum()
    assert impatient.taken["sum"] == 1
    assert "left to torch" not in repr(impatient)


def test_an_op_may_step_aside_in_a_backward(impatient):
    bias = sample(4).requires_grad_()
    for _ in range(5):
        (bias + sample(3, 4)).backward(torch.ones(3, 4, device=DEVICE))
    assert impatient.handed_back == {"sum": 3}
    assert bias.grad.tolist() == [15] * 4


def in_another_thread():
    thread = threading.Thread(target=small_sums, args=(1,))
    thread.start()
    thread.join()


@pytest.mark.parametrize("first", [lambda: sample(200).sum(), in_another_thread])
def test_an_op_stays_once_it_has_taken_a_call_or_has_several_callers(impatient, first):
    first()
    small_sums()
    assert impatient.handed_back["sum"] >= 5


def test_unsupported_calls_do_not_send_an_op_away(impatient):
    for _ in range(5):
        torch.ones(4, dtype=torch.int64, device=DEVICE).sum()
    sample(200).sum()
    assert impatient.taken == {"sum": 1}


def test_batch_invariance_brings_every_op_back_for_good(impatient):
    small_sums()
    for _ in range(2):
        with ft.batch_invariant():
            small_sums(1)
        small_sums()
    assert (impatient.taken, impatient.handed_back) == ({"sum": 2}, {"sum": 13})

import math

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import ferrum_triton as ft

from . import plain
from .plain import INF, NAN, check, ids, keep, logits, run

OF_SLICES = ["softmax", "log_softmax", "entropy"]
ROWS = np.array([0.5, 1.0, 2.5], np.float32)


def test_it_divides_after_the_cap():
    x = np.array([40.0, 34.0, 10.0])
    for temperature in 0.7, np.array(0.7):
        assert ft.log_softmax(x, softcap=30, temperature=temperature)[1] == pytest.approx(-2.562, abs=1e-3)


@pytest.mark.parametrize("name", OF_SLICES)
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7, "scale": -2, "softcap": 5},
        {"temperature": 3, "scale": ROWS[:, None]},
        {"temperature": ROWS, "scale": 0.3, "softcap": 5, "mask": keep((3, 11))},
        {"temperature": np.linspace(0.5, 2, 11, dtype=np.float32)[None], "axis": 0},
    ],
    ids=["number", "scale-array", "kept-shape", "columns"],
)
def test_values_and_gradients(backend, name, options):
    by = ["x", *(key for key in ("temperature", "scale") if isinstance(options.get(key), np.ndarray))]
    check(backend, getattr(ft, name), getattr(plain, name), by, x=logits((3, 11)), **options)


@pytest.mark.parametrize("softcap", [None, 5])
@pytest.mark.parametrize("temperature", [0.7, ROWS], ids=["number", "array"])
def test_of_tokens(backend, softcap, temperature):
    given = {"x": logits((3, 11)), "softcap": softcap, "temperature": temperature, "scale": 0.5}
    by = ["x", "temperature"][: 1 + (temperature is ROWS)]
    for shape in (3,), (3, 4):
        check(backend, ft.token_logprobs, plain.token_logprobs, by, tokens=ids(shape, 11), **given)
    ours, theirs = (
        lambda x, **options: ft.topk_logprobs(x, 3, **options)[0],
        lambda x, **options: plain.log_softmax(x, **options).topk(3)[0],
    )
    check(backend, ours, theirs, by, mask=keep((3, 11)), **given)


def test_an_array_costs_large_logits_no_digits(backend):
    check(backend, ft.log_softmax, plain.log_softmax, x=logits((3, 11)) + 1e4, temperature=ROWS * 0.7)


TIED = np.array([[1e30, 3e30, -INF, 3e30], [1e-20, 0, -1, -3e38], [1, 2, 3, NAN]], np.float32)
LIMIT = np.array([[0, 0.5, 0, 0.5], [1, 0, 0, 0], [NAN] * 4])


@pytest.mark.parametrize("temperature", [0, np.zeros(3, np.float32)], ids=["number", "array"])
def test_zero_shares_all_among_the_maxima_and_passes_no_gradient(backend, temperature):
    with np.errstate(divide="ignore"):
        limits = {"softmax": LIMIT, "log_softmax": np.log(LIMIT), "entropy": [math.log(2), 0, NAN]}
    for name, limit in limits.items():
        result, *grads = run(backend, getattr(ft, name), ["x"], x=TIED, temperature=temperature)
        np.testing.assert_allclose(result, limit, 1e-6)
        assert not any(grad[:2].any() for grad in grads)


@pytest.mark.parametrize("softcap", [None, 50])
@pytest.mark.parametrize("temperature", [0, np.zeros(2, np.float32)], ids=["number", "array"])
def test_tokens_at_zero(backend, softcap, temperature):
    x = np.array([[-3e38, 3, 2, 3], [1e-20, -1, 0, -INF]], np.float32)
    given, half = {"x": x, "softcap": softcap, "temperature": temperature}, -math.log(2)
    cases = [
        (lambda x, **o: ft.topk_logprobs(x, 3, **o)[0], {}, [[half, half, -INF], [0, -INF, -INF]]),
        (ft.token_logprobs, {"tokens": np.array([3, 2])}, [half, -INF]),
        (lambda x, **o: ft.token_logprobs(x, with_entropy=True, **o)[1], {"tokens": ids(2, 4)}, [-half, 0]),
    ]
    for function, more, limit in cases:
        result, *grads = run(backend, function, ["x"], **given, **more)
        np.testing.assert_allclose(result, limit, 1e-6)
        assert not any(grad.any() for grad in grads)
    (order,) = run(backend, lambda x, **o: ft.topk_logprobs(x, 3, **o)[1], **given)
    np.testing.assert_array_equal(order, [[1, 3, 2], [0, 2, 1]])


def test_a_row_at_zero_or_below_leaves_the_others_alone(backend):
    x, temperature = logits((3, 5)), np.array([0, 0.5, -1], np.float32)
    x[1, 2] = -INF
    p, *grads = run(backend, ft.softmax, ["temperature"], x=x, temperature=temperature)
    np.testing.assert_array_equal(p[0], x[0] == x[0].max())
    np.testing.assert_allclose(p[1], torch.tensor(x[1] * 2).softmax(0), 1e-5)
    assert np.isnan(p[2]).all()
    assert all(grad[0] == 0 and np.isfinite(grad[1]) for grad in grads)


def test_result_types_and_out(backend):
    x, temperature = backend.array(logits((3, 5), dtype="float16")), backend.array(ROWS)
    wide = backend.read(ft.softmax(x, temperature=temperature, dtype="float32"))
    assert wide.dtype == backend.read(ft.entropy(x, temperature=temperature)).dtype == np.float32
    assert ft.entropy(x, temperature=temperature, keepdims=True).shape == (3, 1)
    assert ft.softmax(x, temperature=temperature, out=x) is x
    np.testing.assert_array_equal(backend.read(x), wide.astype(np.float16))


def test_several_axes():
    x = torch.randn(2, 3, 4)
    found = ft.softmax(x, (0, 2), temperature=torch.tensor(ROWS))
    torch.testing.assert_close(found, ft.softmax(x / torch.tensor(ROWS)[:, None], (0, 2)))


def test_a_number_keeps_the_launches():
    x = np.ones((3, 5), np.float32)
    for options in {"softcap": 3}, {"scale": ROWS[:, None]}:
        assert str(ft.explain(ft.softmax, x, temperature=0.7, **options)) == str(
            ft.explain(ft.softmax, x, **options)
        )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"temperature": -0.5}, ValueError, "0 or more"),
        ({"temperature": NAN}, ValueError, "0 or more"),
        ({"temperature": INF}, ValueError, "finite"),
        ({"temperature": None}, TypeError, "temperature must be a number, or an array"),
        ({"temperature": True}, TypeError, "temperature must be a number, or an array"),
        ({"temperature": [1, 2, 3]}, TypeError, "temperature must be a number, or an array"),
        ({"temperature": np.ones(5)}, ValueError, r"each slice.*\(5,\)"),
        ({"temperature": np.ones((3, 5))}, ValueError, "each slice"),
        ({"temperature": np.ones(3, bool)}, TypeError, "got bool"),
        ({"temperature": torch.ones(3)}, TypeError, "temperature must be a numpy array"),
        ({"temperature": 0, "mask": np.ones(4, bool)}, ValueError, "mask must broadcast"),
        ({"temperature": 0, "mask": torch.ones(5).bool()}, TypeError, "mask must be a numpy array"),
        ({"temperature": 0, "out": np.ones((3, 5), np.float32)}, TypeError, "out must have"),
        ({"temperature": 0, "axis": 2}, ft.AxisError, "axis 2"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        ft.softmax(np.ones((3, 5)), **options)


@pytest.mark.parametrize("softcap", [None, 4])
def test_a_changing_float_compiles_twice_at_most(softcap):
    def fn(x, t):
        options = {"softcap": softcap, "temperature": t}
        divergence, top = ft.kl_divergence(x, -x, temperature=t), ft.topk_logprobs(x, 2, **options)
        return ft.log_softmax(x, **options), ft.entropy(x, **options), divergence, *top

    torch.compiler.reset()
    counter, x = CompileCounterWithBackend("aot_eager"), torch.randn(3, 5)
    compiled = torch.compile(fn, backend=counter, fullgraph=True)
    for t in 0.5, 0.75, 1.0, 1.25, 2.0:
        torch.testing.assert_close(compiled(x, t), fn(x, t))
    assert counter.frame_count <= 2
    for t in 0.0, torch.tensor([0, 1, 2.0]):
        torch.testing.assert_close(compiled(x, t), fn(x, t))


@pytest.mark.parametrize("temperature", [0.7, 0.0, 2, ROWS])
def test_inside_a_fused_function(temperature):
    def both(x, tokens, t):
        options = {"softcap": 4.0, "temperature": t}
        picked = ft.token_logprobs(x, tokens, with_entropy=True, **options)
        return ft.softmax(x, **options), ft.entropy(x, **options), *picked

    given = logits((3, 7)), ids(3, 7), temperature
    for found, wanted in zip(ft.fuse(both)(*given), both(*given), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)

"""Under `batch_invariant`, a row's bits depend on its values, its length and its dtype alone."""

import math
from functools import partial

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from ..custom.definitions import census
from ..targets import all_targets, installed

ROWS = 6


# Each takes the arrays of `operands`, and the axis or axes of a row.
ANY_AXIS = {
    "sum": lambda a, axis: ft.sum(a["x"], axis),
    "prod": lambda a, axis: ft.prod(a["near_one"], axis),
    "mean-masked": lambda a, axis: ft.mean(a["x"], axis, mask=a["keep"]),
    "var_mean": lambda a, axis: ft.var_mean(a["x"], axis),
    "norm": lambda a, axis: ft.norm(a["x"], axis),
    "logsumexp": lambda a, axis: ft.logsumexp(a["x"], axis),
    "softmax": lambda a, axis: ft.softmax(a["x"], axis),
    "log_softmax-options": lambda a, axis: ft.log_softmax(
        a["x"], axis, scale=a["scale"], softcap=5.0, mask=a["keep"]
    ),
    "entropy": lambda a, axis: ft.entropy(a["x"], axis),
    "custom": lambda a, axis: census(a["x"], axis),
}
LAST_AXIS = {
    "token_logprobs": lambda a, axis: ft.token_logprobs(a["x"], a["tokens"], with_entropy=True),
    "cross_entropy": lambda a, axis: ft.cross_entropy(
        a["x"], a["tokens"][..., 0], label_smoothing=0.1, z_loss=0.01, reduction="none"
    ),
}
CASES = ANY_AXIS | LAST_AXIS


def operands(length, dtype="float32", rows=ROWS):
    noise = host.random((rows, length), dtype)
    return {
        "x": noise,
        "near_one": host.array(1 + noise / length**0.5, dtype),
        "keep": host.random((rows, length), seed=1) > -1,
        "scale": host.random((rows, 1), seed=2),
        "tokens": np.random.default_rng(3).integers(0, min(length, 3), (rows, 4)),  # so that some repeat
    }


def _offset(rows):
    return np.concatenate([rows[0, :1], rows.ravel()]).view(rows.dtype)[1:].reshape(rows.shape)


def _split(rows):
    """Each row as two axes, the second of which is the slowest in memory."""
    blocks = rows.reshape(len(rows), -1, math.gcd(rows.shape[1], 7))
    return np.asfortranarray(blocks)


# Each gives the rows another place in memory, and says which axes then make up a row.
LAYOUTS = {
    "offset": (_offset, -1),
    "transposed": (np.asfortranarray, -1),
    "stepped backwards": (lambda rows: np.repeat(rows[:, ::-1], 2, 1)[:, ::-2], -1),
    "columns": (lambda rows: rows.T.copy(), 0),
    "two axes": (_split, (1, 2)),
}


def bits(array):
    return np.ascontiguousarray(array).view(f"u{array.itemsize}")


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def forward(target, case, arrays, axis):
    with target.active(), ft.batch_invariant():
        return as_tuple(case({name: target.array(values) for name, values in arrays.items()}, axis))


def backward(target, case, arrays, axis, order=1):
    """The gradients of half the squared results. Only the forward is inside the block."""
    given = {name: target.array(values) for name, values in arrays.items()}
    names = ("x", "near_one", "scale")

    def results(*leaves):
        with ft.batch_invariant():
            return list(as_tuple(case(given | dict(zip(names, leaves, strict=True)), axis)))

    differentiate = _torch_gradients if target.arrays.framework == "torch" else _mlx_gradients
    with target.active():
        return differentiate(results, [given[name] for name in names], order)


def _torch_gradients(function, leaves, order):
    import torch

    results = function(*[leaf.requires_grad_() for leaf in leaves])
    for left in reversed(range(order)):
        upstream = [result.detach().nan_to_num(0, 0, 0) for result in results]
        gradients = torch.autograd.grad(results, leaves, upstream, create_graph=left > 0, allow_unused=True)
        results = [gradient for gradient in gradients if gradient is not None]
    return results


def _mlx_gradients(function, leaves, order):
    import mlx.core as mx

    def gradients(*leaves):
        upstream = [mx.stop_gradient(mx.nan_to_num(result, 0, 0, 0)) for result in function(*leaves)]
        return mx.vjp(function, leaves, upstream)[1]

    return gradients(*leaves) if order == 1 else _mlx_gradients(gradients, leaves, order - 1)


def assert_invariant(target, name, length, dtype="float32", run=forward, layouts=LAYOUTS, rows=ROWS):
    arrays = operands(length, dtype, rows)

    def by_row(arrange, axis):
        arranged = {name: arrange(values) for name, values in arrays.items()}
        results = map(target.read, run(target, CASES[name], arranged, axis))
        count = arranged["x"].size // length
        return [bits((result.T if axis == 0 else result).reshape(count, -1)) for result in results]

    def assert_same(actual, wanted, label):
        for got, want in zip(actual, wanted, strict=True):
            np.testing.assert_array_equal(got, want, f"{name} of {dtype} rows of {length}: {label}")

    batch = by_row(np.copy, -1)
    assert_same(by_row(lambda rows: rows[-1:].copy(), -1), [result[-1:] for result in batch], "alone")
    for label in layouts:
        arrange, axis = LAYOUTS[label]
        if axis == -1 or name in ANY_AXIS:
            assert_same(by_row(arrange, axis), batch, label)


def each_case(*names):
    return pytest.mark.parametrize("name", names or CASES)


def each_target(admits):
    targets = [target for target in all_targets() if target.config is None and admits(target)]
    return pytest.mark.parametrize("chosen", targets, ids=lambda target: target.name)


def has_gradients(target):
    return target.arrays.framework != "numpy"


def affordable(target):
    """An interpreter or an emulator gets the layouts that change a kernel's walk."""
    return ("columns", "two axes", "offset") if target.simulated and target.backend != "cpu" else LAYOUTS


@each_case()
def test_results(default_target, name):
    assert_invariant(default_target, name, 7 * 43, layouts=affordable(default_target))


@each_case(*(name for name in CASES if name != "custom"))
@each_target(has_gradients)
def test_gradients(chosen, name):
    assert_invariant(
        chosen,
        name,
        7 * 43,
        run=backward,
        layouts=["columns" if name in ANY_AXIS else "transposed", "two axes"],
    )


@each_case("var_mean", "logsumexp", "softmax", "log_softmax-options", "token_logprobs", "cross_entropy")
@each_target(lambda target: has_gradients(target) and not target.simulated)
def test_second_derivatives(chosen, name):
    assert_invariant(chosen, name, 7 * 43, run=partial(backward, order=2), layouts=["columns", "two axes"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@each_case("sum", "log_softmax-options", "token_logprobs")
def test_other_types_and_short_rows(fast_target, name, dtype):
    if dtype not in fast_target.dtypes:
        pytest.skip(f"no {dtype} here")
    for length in (1, 7, 1001):
        assert_invariant(fast_target, name, length, dtype)


@each_case("mean-masked", "var_mean", "softmax", "token_logprobs", "custom")
def test_rows_longer_than_a_tile(fast_target, name):
    assert_invariant(fast_target, name, 7 * 40_001, layouts=["columns", "two axes"], rows=2)


def test_a_row_that_is_split_when_alone(default_target):
    """In the default mode, a GPU splits a lone row further than the rows of a batch."""
    row = host.random(33_001)
    x = np.broadcast_to(row - row.mean(), (24, len(row)))  # a sum near 0 is all rounding
    alone, batch = (forward(default_target, CASES["sum"], {"x": rows}, -1)[0] for rows in (x[:1], x))
    assert set(bits(default_target.read(batch))) == set(bits(default_target.read(alone)))


def test_a_tie_of_zeros(default_target):
    zeros = host.array(np.where(host.random((ROWS, 37)) > 0, 0.0, -0.0))
    with ft.batch_invariant():
        rows, columns = default_target.run(ft.max, zeros, 1), default_target.run(ft.max, zeros.T.copy(), 0)
    assert rows.tobytes() == columns.tobytes()


@pytest.mark.parametrize("fn", [ft.sum, ft.argmax, ft.var_mean, ft.logsumexp, ft.log_softmax])
def test_the_values_are_right(default_target, fn):
    x = host.random((40, 3, 9)).transpose(2, 1, 0)
    with ft.batch_invariant():
        default_target.check(fn, x, 0 if fn is ft.argmax else (0, 2))


def test_a_long_sum_stays_accurate(fast_target):
    with ft.batch_invariant():
        fast_target.check(ft.sum, host.full((2**20 + 3, 2), 0.1), 0)


def test_no_config_reaches_it(softmax_target):
    x = host.random((3, 301))
    with ft.batch_invariant():
        forced = softmax_target.run(ft.softmax, x)
        with softmax_target.active():
            unforced = softmax_target.read(ft.softmax(softmax_target.array(x)))
    assert forced.tobytes() == unforced.tobytes()


@pytest.mark.parametrize("fn", [ft.logsumexp, ft.norm, ft.var, ft.std])
@each_target(lambda target: target.arrays.framework == "torch")
def test_asking_for_a_gradient_leaves_the_result_alone(chosen, fn):
    if fn is ft.std and chosen.backend == "triton" and chosen.simulated:
        pytest.skip("torch's sqrt is correctly rounded on a GPU, as the kernel's is, but not on a CPU")
    x = chosen.array(host.random((ROWS, 301)))
    with chosen.active(), ft.batch_invariant():
        plain, tracked = fn(x, -1), fn(x.requires_grad_(), -1)
    assert chosen.read(plain).tobytes() == chosen.read(tracked).tobytes()


@pytest.mark.skipif(not installed("torch"), reason="torch is not installed")
def test_the_number_of_threads(monkeypatch):
    import torch

    monkeypatch.setenv("FERRUM_BACKEND", "cpu")
    x, before, results = torch.from_numpy(host.random(700_001)), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            with ft.batch_invariant():
                results.append(torch.stack([ft.sum(x), *ft.var_mean(x), ft.logsumexp(x)]))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)

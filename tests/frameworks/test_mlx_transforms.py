"""mx.grad, mx.jvp and mx.vmap, alone and nested, against torch's own ops and autograd in float64."""

import math
from contextlib import nullcontext

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from ..metal import gpu

mx = pytest.importorskip("mlx.core")
torch = pytest.importorskip("torch")

from ..gradients.test_special_values import CASES as SPECIAL_VALUES  # noqa: E402

SHAPE = (3, 4, 9)
MASK = host.random(SHAPE[1:], "bool") | (np.arange(9) == 2)
TOKENS = np.random.default_rng(0).integers(0, 9, (*SHAPE[:2], 5))
TARGETS = np.where(np.arange(4) == 1, -100, TOKENS[..., 0])
mask, tokens, targets = map(torch.tensor, (MASK, TOKENS, TARGETS))


def capped(z):
    return 2 * torch.tanh(z / 2)


def entropy(z, axis=-1):
    return -(z.softmax(axis) * z.log_softmax(axis)).sum(axis)


def cross_entropy(z, z_loss=0.0, **options):
    loss = torch.nn.functional.cross_entropy(z.flatten(0, 1), targets.flatten(), **options)
    return loss + z_loss * z.logsumexp(-1)[targets != -100].square().mean() if z_loss else loss


# Ours and torch's, each a function of x and of a scale for each row.
CASES = {
    "sum": (lambda x, s: ft.sum(x, (0, 2)), lambda x, s: x.sum((0, 2))),
    "mean": (
        lambda x, s: ft.mean(x, -1, mask=mx.array(MASK)),
        lambda x, s: (x * mask).sum(-1) / mask.sum(-1),
    ),
    "prod": (lambda x, s: ft.prod(x, 1, keepdims=True), lambda x, s: x.prod(1, keepdim=True)),
    "max": (lambda x, s: ft.max(x, 1), lambda x, s: x.amax(1)),
    "min": (lambda x, s: ft.min(x), lambda x, s: x.amin()),
    "var": (lambda x, s: ft.var(x, 1, correction=1), lambda x, s: x.var(1)),
    "std": (lambda x, s: ft.std(x, -1, correction=1), lambda x, s: x.std(-1)),
    "var_mean": (
        lambda x, s: mx.stack(ft.var_mean(x, 2)),
        lambda x, s: torch.stack(torch.var_mean(x, 2, False)),
    ),
    "std_masked": (
        lambda x, s: ft.std(x, -1, mask=mx.arange(9) > 3),
        lambda x, s: x[..., 4:].std(-1, correction=0),
    ),
    "argmin_masked": (
        lambda x, s: x * ft.argmin(x, mask=mx.array(MASK)) / 99,
        lambda x, s: x * x.where(mask, 9).argmin() / 99,
    ),
    "norm_1": (lambda x, s: ft.norm(x, -1, ord=1), lambda x, s: x.abs().sum(-1)),
    "norm_2": (lambda x, s: ft.norm(x, -1), lambda x, s: x.square().sum(-1).sqrt()),
    "norm_inf": (lambda x, s: ft.norm(x, 1, ord=math.inf), lambda x, s: x.abs().amax(1)),
    "logsumexp": (
        lambda x, s: ft.logsumexp(x, -1, mask=mx.array(MASK)),
        lambda x, s: (x.exp() * mask).sum(-1).log(),
    ),
    "softmax": (lambda x, s: ft.softmax(x, 1, scale=-0.7), lambda x, s: (x * -0.7).softmax(1)),
    "softmax_options": (
        lambda x, s: ft.softmax(x, scale=s, softcap=2.0, mask=mx.array(MASK)),
        lambda x, s: (capped(x * s) - 1e4 * ~mask).softmax(-1),
    ),
    "log_softmax": (lambda x, s: ft.log_softmax(x, scale=s), lambda x, s: (x * s).log_softmax(-1)),
    "entropy": (lambda x, s: ft.entropy(x, scale=s, softcap=2.0), lambda x, s: entropy(capped(x * s))),
    "token_logprobs": (
        lambda x, s: ft.token_logprobs(x, mx.array(TOKENS), scale=s),
        lambda x, s: (x * s).log_softmax(-1).gather(-1, tokens),
    ),
    "topk": (lambda x, s: ft.topk(x, 2, 1)[0], lambda x, s: x.topk(2, 1).values),
    "topk_logprobs": (
        lambda x, s: ft.topk_logprobs(x, 2, scale=s, mask=mx.arange(9) > 3)[0],
        lambda x, s: (x * s)[..., 4:].log_softmax(-1).topk(2).values,
    ),
    "with_entropy": (
        lambda x, s: mx.stack(ft.token_logprobs(x, mx.array(TOKENS[..., 0]), with_entropy=True)),
        lambda x, s: torch.stack([x.log_softmax(-1).gather(-1, tokens)[..., 0], entropy(x)]),
    ),
    "cross_entropy": (lambda x, s: ft.cross_entropy(x, mx.array(TARGETS)), lambda x, s: cross_entropy(x)),
    "cross_entropy_options": (
        lambda x, s: ft.cross_entropy(x, mx.array(TARGETS), label_smoothing=0.2, z_loss=0.1, softcap=2.0),
        lambda x, s: cross_entropy(capped(x), label_smoothing=0.2, z_loss=0.1),
    ),
    "argmax": (lambda x, s: x * ft.argmax(x, keepdims=True) / 99, lambda x, s: x * x.argmax() / 99),
    "any": (lambda x, s: x * ft.any(x > 1, 0), lambda x, s: x * (x > 1).any(0)),
}


class InMLX:
    lib, vmap = mx, staticmethod(mx.vmap)

    def grad(f):
        return mx.grad(f, (0, 1))

    def jvp(f, primals, tangents):
        return mx.jvp(f, primals, tangents)[1][0]


class InTorch:
    lib, vmap = torch, staticmethod(torch.func.vmap)

    def grad(f):
        return torch.func.grad(f, (0, 1))

    def jvp(f, primals, tangents):
        return torch.func.jvp(f, primals, tangents)[1]


def loss(t, f):
    """Not linear, so that the gradient which reaches f depends on x too."""
    return lambda x, s: t.lib.sin(f(x, s) + 1).sum()


def joined(t, f):
    """A function with the gradients of x and the scale as its one result."""
    return lambda x, s: t.lib.concatenate(list(t.grad(loss(t, f))(x, s)), -1)


def pushed(t, f):
    return lambda x, s: t.jvp(f, (x, s), (t.lib.cos(x), s * s))


def batched(t, f):
    return lambda x, s: t.vmap(f, (2, 0))(t.lib.stack([x, 1 - x], 2), t.lib.stack([s, -s]))


def only_x_batched(t, f):
    return lambda x, s: t.vmap(f, (0, None))(t.lib.stack([x, 1 - x]), s)


def only_the_gradient_batched(t, f):
    def rows_of_the_jacobian(x, s):
        result = f(x, s)
        cotangents = t.lib.stack([result, t.lib.cos(result)])
        return t.vmap(lambda w: t.grad(lambda x, s: (f(x, s) * w).sum())(x, s)[0])(cotangents)

    return rows_of_the_jacobian


# From the inside out.
TRANSFORMS = {
    "grad": (joined,),
    "jvp": (pushed,),
    "vmap": (batched,),
    "vmap of grad": (joined, only_x_batched),
    "vmap of cotangents": (only_the_gradient_batched,),
    "vmap of jvp": (pushed, batched),
    "vmap of vmap": (only_x_batched, batched),
    "grad of vmap": (only_x_batched, lambda t, f: t.grad(loss(t, f))),
    "grad of grad": (joined, joined),
    "grad of jvp": (pushed, joined),
    "jvp of grad": (joined, pushed),
    "jvp of jvp": (pushed, pushed),
    "vmap of jvp of grad": (joined, pushed, batched),
}


def compare(case, transform):
    x, scale = host.random(SHAPE), 1 + host.random((*SHAPE[:2], 1), seed=1) / 4
    ours, theirs = CASES[case]
    for step in TRANSFORMS[transform]:
        ours, theirs = step(InMLX, ours), step(InTorch, theirs)
    results = ours(mx.array(x), mx.array(scale))
    wanted = theirs(torch.tensor(x).double(), torch.tensor(scale).double())
    for result, want in zip(results, wanted, strict=True) if type(wanted) is tuple else [(results, wanted)]:
        assert (result.shape, result.dtype) == (want.shape, mx.float32)
        np.testing.assert_allclose(result, want, rtol=0, atol=2e-5 * float(want.abs().max()))


@pytest.fixture(autouse=True, params=["cpu", *(["metal"] if not gpu.unavailable() else [])])
def backend(request, monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", request.param)
    with gpu.running() if request.param == "metal" else nullcontext():
        yield request.param


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("case", CASES)
def test_against_torch(case, transform):
    compare(case, transform)


@pytest.mark.parametrize("case", SPECIAL_VALUES)
def test_gradients_at_special_values(case):
    f, values, wanted = SPECIAL_VALUES[case]
    x = mx.array(values, mx.float32)
    gradient = mx.grad(lambda x: f(x).sum())
    np.testing.assert_allclose(gradient(x), wanted, rtol=1e-5)
    np.testing.assert_allclose(mx.vmap(gradient)(mx.stack([x, x]))[1], wanted, rtol=1e-5)
    if np.isfinite(wanted).all():
        along = mx.arange(1, x.size + 1, dtype=mx.float32).reshape(x.shape)
        (tangent,) = mx.jvp(lambda x: f(x).sum(), [x], [along])[1]
        rounding = mx.finfo(tangent.dtype).eps
        np.testing.assert_allclose(tangent, np.sum(np.array(along) * wanted), rtol=1e-5 + rounding, atol=1e-6)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)], ids=str)
@pytest.mark.parametrize(
    "fn", [ft.prod, ft.std, ft.logsumexp, ft.softmax, ft.entropy], ids=lambda fn: fn.__name__
)
def test_empty_inputs(fn, shape):
    x, gradient = mx.zeros(shape), mx.grad(lambda x: fn(x, -1).sum())
    assert gradient(x).shape == mx.jvp(gradient, [x], [x])[1][0].shape == shape
    assert mx.vmap(gradient)(mx.zeros((2, *shape))).shape == (2, *shape)


def test_float64_is_not_narrowed(monkeypatch):
    monkeypatch.delenv("FERRUM_BACKEND")
    with mx.stream(mx.cpu):
        x = mx.array(np.array([1, 1 + 2e-12]), mx.float64)
        gradient = mx.grad(ft.var)(x)
        np.testing.assert_allclose(gradient.tolist(), [-1e-12, 1e-12], rtol=1e-3)


def derivatives(f):
    """f's result, its gradients and a second derivative, as a function of x, the scale and one more array."""

    def all_of_them(x, s, other):
        def g(x, s):
            return f(x, s, other)

        return [g(x, s), joined(InMLX, g)(x, s), pushed(InMLX, joined(InMLX, g))(x, s)]

    return all_of_them


WITH_ONE_MORE = {
    "softmax": (lambda x, s, mask: ft.softmax(x, scale=s, softcap=2.0, mask=mask), MASK),
    "logsumexp": (lambda x, s, mask: ft.logsumexp(x, -1, mask=mask), MASK),
    "max": (lambda x, s, mask: ft.max(x, -1, mask=mask), MASK),
    "token_logprobs": (lambda x, s, tokens: ft.token_logprobs(x, tokens, scale=s), TOKENS),
    "cross_entropy": (lambda x, s, targets: ft.cross_entropy(x, targets, softcap=2.0), TARGETS),
}


@pytest.mark.parametrize("position", range(3), ids=["x", "scale", "other"])
@pytest.mark.parametrize("case", WITH_ONE_MORE)
def test_vmap_over_one_argument_is_a_loop(case, position):
    f, other = WITH_ONE_MORE[case]
    arguments = [mx.array(host.random(SHAPE)), mx.array(host.random((*SHAPE[:2], 1))), mx.array(other)]

    def of(argument):
        return derivatives(f)(*arguments[:position], argument, *arguments[position + 1 :])

    batch = [arguments[position], arguments[position][::-1]]
    for result, *singles in zip(mx.vmap(of, 1)(mx.stack(batch, 1)), *map(of, batch), strict=True):
        np.testing.assert_allclose(result, np.stack(singles), rtol=1e-4, atol=1e-5, equal_nan=False)


def test_vmap_over_nothing():
    def f(x):
        return mx.value_and_grad(ft.entropy)(x)

    assert [result.shape for result in mx.vmap(f)(mx.zeros((0, 5)))] == [(0,), (0, 5)]


def test_a_forced_config_outlasts_its_block_under_vmap(backend):
    def f(x):
        with ft.use_config(ft.Config(variant="split", split=3, block_reduced=1, warps=1)):
            return ft.sum(x)

    x = mx.array(host.random((2, 3000)))
    assert mx.vmap(f)(x).tolist() == [f(row).item() for row in x]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("case", ["log_softmax", "std", "cross_entropy_options"])
def test_halves_get_gradients_and_tangents_of_their_own_type(case, dtype):
    f = CASES[case][0]
    narrow = mx.array(host.random(SHAPE)).astype(dtype), mx.full((*SHAPE[:2], 1), 0.5, dtype)
    wide = [array.astype(mx.float32) for array in narrow]
    assert pushed(InMLX, f)(*narrow).dtype == f(*narrow).dtype
    gradient, wanted = (mx.grad(lambda x, s: f(x, s).flatten()[0])(*arrays) for arrays in (narrow, wide))
    assert gradient.dtype == dtype
    assert abs(gradient - wanted).max() <= 4 * mx.finfo(dtype).eps * abs(wanted).max()


def test_out_carries_the_gradient():
    def in_place(x):
        z = x * 2
        ft.log_softmax(z, softcap=3.0, out=z)
        return z[0]

    x = mx.array(host.random(9))
    wanted = mx.grad(lambda x: ft.log_softmax(x * 2, softcap=3.0)[0])(x)
    assert wanted.all()
    assert mx.grad(in_place)(x).tolist() == wanted.tolist()


def test_checkpointing():
    f, x = CASES["cross_entropy"][0], mx.array(host.random(SHAPE))
    assert mx.grad(mx.checkpoint(f))(x, x).tolist() == mx.grad(f)(x, x).tolist()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("rows", [(), (4,)], ids=str)
def test_nested_vmaps_of_a_loss_reduce_each_item_apart(reduction, rows):
    x = mx.array(np.random.default_rng(0).normal(size=(2, 3, *rows, 9)), mx.float32)
    given = mx.array(np.stack([TARGETS, TARGETS[:, ::-1] % 9])[..., slice(None) if rows else 0])

    def derivatives(x, targets):
        def loss(x):
            return ft.cross_entropy(x, targets, reduction=reduction)

        return *mx.value_and_grad(lambda x: loss(x).sum())(x), mx.jvp(loss, [x], [x * x])[1][0]

    looped = [[derivatives(x[i, j], given[i, j]) for j in range(3)] for i in range(2)]
    for place, actual in enumerate(mx.vmap(mx.vmap(derivatives))(x, given)):
        wanted = [[np.array(item[place]) for item in row] for row in looped]
        np.testing.assert_allclose(np.array(actual), wanted, rtol=1e-5, atol=1e-6)

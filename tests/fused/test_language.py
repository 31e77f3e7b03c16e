"""What a fused function may say, and what it gives."""

import math
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ferrum_triton as ft
from ferrum_triton import math as fm
from ferrum_triton.trace.fused import recording

from .runs import assert_close, normal, run

INF, NAN = math.inf, math.nan
X = normal(5, 7)
KEEP = normal(5, 7, seed=1) > -0.3
KEEP[1] = False
SPECIAL = torch.tensor(
    [[1, NAN, 2, NAN], [INF, 0, 1, -1], [-INF, -INF, -INF, -INF], [-INF, 3, 3, 0], [5, 5, 5, 5]]
)

SPREAD = ft.reduction(
    identity=(INF, -INF, 0),
    map=lambda x, index: (x, x, index),
    combine=lambda a, b: (fm.minimum(a[0], b[0]), fm.maximum(a[1], b[1]), a[2] + b[2]),
    finish=lambda state, count: (state[1] - state[0], state[2], count),
)
REDUCTIONS = [
    ft.sum,
    ft.prod,
    ft.mean,
    ft.max,
    ft.min,
    ft.argmax,
    ft.argmin,
    ft.any,
    ft.all,
    ft.logsumexp,
    ft.entropy,
    SPREAD,
]
WITH_OPTIONS = [
    *((function, {}) for function in (*REDUCTIONS, ft.softmax, ft.log_softmax, ft.var_mean)),
    (ft.std, {"correction": 1.5}),
    *((ft.norm, {"ord": order}) for order in (1, 2, INF)),
    (ft.log_softmax, {"scale": -2.0, "softcap": 3.0}),
]


def every_function(x, mask=None):
    found = [function(x, -1, mask=mask, **options) for function, options in WITH_OPTIONS]
    return tuple(each for results in found for each in (results if isinstance(results, tuple) else [results]))


@pytest.mark.parametrize("given", [(X, KEEP), (SPECIAL,)], ids=["masked", "special values"])
def test_our_functions_give_inside_what_they_give_outside(default_target, given):
    wanted = every_function(*(each.double() if each.is_floating_point() else each for each in given))
    for start in range(0, len(wanted), 9):
        some = ft.fuse(lambda *arrays, start=start: every_function(*arrays)[start : start + 9])
        got = run(default_target, some, *given)
        assert_close(got, wanted[start : start + 9])


def test_an_empty_axis_gives_what_it_does_outside(default_target):
    functions = ft.sum, ft.prod, ft.mean, ft.var, ft.logsumexp, ft.all, ft.softmax
    fused = ft.fuse(lambda x: tuple(function(x * 2, -1) for function in functions))
    for x in torch.empty(3, 0), torch.empty(0, 3):
        assert_close(run(default_target, fused, x), [function(x, -1) for function in functions])
    with pytest.raises(ValueError, match="max of an empty axis"):
        run(default_target, ft.fuse(lambda x: ft.max(x, -1)), torch.empty(3, 0))


def test_the_new_functions_of_ft_math(default_target):
    x = torch.tensor(
        [-INF, -1e30, -90, -2.5, -0.5, -1e-9, 0, 1e-20, 0.49999997, 0.5, 1.5, 8388609, 88, INF, NAN]
    )
    fused = ft.fuse(
        lambda x, y: (
            *(f(x) for f in (fm.rsqrt, fm.expm1, fm.sigmoid, fm.round)),
            *(fm.sign(x), fm.logaddexp(x, y), fm.logaddexp(x, x), fm.clip(x, -1, y), x / y),
        )
    )
    y, wide = x.flip(0), x.double()
    wanted = [f(wide) for f in (torch.rsqrt, torch.expm1, torch.sigmoid, torch.round)]
    wanted += [
        np.sign(wide.numpy()),
        wide.logaddexp(y),
        wide.logaddexp(wide),
        wide.clamp(min=-1).minimum(y),
        wide / y,
    ]
    for have, want in zip(run(default_target, fused, x, y), wanted, strict=True):
        torch.testing.assert_close(have, torch.as_tensor(want).float(), rtol=1e-5, atol=1e-37, equal_nan=True)


def test_powers_are_numpys(fast_target):
    x = torch.tensor([-2.0, -0.5, 0.0, 0.5, 3.0])
    fused = ft.fuse(lambda x, p: (x**p, 2**x, x**0, abs(x) ** 1.5))
    for p in 2.0, 3.0, -1.0, 0.0, 0.5:
        assert_close(run(fast_target, fused, x, p), [x**p, 2**x, x**0, x.abs() ** 1.5])


def test_whole_powers_of_two_are_exact(fast_target):
    e = torch.arange(-20.0, 31)
    powers, ones = run(fast_target, ft.fuse(lambda e: (2**e, e**0)), e)
    assert powers.tolist() == [2.0**each for each in e.tolist()]
    assert ones.dtype == torch.float32


def test_powers_near_the_exact_ones_and_at_the_ends_of_the_range(fast_target):
    a = torch.tensor([0.0, 0.25, 1, 2, -2, 3, 2.0**100, math.inf])[:, None]
    b = torch.tensor([-3, -0.5, 0, 1, 2, 126, 128, math.inf, math.nan])
    assert_close(run(fast_target, ft.fuse(lambda a, b: a**b), a, b), a**b)


def test_large_logits_lose_no_digits_to_a_scale(default_target):
    x = normal(4, 50) * 0.02 + 30
    fused = ft.fuse(lambda x: (ft.log_softmax(x, temperature=0.01), ft.log_softmax(x, scale=-300.0)))
    assert_close(run(default_target, fused, x), [(x.double() * gain).log_softmax(-1) for gain in (100, -300)])


def test_astype_reaches_the_limits_of_int64(default_target):
    x = torch.tensor([INF, -INF, 2.0**62, NAN])
    (whole,) = run(default_target, ft.fuse(lambda x: x.astype("int64")), x)
    assert whole.tolist() == [2**63 - 1, -(2**63), 2**62, 0]


def test_a_result_keeps_an_earlier_rounding():
    assert ft.fuse(lambda x: x.astype("float16").astype("float64"))(np.array(1.0001)) == 1


def test_builtins_and_numpy_flags():
    fused = ft.fuse(lambda x, whole: round(x) / len(x) if whole else x)
    assert fused(np.array([0.5, 1.5]), np.True_).tolist() == [0, 1]


@pytest.mark.parametrize("width", [1, 3])
def test_reduced_values_may_be_reduced_both_ways(width):
    @ft.fuse
    def chamfer(a, b):
        gaps = ft.sum((a[:, None] - b[None]) ** 2, -1)
        return ft.mean(ft.min(gaps, 0)) + ft.mean(ft.min(gaps, 1))

    a, b = normal(4, width), normal(6, width)
    gaps = torch.cdist(a, b) ** 2
    assert_close([chamfer(a, b)], gaps.amin(0).mean() + gaps.amin(1).mean())


def test_astype_rounds_saturates_and_names_the_result(default_target):
    x = torch.tensor([-1e30, -200.7, -1.9, 0.9, 1.00390625, 127.9, 3e9, NAN])
    fused = ft.fuse(
        lambda x: (x.astype("int8"), x.astype("int32"), x.astype("bfloat16").astype(x.dtype), x.astype(bool))
    )
    small, large, rounded, truth = run(default_target, fused, x)
    assert small.tolist() == [-128, -128, -1, 0, 1, 127, 127, 0]
    assert large.tolist() == [-(2**31), -200, -1, 0, 1, 127, 2**31 - 1, 0]
    assert_close([rounded], x.bfloat16().float(), tolerance=0)
    assert [each.dtype for each in (small, large, rounded, truth)] == [
        torch.int8,
        torch.int32,
        x.dtype,
        torch.bool,
    ]


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("bfloat16", "bfloat16", "bfloat16"),
        ("bfloat16", "float16", "float32"),
        ("float16", "int32", "float16"),
        ("float32", "float64", "float64"),
        ("int8", "bool", "float32"),
    ],
)
def test_a_float_result_has_the_promoted_type_of_the_float_arrays(a, b, result):
    arrays = torch.ones(3, dtype=getattr(torch, a)), torch.ones(3, dtype=getattr(torch, b))
    assert ft.fuse(lambda a, b, c: ft.mean(a * b) * c)(*arrays, 2.0).dtype == getattr(torch, result)


def test_halves_are_computed_in_float32_and_integers_in_int64(default_target):
    x = torch.full((3, 300), 300.0, dtype=torch.float16)
    assert run(default_target, ft.fuse(lambda x: fm.sqrt(ft.mean(x * x, -1))), x)[0].tolist() == [300] * 3
    counts = torch.tensor([[127, 127, -128]], dtype=torch.int8)
    total, top = run(default_target, ft.fuse(lambda n: (ft.sum(n * 2**40, -1), ft.max(n, -1))), counts)
    assert (total.tolist(), top.tolist(), top.dtype) == ([126 * 2**40], [127], torch.int8)


def test_float64_is_computed_where_a_result_asks_for_it():
    x = torch.tensor([1.0, 1e-10, -1.0])
    assert ft.fuse(lambda x: ft.sum(x + 0, dtype="float64"))(x).item() == pytest.approx(1e-10, rel=1e-5)


PLACEMENTS = {
    "a target for each row": (
        lambda x, t: -ft.sum(fm.where(fm.indices(x, -1) == t[:, None], ft.log_softmax(x), 0), -1),
        lambda x, t: F.cross_entropy(x, t, reduction="none"),
        (X, torch.tensor([0, 6, 3, 3, 1])),
    ),
    "a weighted mean of rows": (
        lambda x, w: ft.sum(ft.logsumexp(x, -1) * w) / ft.sum(w),
        lambda x, w: (x.logsumexp(-1) * w).sum() / w.sum(),
        (X, normal(5).abs()),
    ),
    "pairwise distances": (
        lambda a, b: ft.norm(a[:, None] - b[None, ...], -1),
        torch.cdist,
        (X, normal(3, 7)),
    ),
    "an array against itself": (
        lambda v: ft.mean(abs(v[:, None] - v[None, :]), -1),
        lambda v: (v[:, None] - v).abs().mean(-1),
        (normal(6),),
    ),
    "the means of a square's rows along its columns": (
        lambda x: x - ft.mean(x, -1),
        lambda x: x - x.mean(-1),
        (normal(6, 6),),
    ),
    "a result of all rows used on the elements": (
        lambda x: x / ft.max(ft.norm(x, -1)),
        lambda x: x / x.norm(dim=-1).max(),
        (X,),
    ),
    "a causal mask": (
        lambda x: ft.softmax(x, mask=fm.indices(x, -1) <= fm.indices(x, -2)),
        lambda x: x.masked_fill(~torch.ones(4, 4).tril().bool(), -INF).softmax(-1),
        (normal(2, 4, 4),),
    ),
    "no reduction, and no axes": (lambda x, s: (x * s, s + 1), lambda x, s: (x * s, s + 1), (X, normal())),
    "an argument as it is": (lambda x: (x, x[None]), lambda x: (x + 0, x[None] + 0), (X.T,)),
}


@pytest.mark.parametrize(("ours", "theirs", "given"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_arrays_broadcast_as_in_numpy(default_target, ours, theirs, given):
    trained = [0] if default_target.arrays.framework != "numpy" else []
    x = given[0].double().requires_grad_()
    wanted = theirs(x, *(each.double() if each.is_floating_point() else each for each in given[1:]))
    wanted = list(wanted) if isinstance(wanted, tuple) else [wanted]
    wanted += torch.autograd.grad(sum(each.square().sum() / 2 for each in wanted), x) if trained else []
    assert_close(run(default_target, ft.fuse(ours), *given, trained=trained, upstream=torch.clone), wanted)


def test_a_fused_function_calls_another():
    inner = ft.fuse(lambda x, shift=1.0: ft.sum(x + shift, -1, keepdims=True))
    outer = ft.fuse(lambda x: ft.rms_norm(x) * inner(x))
    assert_close([outer(X)], F.rms_norm(X, (7,), eps=1e-6) * (X + 1).sum(-1, keepdim=True))
    assert ft.explain(outer, X).reads == (1,)


@pytest.fixture
def traces(monkeypatch):
    seen, record = [], recording._record
    monkeypatch.setattr(recording, "_record", lambda *given: seen.append(given) or record(*given))
    return seen


def test_new_floats_and_sizes_are_not_traced_and_new_constants_are(traces):
    @ft.fuse
    def scaled(x, factor=2.0, axis=-1, how="sum"):
        return (ft.sum if how == "sum" else ft.max)(x * factor, axis)

    assert_close([scaled(X)], (X * 2).sum(-1))
    assert_close([scaled(normal(9, 4), factor=np.float32(3))], (normal(9, 4) * 3).sum(-1))
    assert len(traces) == 1
    for axis in np.int64(0), np.int64(1):
        assert_close([scaled(X, 3.0, axis, "max")], (X * 3).amax(int(axis)))
    assert len(traces) == 3


def test_a_size_that_is_read_is_a_constant_and_the_others_are_not(traces):
    root = ft.fuse(
        lambda x: ft.sum(x, -1) / x.shape[-1] ** 0.5 if x.ndim > 1 and x.dtype == torch.float32 else x
    )
    for x in X, normal(9, 7):
        assert_close([root(x)], x.sum(-1) / 7**0.5)
    assert len(traces) == 2  # the first stopped where it needed the size
    assert_close([root(normal(9, 4))], normal(9, 4).sum(-1) / 2)


@ft.fuse
def doubled(x):
    """Twice the sum."""
    return 2 * ft.sum(x)


def _tripled(x):
    return 3 * ft.sum(x)


def test_it_keeps_its_name_and_can_be_pickled():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice the sum.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(ft.fuse(_tripled)))(np.ones(2)) == 6


def test_common_work_is_done_once_and_users_text_is_in_no_source():
    def evil(x, name):
        return ft.sum(fm.tanh(x), -1) + ft.sum(fm.tanh(x), -1) * len(name)

    evil.__name__ = 'evil"""\nimport os'
    source = ft.fuse(evil).source("triton", X, "__import__")
    assert source.count("= tanh(") == 1
    assert "evil" not in source
    assert "__import__" not in source
    assert "metal::precise::tanh" in ft.fuse(evil).source("metal", X, "")


def test_the_longest_function_compiles(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")

    def chain(x, steps):
        for _ in range(steps):
            x = fm.tanh(x) * 1.01
        return ft.sum(x, -1)

    x = X.double().requires_grad_()
    wanted = x
    for _ in range(999):
        wanted = wanted.tanh() * 1.01
    result = ft.fuse(chain)(x, 999)
    assert_close(
        [result, *torch.autograd.grad(result.sum(), x)],
        [wanted.sum(-1), *torch.autograd.grad(wanted.sum(), x)],
    )
    with pytest.raises(ValueError, match="at most 2,000 operations"):
        ft.fuse(chain)(x, 1001)


def test_a_row_has_the_same_bits_in_any_batch(default_target):
    fused = ft.fuse(lambda x, w: ft.log_softmax(x * w) / ft.std(x, -1, keepdims=True))
    x, w = normal(3, 301), normal(301)
    trained = [0] if default_target.arrays.framework != "numpy" else []
    with ft.batch_invariant():
        whole = run(default_target, fused, x, w, trained=trained, upstream=torch.clone)
        for rows in x[2:], x.T.contiguous().T:
            part = run(default_target, fused, rows, w, trained=trained, upstream=torch.clone)
            assert all(torch.equal(a[-1], b[-1]) for a, b in zip(whole, part, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_moments_of_huge_values(default_target, dtype):
    if str(dtype).removeprefix("torch.") not in default_target.dtypes:
        pytest.skip("no such type here")
    info = torch.finfo(dtype)
    root = info.max**0.5
    x = torch.tensor([root / 100, 1.23e8 * root, info.max / 1.1e3, info.min], dtype=dtype)[:, None].repeat(
        1, 100
    )
    x[0, ::2] *= 1.5
    variance, mean = run(default_target, ft.fuse(lambda x: ft.var_mean(x, -1, correction=0)), x)
    assert variance[1:].tolist() == [0, 0, 0]
    assert_close([variance[0] / (root / 400) ** 2, mean / x[:, 1]], [1, [1.25, 1, 1, 1]])

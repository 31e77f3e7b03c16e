"""Every operator, and every function of `ft.math`, over its whole domain and on every backend."""

import itertools
import math
import operator
import tracemalloc

import numpy as np
import pytest

import ferrum_triton as ft

INF, NAN = math.inf, math.nan
LEAST, MOST = -(2**63), 2**63 - 1
INTEGERS = [LEAST, LEAST + 1, -(2**53) - 1, -(2**32), -7, -3, -1, 0, 1, 2, 3, 6, 2**31, 2**62, MOST - 1, MOST]

each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


def applied(target, function, *arguments):
    """`function`'s results for each position of the arguments, which travel as the columns of one array."""
    if arguments[0].dtype.name not in target.dtypes:
        pytest.skip("no such type here")
    count, where = len(arguments), ft.math.where
    reduction = ft.reduction(
        identity=(0,) * count,
        map=lambda x, index: tuple(where(index == column, x, 0) for column in range(count)),
        combine=lambda a, b: tuple(map(operator.add, a, b)),
        finish=lambda state: tuple(function(ft.math, *state).values()),
    )
    return target.run(reduction, np.stack(arguments, -1), -1)


def assert_as_numpy(target, function, *arguments, rtol=0.0):
    """NumPy computes in float64 or int64. Subnormal results may be flushed to 0."""
    results = applied(target, function, *arguments)
    with np.errstate(all="ignore"):
        wanted = function(np, *(a.astype(np.float64) if a.dtype.kind == "f" else a for a in arguments))
        for result, (name, want) in zip(results, wanted.items(), strict=True):
            assert result.dtype.kind == want.dtype.kind, name
            want = want.astype(result.dtype)
            right = result == want
            if result.dtype.kind == "f":
                right |= np.isclose(result, want, rtol, np.finfo(result.dtype).tiny, equal_nan=True)
            wrong = np.stack([*arguments, result, want], -1)[~right]
            assert right.all(), f"{name}: arguments, result and NumPy's:\n{wrong[:8]}"


def whole_line(dtype):
    """Every magnitude, and both sides of each point where an implementation may change its formula."""
    info = np.finfo(dtype)
    edges = np.array([0.25, 0.5, 1, 2, 2**23, 2**24], dtype)
    sizes = [
        np.geomspace(float(info.tiny) * 4, float(info.max) / 4, 80),
        np.geomspace(1e-9, 100, 80),
        np.linspace(0, 2, 41),
        1 - np.geomspace(info.eps, 0.1, 12),
        [87, 88.5, 88.7, 89, 104, 700, 709.7, 710, 746, info.tiny, info.max, INF, NAN],
        edges,
        np.nextafter(edges, 0),
        np.nextafter(edges, INF),
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([sizes, -sizes[sizes != 0]])


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T


def tolerance(dtype):
    return 1e-5 if dtype == "float32" else 1e-12


def curves(m, x):
    found = {name: getattr(m, name)(x) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh")}
    if m is np:
        return found | {"rsqrt": 1 / np.sqrt(x), "sigmoid": 1 / (1 + np.exp(-x))}
    return found | {"rsqrt": m.rsqrt(x), "sigmoid": m.sigmoid(x)}


def exact_functions(m, x):
    names = ("abs", "sign", "isnan", "isinf", "isfinite")
    return {name: getattr(m, name)(x) for name in names} | {"-": -x, "+": +x, "abs()": abs(x)}


def orderings(m, a, b):
    results = {name: getattr(operator, name)(a, b) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
    return results | {"minimum": m.minimum(a, b), "maximum": m.maximum(a, b), "where": m.where(a, b, 5)}


def arithmetic(m, a, b):
    return {"+": a + b, "-": a - b, "*": a * b, "3 -": 3 - a}


def bits(m, a, b):
    return {"&": a & b, "|": a | b, "^": a ^ b, "~": ~a}


def test_these_tests_cover_all_of_ft_math():
    x, others = np.ones(1), ("floor", "round", "clip", "logaddexp", "indices")  # the last is ft.fuse's alone
    assert {*curves(np, x), *exact_functions(np, x), *orderings(np, x, x), *others} >= {*ft.math.__all__}


@each_float
def test_functions_of_a_float(default_target, dtype):
    def functions(m, x):
        return curves(m, x) | exact_functions(m, x)

    x = whole_line(dtype)
    if (default_target.arrays.framework, default_target.backend, dtype) == ("mlx", "cpu", "float32"):
        x = x[~((x > 88) & (x < 89))]  # MLX's own exp overflows early, as docs/reductions.md says
    assert_as_numpy(default_target, functions, x, rtol=tolerance(dtype))


@each_float
def test_floor_and_constant_powers(default_target, dtype):
    def functions(m, x):
        powers = {f"** {n}": x**n for n in (1, 2, 3, 2.0, -1, -2)}
        roots = {f"abs ** {n}": abs(x) ** n for n in (0.5, 0.25, -0.75)}
        return powers | roots | {"2 **": 2**x, "floor": m.floor(x), "round": m.round(x)}

    assert_as_numpy(default_target, functions, whole_line(dtype), rtol=tolerance(dtype))


@each_float
def test_operators_on_two_floats(default_target, dtype):
    def functions(m, a, b):
        return orderings(m, a, b) | arithmetic(m, a, b) | {"/": a / b, "clip": m.clip(a, b, 5)}

    info = np.finfo(dtype)
    values = [-INF, info.min, -7.5, -1, -1e-20, 0, 1e-30, 0.1, 1, 3, 2**24, 1e20, info.max, INF, NAN]
    assert_as_numpy(default_target, functions, *pairs(values, dtype), rtol=float(info.eps))


@each_float
def test_logaddexp(default_target, dtype):
    def functions(m, a, b):
        return {"logaddexp": m.logaddexp(a, b), "with itself": m.logaddexp(a, a)}

    values = [-INF, -1e30, -90, -7.5, -2, 0, 1e-20, 1, 30, 1e30, INF, NAN]
    given = pairs(values, dtype)
    assert_as_numpy(default_target, functions, *given, rtol=tolerance(dtype))


@each_float
def test_floats_divide_and_raise_by_the_documented_formulas(default_target, dtype):
    def functions(m, a, b):
        if m is ft.math:
            return {"//": a // b, "%": a % b, "**": a**b}
        power = np.where(b == 0, 1, np.exp(b * np.log(a)))
        return {"//": np.floor(a / b), "%": a - np.floor(a / b) * b, "**": power}

    values = [-INF, -7.5, -2, -0.25, 0, 0.5, 1, 3, 9, INF, NAN]
    assert_as_numpy(default_target, functions, *pairs(values, dtype), rtol=tolerance(dtype))


def test_operators_on_two_integers(default_target):
    def functions(m, a, b):
        division = {"//": a // b, "%": a % b if m is ft.math else np.where(b == 0, a, a % b)}
        return orderings(m, a, b) | arithmetic(m, a, b) | bits(m, a, b) | division

    assert_as_numpy(default_target, functions, *pairs(INTEGERS, "int64"))


def test_integers_with_constants(default_target):
    def functions(m, x):
        shifts = {f"<< {n}": x << n for n in (0, 1, 62)} | {f">> {n}": x >> n for n in (0, 1, 62)}
        division = {"% -3": x % -3, "// 7": x // 7, "// least": x // LEAST, "least //": LEAST // x}
        return exact_functions(m, x) | shifts | division | {"** 2": x**2, "** 3": x**3}

    assert_as_numpy(default_target, functions, np.array(INTEGERS))


def test_integers_that_become_floats(default_target):
    def functions(m, x):
        x = x if m is ft.math else x.astype(np.float64)
        return curves(m, x) | {"floor": m.floor(x), "/": x / 3, "** -2": x**-2, "** 2.0": x**2.0}

    assert_as_numpy(default_target, functions, np.array(INTEGERS), rtol=1e-5)


def test_operators_on_bools(default_target):
    def functions(m, a, b):
        p, q = a != 0, b != 0
        numbers = (p, q) if m is ft.math else (a, b)  # arithmetic counts a bool as 0 or 1
        return bits(m, p, q) | arithmetic(m, *numbers) | orderings(m, *numbers)

    assert_as_numpy(default_target, functions, *pairs([0, 1], "int64"))


def test_an_integer_identity_keeps_a_range_of_integers_exact(default_target):
    exact_range = ft.reduction(
        identity=(MOST, LEAST),
        map=lambda x: (x, x),
        combine=lambda a, b: (ft.math.minimum(a[0], b[0]), ft.math.maximum(a[1], b[1])),
        finish=lambda state: state[1] - state[0],
    )
    assert default_target.run(exact_range, np.array([2**24 + 1, 2**24 + 3])) == 2


@pytest.mark.parametrize(("gather", "count"), [(iter, 1000), (list, 200)], ids=["in turn", "all at once"])
def test_a_reduction_of_many_terms_takes_little_memory(gather, count):
    terms = ft.reduction(
        identity=0, map=lambda x: sum(gather(x * k for k in range(count))), combine=operator.add
    )
    x = np.ones(2**18, np.float32)
    tracemalloc.start()
    try:
        result, peak = terms(x), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result == pytest.approx(sum(range(count)) * x.size, rel=1e-5)
    assert peak < 12 * x.nbytes

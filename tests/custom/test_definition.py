"""What `ft.reduction` accepts, and what it says of the rest."""

import math
import operator
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton.tools.bench.custom import value_range

from .definitions import REDEFINED, census

SUM = {"identity": 0, "combine": operator.add}
PAIR = {"identity": (0, 0), "map": lambda x: (x, x), "combine": lambda a, b: (a[0] + b[0], a[1] + b[1])}


def _unguarded_mean(a, b):
    return a[0] + b[0], (a[0] * a[1] + b[0] * b[1]) / (a[0] + b[0])


def _any_largest(a, b):
    return ft.math.maximum(a[0], b[0]), ft.math.where(a[0] > b[0], a[1], b[1])


MISTAKES = {
    "if": (SUM | {"map": lambda x: x if x > 0 else 0}, TypeError, "ft.math.where"),
    "max": ({"identity": -math.inf, "combine": max}, TypeError, "ft.math.maximum"),
    "math": (SUM | {"map": lambda x: math.exp(x)}, TypeError, "ft.math.exp"),
    "numpy": (SUM | {"map": lambda x: np.exp(x)}, TypeError, "ft.math.exp"),
    "method": (SUM | {"map": lambda x: x.exp()}, AttributeError, "ft.math.exp"),
    "array": (SUM | {"map": lambda x: x * np.ones(3)}, TypeError, "Python numbers; got ndarray"),
    "bits of a float": (SUM | {"map": lambda x: x / 2 & 1}, TypeError, "take bools and integers"),
    "shift": (SUM | {"map": lambda x: x << x}, TypeError, "by a Python integer"),
    "huge integer": (SUM | {"identity": 2**63}, ValueError, "int64"),
    "no identity": (SUM | {"identity": None}, TypeError, "identity must be a number"),
    "empty state": (SUM | {"identity": ()}, TypeError, "identity must be a number"),
    "long state": (SUM | {"identity": (0,) * 9}, ValueError, "at most 8"),
    "no map": (PAIR | {"map": None}, ValueError, "map=lambda x: (x, x)"),
    "short map": (PAIR | {"map": lambda x: x}, ValueError, "map must return a state of 2 values"),
    "long combine": (PAIR | {"combine": operator.add}, ValueError, "combine must return a state of 2"),
    "past the state": (PAIR | {"finish": lambda s: s[2]}, ValueError, "as many values as identity"),
    "no tuple": (SUM | {"finish": lambda s: s[0]}, TypeError, "give identity as a tuple"),
    "no return": (SUM | {"finish": lambda s: None}, TypeError, "finish's result must be a number"),
    "arity": (SUM | {"combine": lambda a: a}, TypeError, "combine must be a function of (a, b)"),
    "no function": (SUM | {"map": 3}, TypeError, "map must be a function of (x) or (x, index)"),
    "identity": (SUM | {"identity": 1}, ValueError, "combine(a, identity) is 2.5 but a is 1.5"),
    "identity of max": (SUM | {"combine": ft.math.maximum}, ValueError, "not neutral"),
    "padding": (PAIR | {"map": lambda x: (1, x), "combine": _unguarded_mean}, ValueError, "0 / 0"),
    "order": (SUM | {"combine": lambda a, b: a + b * b}, ValueError, "not commutative"),
    "ties": (
        {"identity": (-math.inf, 0), "map": lambda x, i: (x, i), "combine": _any_largest},
        ValueError,
        "keep its index",
    ),
    "grouping": (SUM | {"combine": lambda a, b: (a + b) / 2}, ValueError, "not associative"),
}


@pytest.mark.parametrize(("arguments", "error", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(arguments, error, advice):
    with pytest.raises(error, match=re.escape(advice)):
        ft.reduction(**arguments)


def test_a_value_cannot_pass_between_functions():
    kept = []
    with pytest.raises(ValueError, match="kept from another function"):
        ft.reduction(**SUM, map=lambda x: kept.append(x) or x, finish=lambda state: state + kept[0])


def test_the_functions_run_once():
    calls = []
    doubled = ft.reduction(**SUM, map=lambda x, factor=2: calls.append(x) or np.float32(factor) * x)
    assert (doubled(np.ones(3)), doubled(np.ones((2, 2), np.int8)), len(calls)) == (6, 8, 1)


def test_samples_outside_the_domain_of_map_are_not_held_against_it():
    larger = {"identity": -math.inf, "combine": lambda a, b: ft.math.where(a > b, a, b)}
    assert ft.reduction(**larger, map=ft.math.sqrt)(np.array([4.0, 9.0])) == 3


def test_a_reduction_over_bits_takes_integers_alone():
    parity = ft.reduction(identity=0, combine=operator.xor)
    assert parity(np.array([[1, 3, 8]], np.uint8), dim=1, keepdim=True).tolist() == [[10]]
    with pytest.raises(TypeError, match="take bools and integers"):
        parity(np.ones(3))
    with pytest.raises(TypeError, match="uint64"):
        parity(np.ones(3, np.uint64))


def test_source():
    assert "minimum(a0, b0)" in value_range.source("triton")
    assert "Min<float>::combine(a.field0, b.field0)" in value_range.source("metal")
    assert "Value = int64_t" in REDEFINED[ft.sum].source("metal", dtype="int8")
    with pytest.raises(ValueError, match="'triton' or 'metal'"):
        value_range.source("cuda")


def test_it_survives_pickling():
    x = np.arange(-4.0, 4)
    assert pickle.loads(pickle.dumps(census))(x) == census(x)


def test_the_examples_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs" / "reductions.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["value_range"].source("triton") == value_range.source("triton")
    assert all(f"`{name}`" in page for name in ft.math.__all__)

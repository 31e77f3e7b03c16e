"""A repeated call is served from the cache, and whatever could change the decision is part of its key."""

import numpy as np

import ferrum_triton as ft
from ferrum_triton.explanation import prepared_call

X = np.ones((3, 4), np.float32)


def test_each_option_gets_a_decision_of_its_own():
    options = [{}, {"scale": 2}, {"scale": X[:, :1]}, {"softcap": 1}, {"mask": X > 0}, {"out": X}]
    options += [{"out": X.copy()}, {"mask": X > 0, "scale": 2}, {"dtype": "float64"}]
    first, second = ([id(prepared_call(ft.softmax, X, **each)) for each in options] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(options)

"""A repeated call is served from the cache, and whatever could change the decision is part of its key."""

import numpy as np

import ferrum_triton as ft
from ferrum_triton import invariance
from ferrum_triton.api.explanation import dry_run

X = np.ones((3, 4), np.float32)


def test_the_batch_invariant_mode_is_read_on_every_call(monkeypatch):
    def is_invariant():
        return dry_run(ft.sum, X, -1).call.invariant

    monkeypatch.delenv(invariance.VARIABLE, raising=False)
    assert not is_invariant()
    with ft.batch_invariant():
        assert is_invariant()
    monkeypatch.setenv(invariance.VARIABLE, "1")
    assert is_invariant()
    with ft.batch_invariant(False):
        assert not is_invariant()
    monkeypatch.setenv(invariance.VARIABLE, "0")
    assert not is_invariant()


def test_each_option_gets_a_decision_of_its_own():
    options = [{}, {"scale": 2}, {"scale": X[:, :1]}, {"softcap": 1}, {"mask": X > 0}, {"out": X}]
    options += [{"out": X.copy()}, {"mask": X > 0, "scale": 2}, {"dtype": "float64"}]
    first, second = ([id(dry_run(ft.softmax, X, **each)) for each in options] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(options)

"""The switch for batch invariance."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton.explanation import dry_run

X = np.ones(3)


def mode():
    return dry_run(ft.sum, X).call.invariant


def test_blocks_nest_and_outrank_the_variable(monkeypatch):
    assert not mode()
    monkeypatch.setenv("FERRUM_BATCH_INVARIANT", "1")
    assert mode()
    with ft.batch_invariant(False):
        with ft.batch_invariant():
            assert mode()
        assert not mode()
    assert mode()
    monkeypatch.setenv("FERRUM_BATCH_INVARIANT", "0")
    assert not mode()


def test_an_error_ends_the_block():
    with pytest.raises(ft.AxisError), ft.batch_invariant():
        ft.sum(X, 1)
    assert not mode()


def test_it_takes_a_bool():
    with pytest.raises(TypeError, match="True or False"), ft.batch_invariant("no"):
        pass


def test_threads_keep_their_own_modes():
    barrier = threading.Barrier(2)

    def work(enabled):
        with ft.batch_invariant(enabled):
            barrier.wait(timeout=60)
            seen = mode()
            barrier.wait(timeout=60)
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (True, False))) == [True, False]


def test_tasks_keep_their_own_modes():
    async def work(enabled):
        with ft.batch_invariant(enabled):
            await asyncio.sleep(0)
            return mode()

    async def both():
        return await asyncio.gather(work(True), work(False))

    assert asyncio.run(both()) == [True, False]
    torch = pytest.importorskip("torch")
    assert torch.autograd.is_multithreading_enabled()  # though the blocks ended in the order that they began

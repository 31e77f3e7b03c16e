"""The same tuner over the Metal kernels: on a Mac's GPU, and in the emulator elsewhere."""

from itertools import islice

import pytest
from ferrum_triton.backends.selection import kernel_backend

import ferrum_triton as ft
from ferrum_triton.runtime import pipeline
from ferrum_triton.tools.bench.workload import Workload
from ferrum_triton.tools.tuning.trial import problem_of
from ferrum_triton.tools.tuning.tuner import Tuner

from ..metal import gpu
from .scripted import scripted_rig

mx = pytest.importorskip("mlx.core")


@pytest.fixture(autouse=True)
def on_metal(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "metal")


@pytest.mark.parametrize("axis", [0, 1])
def test_candidates_start_at_the_heuristic_and_cover_the_variants(axis):
    backend = kernel_backend("metal")
    problem = problem_of(scripted_rig(None, "metal"), Workload(op="softmax", shape=(512, 512), axis=(axis,)))
    candidates = list(backend.candidates(problem))
    assert candidates[0] == backend.heuristic(problem)
    assert {config.variant for config in candidates} == {"stream", "split", "resident"}
    assert len({config.warps for config in candidates}) > 2


@pytest.mark.skipif(bool(gpu.unavailable()), reason="needs Metal, or a compiler for the emulator")
def test_a_tuned_config_is_checked_saved_and_used(monkeypatch):
    backend, workload = kernel_backend("metal"), Workload(op="sum", shape=(40, 8), axis=(0,))
    rig = scripted_rig(lambda config: 50.0 if config == winner else 100.0, "metal")
    default, winner = islice(backend.candidates(problem_of(rig, workload)), 2)
    monkeypatch.setattr(backend, "candidates", lambda problem: iter([default, winner]))
    with gpu.running():
        (outcome,) = Tuner(rig, budget=600).run([workload])
    pipeline.clear_cache()
    assert outcome.entry.config == ft.explain(ft.sum, mx.ones((40, 8)), 0).config == winner


def test_tracing_is_told_from_running():
    rig, seen = scripted_rig(None, "metal"), []
    mx.compile(lambda x: (seen.append(rig.is_recording(x + 1)), x)[1])(mx.ones(3))
    assert (seen, rig.is_recording(mx.ones(3) + 1)) == ([True], False)

"""Fused functions are tuned on first use, pass by pass."""

import pytest

import ferrum_triton as ft
from ferrum_triton.backends.selection import kernel_backend
from ferrum_triton.runtime import pipeline
from ferrum_triton.tools.tuning import first_use, fused

from .scripted import scripted_rig

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FAST = ft.Config(variant="resident", block_kept=4, block_reduced=16, warps=2)


def test_the_forward_and_the_backward_get_entries_of_their_own(monkeypatch):
    rig = scripted_rig(lambda config: 100.0)
    monkeypatch.setattr(
        fused.PassTrial, "time", lambda _, config, rounds: [100.0 - 50 * (config == FAST)] * rounds
    )
    monkeypatch.setattr(kernel_backend("triton"), "candidates", lambda problem: iter([FAST]))
    monkeypatch.setattr(first_use, "rig_for", lambda backend: rig)
    monkeypatch.setattr(first_use, "_attempted", [])
    monkeypatch.setattr(first_use, "_FEWEST_FUSED", 100)
    monkeypatch.setattr(fused, "default_workers", lambda backend: 0)
    monkeypatch.setenv("FERRUM_AUTOTUNE", "1")
    x, w = torch.randn(4, 64, device=DEVICE, requires_grad=True), torch.randn(64, device=DEVICE)
    result = ft.rms_norm(x, w)
    torch.testing.assert_close(result, torch.nn.functional.rms_norm(x, (64,), w, 1e-6))
    result.backward(x.detach())
    assert [launch.config for launch in pipeline.decisions()] == [FAST, FAST]
    assert ft.explain(ft.layer_norm, x, w).config_source == "heuristic"


def test_every_candidate_fits_and_none_needs_a_relay():
    from ..triton.problems import problem_of, shaped

    problem, backend = problem_of(ft.rms_norm, shaped(512, 8200), shaped(8200)), kernel_backend("triton")
    assert {config.variant for config in backend.candidates(problem)} == {
        "resident",
        "cluster",
        "stream",
        "split",
    }

"""A user's reduction in the tuner and its tables."""

import operator
import pickle

import pytest
from ferrum_triton.backends.selection import kernel_backend

import ferrum_triton as ft
from ferrum_triton.tools.bench.workload import Workload
from ferrum_triton.tools.tuning import first_use, tuner
from ferrum_triton.tools.tuning.agreement import Agreement
from ferrum_triton.tools.tuning.trial import Trial, problem_of

from ..custom.definitions import census
from .scripted import scripted_rig

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FAST = ft.Config(block_kept=4, block_reduced=32, warps=1, split=100)


@pytest.fixture
def rig():
    return scripted_rig(lambda config: 50.0 if config == FAST else 100.0)


def powers(exponent):
    return ft.reduction(identity=0, map=lambda x: x**exponent, combine=operator.add)


def test_it_is_tuned_on_first_use_and_its_entry_serves_no_other(rig, monkeypatch):
    monkeypatch.setattr(kernel_backend("triton"), "candidates", lambda problem: iter([FAST]))
    monkeypatch.setattr(first_use, "rig_for", lambda backend: rig)
    monkeypatch.setattr(first_use, "_attempted", [])
    monkeypatch.setattr(tuner, "default_workers", lambda backend: 0)
    monkeypatch.setenv("FERRUM_AUTOTUNE", "1")
    x = torch.full((4, 64), 2.0, device=DEVICE)
    assert powers(2)(x, -1).tolist() == [256] * 4
    assert ft.explain(powers(2), x, -1).config == FAST
    assert {ft.explain(other, x, -1).config_source for other in (powers(3), ft.sum)} == {"heuristic"}


def test_its_problem_reaches_a_worker_and_its_results_are_checked(rig):
    workload, backend = Workload(op="reduction", shape=(4, 64), reduction=census), kernel_backend("triton")
    problem = problem_of(rig, workload)
    sent, kept = (backend.prepare(each, FAST) for each in (pickle.loads(pickle.dumps(problem)), problem))
    assert sent.launches[0].key == kept.launches[0].key
    assert Trial(rig, workload).fault(FAST) is None


def test_agreement_allows_rounding_and_nothing_else(rig):
    floats, integers = torch.tensor([1.0, 0, torch.inf], device=DEVICE), torch.tensor([10**6], device=DEVICE)
    agreement = Agreement(rig, (floats, integers))
    assert agreement.check((floats + 1e-6, integers)).right
    for wrong in ((floats + 1e-2, integers), (floats * torch.nan, integers), (floats, integers + 1)):
        assert not agreement.check(wrong).right

"""Calls whose shape is new each time, from an empty cache: `pytest benchmarks/test_new_shapes.py`."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from races import Race, ReplayClock, disagreement

from ferrum_triton.tools.bench.workers import Worker, close_all

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from eager_calls import first_calls, start  # noqa: E402

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

TITLE = "A new shape on every call, from an empty compile cache: ours / torch's"
SEQUENCES = {
    "softmax of (32, 1, n)": ("softmax", [(32, 1, n) for n in range(1, 1501)]),
    "cross_entropy of (n, 151936)": ("cross_entropy", [(n, 151936) for n in range(1, 601, 2)]),
    "column sum of (n, 768)": ("sum, axis 0", [(n, 768) for n in range(100, 8000, 23)]),
}


@pytest.fixture(scope="module")
def processes(device, tmp_path_factory):
    """A fresh one for each sequence. They start together, and are then timed one at a time."""
    caches = {name: str(tmp_path_factory.mktemp("cache")) for name in SEQUENCES}
    workers = {name: Worker({"TRITON_CACHE_DIR": at, "XDG_CACHE_HOME": at}) for name, at in caches.items()}
    try:
        with ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(lambda worker: worker.call(start, device), workers.values()))
        yield workers
    finally:
        close_all(workers.values())


@pytest.mark.parametrize("sequence", SEQUENCES)
def test_a_sequence_of_new_shapes(publish, processes, device, rehearsing, sequence):
    name, shapes = SEQUENCES[sequence]
    shapes = shapes[:3] if rehearsing else shapes
    seen = processes[sequence].call(first_calls, name, shapes, device)
    race, compilations = Race(*seen["times"]), seen["compilations"]
    cells = {
        "calls": str(len(shapes)),
        "median call, us": str(race),
        "compilations": str(compilations),
        "in all, s": " / ".join(f"{sum(times) / 1e6:.3f}" for times in race),
    }
    totals = {"total_s": sum(race.ours) / 1e6, "median_us": statistics.median(race.ours)}
    publish(race, TITLE, sequence, cells, compilations=compilations, **totals)
    assert disagreement(*map(torch.tensor, seen["last_results"])) < 0.05
    assert compilations or device != "cuda", "the cache was not empty, or the count missed the compiler"

"""Runs that go wrong, the report, and the pytest-benchmark suite itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ferrum_triton.tools.bench import measure, report
from ferrum_triton.tools.bench.floor import LARGE_BYTES, Floor, moved_bytes
from ferrum_triton.tools.bench.measure import Job, Measurement
from ferrum_triton.tools.bench.rigs import available_rigs, rig_named
from ferrum_triton.tools.bench.session import Session, jobs_for
from ferrum_triton.tools.bench.workers import Worker
from ferrum_triton.tools.bench.workload import Workload, load_workloads

ROOT = Path(__file__).parents[2]


def python(*arguments):
    # pytest-benchmark switches itself off where it sees xdist's variables.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = {**inherited, "PYTHONPATH": os.pathsep.join(sys.path), "FERRUM_BACKEND": "cpu"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("subject", "status"), [(lambda inputs: 1 / 0, "error"), (lambda inputs: inputs.x[:, 0], "wrong")]
)
def test_a_failing_peer_is_recorded_and_the_run_goes_on(monkeypatch, tmp_path, subject, status):
    monkeypatch.setattr("ferrum_triton.tools.bench.contenders.numpy_ops.eager", lambda workload: subject)
    rig = rig_named("numpy")
    jobs = jobs_for(rig, [Workload(name=status, op="sum", shape=(64, 64))], ["eager", "ours"], ["forward"])
    with Session(rig, jobs, path=tmp_path / "results.json") as session:
        session.compile()
        assert [session.measure(job).status for job in jobs] == [status, "ok"]
    assert f"| {status} |" in report.markdown(report.load_results(tmp_path / "results.json"))


def test_the_report_shows_means_worst_cases_and_losses():
    floor, entries = Floor(launch_us=0, copy_gbps=1000), []
    for name, ratios in {"won": {"ours": 1, "eager": 2}, "lost": {"ours": 4, "eager": 2}}.items():
        workload = Workload(name=name, op="softmax", shape=(8192, 4096))
        for contender, ratio in ratios.items():
            times = [ratio * floor.microseconds(moved_bytes(workload))]
            entries.append(Measurement(Job(workload, contender), "ok", times_us=times).to_json(floor))
    rows = report.rows_of({"measurements": entries})
    assert report.summary_table(rows)[1] == ["forward", "ours", "2 of 2", "2.000", "4.00", "lost"]
    assert [line[-3] for line in report.time_table(rows)[1:]] == ["0.50", "LOSS 2.00"]
    assert "1 of 2 (lost " in report.findings(rows)[1]


def test_the_bound_of_a_slice_that_is_read_twice_stands_beside_the_floor():
    floor, workload = Floor(0, 1, cache_bytes=2000), Workload(name="a", op="softmax", shape=(1000,))
    entry = Measurement(Job(workload, "ours"), "ok", times_us=[12.0]).to_json(floor)
    rows = report.rows_of({"measurements": [entry]})
    line = dict(zip(*report.time_table(rows), strict=True))
    assert (line["floor"], line["x floor"]) == ("8.0 (10.0)", "1.50 (1.20)")
    assert report.findings(rows)[-1].endswith("Ours over that bound: a 1.20.")


def test_the_suite_feeds_pytest_benchmark_and_the_report(tmp_path):
    shapes, results, page = tmp_path / "shapes.json", tmp_path / "results.json", tmp_path / "page.md"
    shapes.write_text(
        json.dumps([{"name": name, "op": "sum", "shape": [512, 1024], "group": "widths"} for name in "ab"])
    )
    options = ["--workloads", shapes, "--name", "a", "--contender", "ours", "--workers", 1]
    python("-m", "pytest", "benchmarks", "-p", "no:cacheprovider", *options, "--benchmark-json", results)
    saved = json.loads(results.read_text())
    (timed,), (measured,) = saved["benchmarks"], saved["measurements"]
    assert timed["stats"]["median"] * 1e6 == pytest.approx(measured["time_us"], abs=1e-3)

    page.write_text("before\n<!-- results -->\nstale\n<!-- /results -->\nafter\n")
    python("benchmarks/report.py", results, "--markdown", page, "--plot", tmp_path / "plot.png")
    text = page.read_text()
    assert ("before" in text, "after" in text, "| a |" in text, "stale" in text) == (True, True, True, False)
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_generated_workloads_load_and_are_large(tmp_path):
    def generate(*arguments):
        python("benchmarks/generate.py", *arguments, "-o", tmp_path / "generated.json")
        return load_workloads(tmp_path / "generated.json")

    drawn, widths = generate("draw", "--seed", 1), generate("widths")
    assert drawn == generate("draw", "--seed", 1) != generate("draw", "--seed", 2)
    assert {1, 3, 4095, 4096, 4097, 6151, 2**20} <= {workload.reduced_count for workload in widths}
    assert min(map(moved_bytes, drawn + widths + generate("extras"))) >= LARGE_BYTES


def test_peers_that_miss_the_compile_limit_are_skipped_by_name():
    pytest.importorskip("torch")
    rig = rig_named("torch")
    jobs = jobs_for(rig, [Workload(op="sum", shape=(4, 4))], ["compile"], ["forward"])
    with Session(rig, jobs, workers=1) as session:
        session.compile(seconds=0)
        assert session.measure(jobs[0]).note == "compile ran out of its 0 s"


def test_a_worker_keeps_its_memory_until_another_of_its_team_or_a_large_job_needs_it(monkeypatch):
    rig, released = rig_named("numpy"), []

    class Recorder(Worker):
        def call(self, function, *args, timeout=None):
            if function is measure.release:
                return released.append(self)
            return Measurement(args[1], "ok")

    workloads = [Workload(op="sum", shape=(rows, 4)) for rows in (1, 2, 3, 1000)]
    jobs = jobs_for(rig, workloads, ["ours", "eager"], ["forward"])
    first, second, eager = Recorder(), Recorder(), Recorder()
    with Session(rig, jobs) as session:
        session.compile()
        session._owners = dict(zip(jobs, [first, eager] * 2 + [second, eager] * 2, strict=True))
        monkeypatch.setattr(rig, "free_bytes", lambda: 10_000)
        for job, wanted in zip(jobs, [[], [], [], [], [first], [], [eager], [second]], strict=True):
            released.clear()
            session.measure(job)
            assert released == wanted


def test_wall_time_is_reported_beside_device_time():
    floor, workload = Floor(launch_us=1, copy_gbps=1000), Workload(name="a", op="sum", shape=(8, 8))
    entries = [
        Measurement(Job(workload, name), "ok", times_us=[2.0], wall_us=wall).to_json(floor)
        for name, wall in (("ours", 30.0), ("eager", 10.0))
    ]
    rows = report.rows_of({"measurements": entries})
    assert [line[3:5] for line in report.detail_table(rows)[1:]] == [["2.0", "30.0"], ["2.0", "10.0"]]
    assert dict(zip(*report.time_table(rows), strict=True))["eager, wall"] == "10.0"
    assert "3.00 times eager's wall time" in report.findings(rows)[-1]


@pytest.mark.parametrize("rig", available_rigs(), ids=lambda rig: rig.name)
def test_an_eager_loop_goes_round_its_inputs(rig):
    inputs, seen = rig.rotation(Workload(op="sum", shape=(4,)), most=2), []
    assert rig.wall_time(lambda item: seen.append(item) or item.x + 1, inputs, calls=3) > 0
    assert [id(item) for item in seen[:3]] == [id(inputs[0]), id(inputs[1]), id(inputs[0])]


def test_the_wall_clock_benchmarks_run_at_tiny_sizes(tmp_path):
    pytest.importorskip("torch")
    files = [f"benchmarks/test_{name}.py" for name in ("eager", "new_shapes", "models", "portable")]
    options = ["--rehearse", "-k", "cross_entropy or BERT", "--benchmark-json", tmp_path / "results.json"]
    python("-m", "pytest", *files, "-p", "no:cacheprovider", *options)
    saved = json.loads((tmp_path / "results.json").read_text())["benchmarks"]
    assert {files[0], files[3]} <= {each["fullname"].partition("::")[0] for each in saved}
    assert all(each["extra_info"]["ratio"] > 0 for each in saved)

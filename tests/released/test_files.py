"""Tuning tables, workload files and benchmark results."""

import json
import subprocess
import sys

import pytest

from ..targets import all_targets
from . import ROOT, SAMPLES
from .surface import command_line


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def sample(name):
    return json.loads((SAMPLES / name).read_text())


@pytest.mark.parametrize("backend", [t.name for t in all_targets() if t.name in ("triton", "metal")])
def test_each_entry_of_a_table_serves_the_call_that_was_tuned(backend, tmp_path):
    served = json.loads(python("-m", "tests.released.lookups", backend, tmp_path))
    assert served == {entry["workload"]: True for entry in sample(f"table-{backend}.json")["entries"]}


def test_a_recorded_file_describes_the_same_calls():
    pytest.importorskip("typer")
    pytest.importorskip("torch")
    printed = command_line("explain", str(SAMPLES / "recorded.json"))
    calls = [
        line.split(" on ")[0] + line[line.index(" over ") :] for line in printed.splitlines() if "->" in line
    ]
    assert calls == (SAMPLES / "recorded.txt").read_text().splitlines()


def test_results_give_the_same_report(monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    report = python("benchmarks/report.py", SAMPLES / "results.json").replace("\\", "")
    rows = [line for line in (SAMPLES / "results.md").read_text().splitlines() if line.startswith("| ")]
    assert len(rows) > 4
    assert [row for row in rows if row not in report] == []


def test_new_results_have_the_fields_of_the_old(tmp_path, monkeypatch):
    pytest.importorskip("typer")
    pytest.importorskip("torch")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    old = sample("results.json")
    first = old["measurements"][0]
    (tmp_path / "one.json").write_text(json.dumps([first["workload"]]))
    new = json.loads(command_line("bench", str(tmp_path / "one.json"), "--against", "eager", "--json"))
    assert new.keys() >= old.keys()
    assert new["machine"].keys() >= old["machine"].keys()
    assert new["measurements"][0].keys() >= first.keys()
    assert new["measurements"][0]["workload"] == first["workload"]

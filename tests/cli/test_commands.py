import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ferrum_triton as ft
from ferrum_triton.runtime.op import FUNCTIONS
from ferrum_triton.tools import cli
from ferrum_triton.tools.bench.rigs import rig_named
from ferrum_triton.tools.bench.rigs.base import Rig
from ferrum_triton.tools.bench.workload import Workload
from ferrum_triton.tools.cli import check, main

from ..targets import installed

ROOT = Path(__file__).parents[2]


@pytest.fixture
def numpy_only(monkeypatch):
    """A machine with no GPU and no framework, and little to time."""
    for module in ("bench", "check", "tune", "warmup"):
        monkeypatch.setattr(f"ferrum_triton.tools.cli.{module}.best_rig", lambda: rig_named("numpy"))
    monkeypatch.setattr(Rig, "rotation_bytes", 2**12)
    monkeypatch.setitem(check._SIZES, "cpu", (16, 64))
    monkeypatch.setattr(check, "find_spec", lambda name: None)


def run_json(capsys, *arguments, status=0):
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("command", ["check", "fuzz", "info", "record", "tune", "bench", "explain", "warmup"])
def test_help_has_an_example(capsys, command):
    assert main([command, "--help"]) == 0
    assert f"  ferrum-triton {command}" in capsys.readouterr().out


def test_it_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "ferrum_triton", "--version"], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stdout.decode().strip()) == (0, ft.__version__)


def test_without_the_extra_only_check_runs(numpy_only, monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda name: None)
    assert main(["tune"]) == 2
    assert "ferrum-triton[cli]" in capsys.readouterr().err
    assert main(["check"]) == 0
    assert "No GPU found" in capsys.readouterr().out


def test_check_fails_on_a_wrong_result(numpy_only, monkeypatch, capsys):
    monkeypatch.setitem(FUNCTIONS, "min", (ft.max, FUNCTIONS["min"][1]))
    checks = run_json(capsys, "check", status=1)["checks"]
    assert [line["workload"][:4] for line in checks if line["status"] != "ok"] == ["min_"]
    assert all(line["backend"] == "cpu" and line["framework_us"] > 0 for line in checks)


@pytest.mark.skipif(not installed("triton") or not installed("torch"), reason="needs torch and Triton")
def test_check_runs_the_kernels_in_the_interpreter(numpy_only, monkeypatch, capsys):
    monkeypatch.setattr(check, "find_spec", lambda name: True)
    monkeypatch.setattr(check, "function_names", lambda: ["logsumexp"])
    monkeypatch.setattr(
        "ferrum_triton.tools.fuzz.variants._KERNELS", ()
    )  # tests/triton/test_fuzz.py runs those
    lines = [line for line in run_json(capsys, "check")["checks"] if "triton" in line["backend"]]
    assert {(line["status"], line["time_us"]) for line in lines} == {("ok", None)}
    assert "sum packed, misaligned rows" in {line["workload"] for line in lines}


def test_with_no_gpu_tune_says_so_and_writes_nothing(numpy_only, tmp_path, capsys):
    assert main(["tune", "-o", str(tmp_path / "table.json")]) == 1
    assert "No GPU" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
    assert run_json(capsys, "warmup") == {"workloads": []}


def test_bench_weighs_by_calls_and_skips_what_is_too_large(numpy_only, tmp_path, capsys):
    shapes, plot, saved = tmp_path / "shapes.json", tmp_path / "plot.svg", tmp_path / "results.json"
    vast = {"name": "vast", "op": "sum", "shape": "1000000x10000000"}
    shapes.write_text(
        json.dumps([vast, {"name": r"$\small$", "op": "softmax", "shape": [8, 64], "count": 10}])
    )
    results = run_json(capsys, "bench", str(shapes), "--plot", str(plot), "-o", str(saved))
    measured = {(entry["workload"]["name"], entry["contender"]): entry for entry in results["measurements"]}
    assert "too large" in measured["vast", "ours"]["note"]
    eager_us = measured[r"$\small$", "eager"]["time_us"]
    assert results["totals"]["eager"]["total_us"] == pytest.approx(10 * eager_us)
    assert json.loads(saved.read_text())["measurements"] == results["measurements"]
    assert "small" in plot.read_text()
    assert main(["bench", str(shapes)]) == 0
    assert "(vast)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("device", "name", "backend", "needs"),
    [("h100", "NVIDIA H100 80GB HBM3", "triton", "triton"), ("m3 max", "Apple M3 Max", "metal", "mlx")],
)
def test_explain_for_a_gpu_that_is_not_here(capsys, device, name, backend, needs):
    pytest.importorskip(needs)
    flags = ["--op", "sum", "--shape", "25216000x768", "--axis", "0", "--dtype", "bf16"]
    explained = run_json(capsys, "explain", *flags, "--device", device)
    (line,) = explained["workloads"]
    assert (explained["device"], line["backend"], line["config"]["variant"]) == (name, backend, "split")
    assert len(line["kernels"]) == 2


@pytest.mark.parametrize("op", ["entropy", "token_logprobs", "cross_entropy"])
@pytest.mark.parametrize(("device", "needs"), [("", "numpy"), ("h100", "triton"), ("m1", "mlx")])
def test_explain_names_a_logits_function_and_all_its_kernels(capsys, tmp_path, op, device, needs):
    pytest.importorskip(needs)
    per_row = {"reduction": "none"} if op == "cross_entropy" else {}
    (tmp_path / "one.json").write_text(json.dumps({"op": op, "shape": "6x40", **per_row}))
    arguments = ["explain", str(tmp_path / "one.json"), *(["--device", device] if device else [])]
    (line,) = run_json(capsys, *arguments)["workloads"]
    assert len(line["kernels"]) == (1 if op == "entropy" else 2)
    assert main(arguments) == 0
    assert f"\n{op} of float32[6, 40]" in "\n" + capsys.readouterr().out


def test_what_is_too_long_for_mlx_is_named(capsys):
    pytest.importorskip("mlx")
    flags = ["explain", "--op", "sum", "--device", "m1", "--shape"]
    assert (main([*flags, f"2x{2**31 - 1}"]), main([*flags, str(2**31)])) == (0, 2)
    assert "an axis in MLX has at most 2147483647" in capsys.readouterr().err
    assert "too large for MLX" in rig_named("mlx").refusal(Workload(op="sum", shape=(2, 2**30), dtype="int8"))


def test_bench_names_a_chosen_peer_that_does_not_run(numpy_only, capsys):
    assert main(["bench", "--op", "sum", "--shape", "8x64", "--against", "eager,quack"]) == 0
    assert re.findall(r"(\w+) is left out", capsys.readouterr().err) == ["quack"]


def test_info_lists_tables_with_their_paths(monkeypatch, capsys):
    table = ROOT / "tests/tuning/table-v1.json"
    monkeypatch.setenv("FERRUM_TABLES", os.fspath(table))
    monkeypatch.setenv("FERRUM_BATCH_INVARIANT", "1")
    info = run_json(capsys, "info")
    assert info["environment"]["FERRUM_BATCH_INVARIANT"] == "1"
    assert info["tables"][0] == {"path": str(table), "device": "Sample GPU", "entries": 2, "in_use": False}
    assert info["versions"]["ferrum-triton"] == ft.__version__

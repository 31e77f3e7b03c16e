"""The divergences and cross_entropy's fused options, in `record`, `tune` and `explain`."""

from dataclasses import replace

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.backends.selection import kernel_backend
from ferrum_triton.core.jsonfile import InputError
from ferrum_triton.runtime import pipeline
from ferrum_triton.tools.bench.floor import moved_bytes
from ferrum_triton.tools.bench.workload import parse_workload
from ferrum_triton.tools.cli import main
from ferrum_triton.tools.tuning import tuner

from ..cli.test_record import record  # noqa: F401
from ..tuning.conftest import no_tables  # noqa: F401
from ..tuning.scripted import scripted_rig

PROGRAM = """
import torch
import ferrum_triton as ft

x, targets = torch.ones(2, 5, 3, requires_grad=True), torch.zeros(2, 3, dtype=torch.int64)
for _ in range(2):
    ft.kl_divergence(x, x.detach(), temperature=2).sum().backward()
ft.cross_entropy(x, targets, 1, weight=torch.ones(5))
with torch.no_grad():
    ft.js_divergence(x.detach(), x.detach(), beta=0.25, mask=torch.ones(3, dtype=torch.bool))
    ft.cross_entropy(x.detach(), x, reduction="sum")
    ft.softmax(x.detach(), 0, temperature=torch.ones(5, 3))
    ft.fuse(lambda x: ft.kl_divergence(x, x * 2))(x)
ft.rms_norm(x).sum().backward()
"""


def test_record_writes_them_down(record, capsys):  # noqa: F811
    status, found = record(PROGRAM)
    common = {"shape": (2, 5, 3), "axis": -1}
    wanted = [
        {"op": "kl_divergence", "temperature": 2, "trained": "p", "backward": True, "count": 2},
        {"op": "cross_entropy", "axis": 1, "weight": True, "backward": True},
        {"op": "js_divergence", "beta": 0.25, "mask": (3,)},
        {"op": "cross_entropy", "soft_targets": True, "reduction": "sum"},
        {"op": "softmax", "axis": 0, "temperature": "rows"},
    ]
    assert status == 0
    assert "Left out 2 calls (no file can hold a fused function" in capsys.readouterr().err
    ours = {replace(each, name="") for each in found.values() if each.op != "sum"}
    assert ours == {parse_workload(common | each) for each in wanted}


def test_tune_covers_the_passes_that_a_training_step_runs(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("FERRUM_BACKEND")
    fast = ft.Config(variant="stream", block_kept=4, block_reduced=32, warps=1)
    monkeypatch.setattr(kernel_backend("triton"), "candidates", lambda problem: iter([fast]))
    monkeypatch.setattr(tuner, "default_workers", lambda backend: 0)
    rig = scripted_rig(lambda config: 50.0 if config == fast else 100.0)
    monkeypatch.setattr(tuner.PassTrial, "time", lambda _, config, n: [50.0 if config == fast else 100.0] * n)
    workload = parse_workload({"op": "kl_divergence", "shape": [4, 256], "backward": True})
    assert [each.status for each in tuner.Tuner(rig).run([workload])] == ["tuned"] * 3

    pipeline.clear_cache()
    p, q = torch.randn(2, 4, 256, device=rig.device).clone().unbind()
    ft.kl_divergence(p, q)
    ft.kl_divergence(p, q.requires_grad_()).backward(torch.ones(4, device=rig.device))
    assert [each.config for each in pipeline.decisions()] == [fast] * 3


def test_explain_plans_a_divergence_for_another_device(capsys):
    pytest.importorskip("triton")
    arguments = ["--op", "kl_divergence", "--shape", "2048x151936", "--dtype", "bfloat16", "--device", "H100"]
    assert main(["explain", *arguments]) == 0
    assert "fused_fold_parts" in capsys.readouterr().out


def test_the_floor_counts_both_arrays():
    workload = parse_workload({"op": "js_divergence", "shape": [8, 64]})
    assert [moved_bytes(workload, backward) for backward in (False, True)] == [2 * 2048 + 32, 5 * 2048 + 64]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"op": "softmax", "weight": True}, "takes no weight"),
        ({"op": "kl_divergence", "beta": 0.1}, "takes no beta"),
        ({"op": "js_divergence", "beta": 1}, "beta must be"),
        ({"op": "entropy", "temperature": 0}, "temperature must be"),
        ({"op": "cross_entropy", "axis": None}, "one axis"),
    ],
)
def test_a_bad_workload(entry, message):
    with pytest.raises(InputError, match=message):
        parse_workload({"shape": [2, 3], **entry})

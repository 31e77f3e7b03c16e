import sys
from pathlib import Path

import pytest

from ferrum_triton.tools.bench.workload import load_workloads
from ferrum_triton.tools.cli import main

TORCH_PROGRAM = """
import sys, threading, torch
import ferrum_triton as ft

layer = torch.nn.Linear(6, 11)
for _ in range(3):
    torch.nn.functional.cross_entropy(layer(torch.randn(5, 6)), torch.arange(5)).backward()
torch.ones(4, 8, dtype=torch.bfloat16).T.sum(1, dtype=torch.float32)
torch.ones(3, 7).max(-1)
torch.max(torch.ones(9), torch.ones(9))
torch.ones(13, dtype=torch.complex64).sum()
torch._foreach_norm([torch.ones(2), torch.ones(2)], float("inf"))
with torch.inference_mode():
    torch.ones(2, 9).softmax(0)
thread = threading.Thread(target=lambda: torch.ones(10).mean())
thread.start()
thread.join()
ft.softmax(torch.ones(2, 3), scale=0.5)
logits = torch.ones(2, 5, 7, dtype=torch.bfloat16, requires_grad=True)
ft.cross_entropy(logits, torch.zeros(2, 5, dtype=torch.int64), reduction="none").backward(torch.ones(2, 5))
ft.logsumexp(logits, 0)
with torch.no_grad():
    ft.entropy(logits[0])
sys.exit(3)
"""


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    output = tmp_path / "shapes.json"

    def run(program):
        status = main(["record", "-o", str(output), "--", sys.executable, "-c", program])
        return status, {item.name: item for item in load_workloads(output)} if output.exists() else None

    return run


def test_torchs_calls_their_backward_and_ours(record):
    pytest.importorskip("torch")
    status, found = record(TORCH_PROGRAM)
    assert status == 3
    assert {name: (item.count, item.backward) for name, item in found.items()} == {
        "log_softmax_5x11_axis-1_float32": (3, True),
        "sum_5x11_axis0_float32": (3, False),  # the bias's gradient
        "sum_8x4_axis-1_bfloat16_strided": (1, False),
        "argmax_3x7_axis-1_float32": (1, False),
        "norm_2_all_float32": (2, False),
        "softmax_2x9_axis0_float32": (1, False),
        "mean_10_all_float32": (1, False),
        "softmax_2x3_axis-1_float32": (1, False),
        "cross_entropy_2x5x7_axis-1_bfloat16": (1, True),
        "logsumexp_2x5x7_axis0_bfloat16": (1, True),
        "entropy_5x7_axis-1_bfloat16": (1, False),
    }
    transposed = found["sum_8x4_axis-1_bfloat16_strided"]
    assert (transposed.strides, transposed.out_dtype) == ((1, 8), "float32")
    assert (found["norm_2_all_float32"].ord, found["softmax_2x3_axis-1_float32"].scale) == (float("inf"), 0.5)


def test_on_mlx_only_what_was_differentiated_has_a_backward(record):
    pytest.importorskip("mlx")
    _, found = record(
        "import mlx.core as mx, ferrum_triton as ft\n"
        "def f(x):\n"
        "    ids = mx.arange(2)\n"
        "    rows = ft.token_logprobs(x, ids) + ft.cross_entropy(x, ids, reduction='none')\n"
        "    return (rows + ft.entropy(x) + ft.logsumexp(x, -1)).sum()\n"
        "f(mx.ones((2, 3))); mx.grad(f)(mx.ones((2, 4)))"
    )
    assert {(item.op, item.shape, item.backward) for item in found.values()} == {
        (op, (2, width), width == 4)
        for op in ("token_logprobs", "cross_entropy", "entropy", "logsumexp")
        for width in (3, 4)
    }


def test_counts_survive_forks_and_a_kill(record):
    status, found = record(
        "import os, numpy, ferrum_triton as ft\n"
        "def work(): [ft.sum(numpy.ones((2, 3)), 0) for _ in range(5)]\n"
        "work()\n"
        "if os.fork() == 0: work(); os._exit(0)\n"
        "os.wait(); work(); os.kill(os.getpid(), 9)"
    )
    assert (status, [item.count for item in found.values()]) == (137, [15])


def test_a_program_with_no_reductions_writes_nothing_and_imports_nothing(record):
    assert record("import sys; sys.exit('torch' in sys.modules or 'ferrum_triton' in sys.modules)") == (
        0,
        None,
    )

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


def test_torchs_calls_their_backward_and_ours(record, capsys):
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
    assert "Left out 1 call (sum: unknown dtype 'complex64'" in capsys.readouterr().err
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


def test_masks_orders_and_reductions_are_recorded_as_they_run(record):
    pytest.importorskip("torch")
    _, found = record(
        "import torch, ferrum_triton as ft\n"
        "x, targets = torch.ones(4, 8, requires_grad=True), torch.arange(4)\n"
        "ft.cross_entropy(x, targets).backward()\n"
        "x = x.detach(); ft.cross_entropy(x[:3], targets[:3], reduction='sum')\n"
        "ft.argmax(x, 1, mask=x[0] > 0); ft.norm(x, 1, ord=1, mask=x > 0)"
    )
    common = ("name", "shape", "axis", "dtype")
    options = [{k: v for k, v in item.to_json().items() if k not in common} for item in found.values()]
    assert sorted(options, key=str) == [
        {"op": "argmax", "mask": (8,)},
        {"op": "cross_entropy", "backward": True},
        {"op": "cross_entropy", "reduction": "sum"},
        {"op": "norm", "ord": 1, "mask": (4, 8)},
    ]


def test_a_compiled_loss_is_seen_by_its_steps(record):
    pytest.importorskip("torch")
    _, found = record(
        "import torch, ferrum_triton as ft\n"
        "loss = lambda x: ft.cross_entropy(x, torch.arange(4), label_smoothing=0.2)\n"
        "torch.compile(loss, backend='aot_eager')(torch.ones(4, 8, requires_grad=True)).backward()"
    )
    loss = found["cross_entropy_4x8_axis-1_float32"]
    assert (loss.count, loss.label_smoothing, loss.backward) == (1, 0.1, True)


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


THREADED_PROGRAM = """
import threading

def work():
    import torch, ferrum_triton as ft

    torch.ones(7).mean()
    torch.ones(2, 6, dtype=torch.int8).sum(0, dtype=torch.int16)
    x, tokens = torch.ones(4, 64), torch.zeros(4, 64, dtype=torch.int64)
    ft.softmax(x, out=x)
    ft.log_softmax(x, out=x[:])
    ft.sum(x.int(), 0, dtype="int32")
    ft.prod(x.int(), 0)
    ft.entropy(x)
    for _ in range(2):
        ft.token_logprobs(x, tokens[:, 0], with_entropy=True)
    ft.token_logprobs(x, tokens)
    ft.topk_logprobs(x, 7)
    x.topk(3, largest=False)
    ft.cross_entropy(x, tokens[:, 0], label_smoothing=0.1)
    ft.reduction(identity=0, combine=lambda a, b: a + b)(x)

thread = threading.Thread(target=work)
thread.start()
thread.join()
"""


def test_each_call_has_its_options_or_is_named_as_left_out_when_a_thread_imports_torch(record, capsys):
    pytest.importorskip("torch")
    status, found = record(THREADED_PROGRAM)
    common = ("name", "shape", "axis", "dtype")
    options = [{k: v for k, v in item.to_json().items() if k not in common} for item in found.values()]
    assert status == 0
    assert sorted(options, key=str) == [
        {"op": "cross_entropy", "label_smoothing": 0.1},
        {"op": "entropy"},
        {"op": "log_softmax", "in_place": True},
        {"op": "mean"},
        {"op": "prod"},
        {"op": "softmax", "in_place": True},
        {"op": "sum", "out_dtype": "int16"},
        {"op": "sum", "out_dtype": "int32"},
        {"op": "token_logprobs", "tokens": 64},
        {"op": "token_logprobs", "with_entropy": True, "count": 2},
        {"op": "topk", "k": 3, "largest": False},
        {"op": "topk_logprobs", "k": 7},
    ]
    remarks = capsys.readouterr().err
    assert "Left out 1 call (no file can hold a function made by ft.reduction" in remarks
    assert "(MainThread)" in remarks


def test_a_program_may_close_every_descriptor_and_clear_its_environment(record, tmp_path):
    path = tmp_path / "checkpoint"
    status, found = record(
        "import os, numpy, ferrum_triton as ft\n"
        "ft.sum(numpy.ones(3)); os.closerange(3, 256); os.environ.clear()\n"
        f"file = open({str(path)!r}, 'wb', 0); file.write(b'weights' * 9); ft.sum(numpy.ones(3))"
    )
    assert (status, [item.count for item in found.values()]) == (0, [2])
    assert path.read_bytes() == b"weights" * 9


SIGNALLED_PROGRAM = """
import faulthandler, os, signal, numpy, ferrum_triton as ft

def handler(*_):
    ft.max(numpy.ones(3))
    raise TimeoutError

def write_and_interrupt(*arguments):
    os.write = write
    write(*arguments)
    signal.raise_signal(signal.SIGUSR1)

faulthandler.dump_traceback_later(60, exit=True)
signal.signal(signal.SIGUSR1, handler)
ft.sum(numpy.ones(3))
write, os.write = os.write, write_and_interrupt
try:
    ft.sum(numpy.ones(3))
except TimeoutError:
    raise SystemExit(7)
"""


def test_a_signal_handler_may_reduce_and_raise_while_a_call_is_being_logged(record):
    status, found = record(SIGNALLED_PROGRAM)
    assert (status, {item.op: item.count for item in found.values()}) == (7, {"sum": 2, "max": 1})

"""torch.compile, torch.export, and tensors without values."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import ferrum_triton as ft

from .cases import CASES, ROWS, as_tuple, each_case
from .on_torch import assert_matches, outcome, tensors

pytestmark = pytest.mark.usefixtures("portable", "small_blocks")


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


@each_case(
    "mean", "weights-smoothing", "log_probs-frozen", "log_probs-entropy-mask", "log_probs-temperatures"
)
def test_one_graph_serves_any_number_of_rows(case):
    counter, arrays = CompileCounterWithBackend("aot_eager"), tensors(case)
    function, constants, counts = getattr(ft, f"linear_{case.function}"), case.constants, []

    @torch.compile(backend=counter, fullgraph=True, dynamic=True)
    def compiled(x, linear_weight, tokens, **given):
        return as_tuple(function(x, linear_weight, tokens, **given, **constants))

    for rows in (4, 3):
        fewer = {
            name: each[:, :rows].contiguous() if each.shape[:2] == ROWS else each
            for name, each in arrays.items()
        }
        fewer = {name: each.detach().requires_grad_(each.requires_grad) for name, each in fewer.items()}
        assert_matches(outcome(compiled, fewer), outcome(case.whole, fewer))
        counts.append(counter.frame_count)
    assert counts[0] == counts[1]


def test_inductor_under_autocast_in_a_checkpoint():
    def loss(x, linear_weight, tokens):
        with torch.autocast("cpu", torch.bfloat16):
            return (checkpoint(ft.linear_cross_entropy, x, linear_weight, tokens, use_reentrant=False),)

    arrays = tensors(CASES["mean"])
    assert_matches(outcome(torch.compile(loss, fullgraph=True), arrays), outcome(loss, arrays))


def test_rows_that_depend_on_data():
    def loss(x, linear_weight, tokens):
        return (ft.linear_cross_entropy(x[tokens != -100], linear_weight, tokens[tokens != -100]),)

    compiled, arrays = torch.compile(loss, backend="aot_eager", fullgraph=True), tensors(CASES["mean"])
    assert_matches(outcome(compiled, arrays), outcome(CASES["mean"].whole, arrays))


def test_a_scale_that_changes_compiles_once_more():
    counter, (x, weight, tokens) = (
        CompileCounterWithBackend("aot_eager"),
        tensors(CASES["log_probs"]).values(),
    )
    compiled = torch.compile(
        lambda scale: ft.linear_token_logprobs(x, weight, tokens, scale=scale),
        backend=counter,
        fullgraph=True,
    )
    for scale in (0.5, 0.75, 1.0, 1.5):
        assert_matches(compiled(scale), ft.token_logprobs(x @ weight.T, tokens, scale=scale))
    assert counter.frame_count == 2


def test_an_exported_program_trains_and_loads_in_a_new_process(tmp_path):
    case = CASES["sum-bias-softcap"]

    class Loss(torch.nn.Module):
        def forward(self, x, linear_weight, tokens, linear_bias):
            return case.ours(x, linear_weight, tokens, linear_bias=linear_bias)

    arrays = tensors(case)
    program = torch.export.export(Loss(), (), arrays)
    assert_matches(outcome(program.module(), arrays), outcome(case.whole, arrays))
    torch.export.save(program, tmp_path / "loss.pt2")
    code = (
        "import sys, torch, ferrum_triton.torch_ops; program = torch.export.load(sys.argv[1]);"
        "print(program.module()(**program.example_inputs[1])[0].item())"
    )
    command = [sys.executable, "-c", code, tmp_path / "loss.pt2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(case.whole(**arrays)[0].item())


@each_case("mean", "log_probs-trained-scale")
def test_dispatch_modes_and_tensors_without_values(case):
    wanted = outcome(case.whole, arrays := tensors(case))
    with FlopCounterMode(display=False):
        assert_matches(outcome(case.ours, arrays), wanted)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = outcome(case.ours, {name: mode.from_tensor(each) for name, each in arrays.items()})
    for found in (fake, outcome(case.ours, tensors(case, "meta"))):
        assert [(each.shape, each.dtype) for each in found] == [(each.shape, each.dtype) for each in wanted]

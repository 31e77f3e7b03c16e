"""The kernel that gives a token's log-probability and overwrites the logits with its gradient."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ferrum_triton as ft
from ferrum_triton.ops.linear.one_pass import TOKEN_GRADIENT
from ferrum_triton.runtime import pipeline

from ..targets import all_targets
from ..triton import fake_cuda
from ..triton.conftest import fake, fake_library  # noqa: F401
from .cases import CASES
from .on_torch import outcome, tensors

TRITON = next(target for target in all_targets() if target.name == "triton")
DEVICE = TRITON.arrays.device


def rows_of(classes, dtype):
    """Padded, as a layer's are: an ordinary row, a confident one, one that is half -inf, and a NaN one."""
    x = 3 * torch.randn(4, 320, generator=torch.Generator().manual_seed(0))
    x[1, classes - 1], x[2, : classes // 2 + 20], x[3] = 30, -math.inf, math.nan
    tokens, weights = (
        torch.tensor([[0], [classes - 1], [classes - 9], [7]]),
        torch.tensor([[1], [-2.5], [3], [0]]),
    )
    return x.to(DEVICE, dtype), tokens.to(DEVICE), weights.to(DEVICE)


@pytest.mark.parametrize("variant", ["resident", "cluster", "stream", "split", "relay"])
@pytest.mark.parametrize(
    ("classes", "dtype", "options"),
    [(301, torch.bfloat16, {}), (288, torch.float32, {"scale": -0.5, "softcap": 8.0})],
)
def test_every_variant_in_place(variant, classes, dtype, options):
    if variant == "cluster" and DEVICE == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs clusters")
    buffer, tokens, weights = rows_of(classes, dtype)
    x, before = buffer[:, :classes], buffer.clone()
    log_p, at_token = torch.empty_like(weights), torch.empty_like(weights)
    exact = x[:3].double().requires_grad_()
    z = torch.tanh(exact * options["scale"] / options["softcap"]) * options["softcap"] if options else exact
    wanted = z.log_softmax(-1).gather(-1, tokens[:3])
    (gradient,) = torch.autograd.grad(wanted, exact, weights[:3])

    config = ft.Config(variant=variant, block_kept=1, block_reduced=16, unroll=1, vector=8, warps=1, split=3)
    given = {"chosen": x.gather(-1, tokens), "weight": weights, "log_p": log_p, "at_token": at_token}
    with TRITON.active(), ft.use_config(config):
        pipeline.launch(TOKEN_GRADIENT, (1,), x=x, **given, **options, out=x)
    x.scatter_(-1, tokens, at_token.to(dtype))
    assert_close(log_p[:3].double(), wanted, rtol=1e-5, atol=0)
    assert_close(
        x[:3].double(), gradient, rtol=2**-7 if dtype is torch.bfloat16 else 1e-4, atol=1e-9 * bool(options)
    )
    assert log_p[3].isnan()
    assert not x[3].any()
    assert_close(buffer[:, classes:], before[:, classes:], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "name", ["mean", "sum-bias-softcap", "scale-temperature", "none", "log_probs", "log_probs-frozen"]
)
def test_the_usual_calls_take_it_and_no_other_backward(name):
    pipeline.clear_cache()
    with TRITON.active():
        outcome(CASES[name].ours, tensors(CASES[name], DEVICE))
        launched = {launch.call.primitive.name for launch in pipeline.decisions()}
    assert "token_gradient" in launched
    assert "logits_backward" not in launched
    assert ("stats" in launched) == (name in ("none", "log_probs"))  # whose forward makes no gradient


def test_a_block_is_one_launch_and_new_rows_compile_nothing(fake):  # noqa: F811
    weight, compiled = torch.ones(50257, 2, dtype=torch.bfloat16), []
    for rows in range(300, 400, 23):
        x = torch.ones(rows, 2, dtype=torch.bfloat16, requires_grad=True)
        ft.linear_token_logprobs(x, weight, torch.zeros(rows, dtype=torch.int64))
        (launch,) = fake_cuda.take_launches(fake)
        assert launch.grid == rows * launch.cluster
        compiled.append(fake_cuda.compilations())
    assert set(compiled) == {1}


def test_it_compiles_to_vector_accesses_with_no_spills():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.output_layer.offline"]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    kernels = json.loads(done.stdout)
    assert [kernel["name"] for kernel in kernels] == ["rowwise_resident", "rowwise_resident", "rowwise_relay"]
    for kernel in kernels:
        wide = {access[:2] for access in kernel["accesses"] if access.endswith(("v4.b32", "v2.b64"))}
        assert (wide, kernel["spilled_bytes"]) == ({"ld", "st"}, 0)
        assert kernel["thread_order"] == [4, 3, 2, 1, 0]
        assert kernel["passed_bytes"] == kernel["parameter_bytes"]

"""Fused functions on the Triton backend: their launches, their compilations and their code."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.tools.fuzz.programs import draw_program

from ..fused.offline import problems, problems_of_case, trained
from . import fake_cuda
from .problems import program_of, shaped
from .test_compiled import has_16_byte
from .test_costs import TorchOps


@ft.fuse
def kl(p, q, heat=1.0):
    log_p, log_q = ft.log_softmax(p / heat), ft.log_softmax(q / heat)
    return ft.sum(ft.math.exp(log_p) * (log_p - log_q), axis=-1)


def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("function", "shapes", "forward", "backward"),
    [
        (kl, [(300, 5000), (300, 5000)], 1, 1),
        (ft.rms_norm, [(300, 4096), (4096,)], 1, 2),
        (ft.layer_norm, [(30, 40, 768), (768,), (768,)], 1, 3),
        (ft.fuse(lambda x, w: ft.mean(ft.sum(x * w, -1))), [(300, 4096), (300, 1)], 2, 1),
    ],
    ids=["kl", "rms_norm", "layer_norm", "a mean of rows"],
)
def test_launches_and_torch_ops(fake, function, shapes, forward, backward):
    leaves = [empty(*shape).requires_grad_() for shape in shapes]
    with TorchOps() as ops:
        result = function(*leaves)
    assert (len(fake_cuda.take_launches(fake)), ops.names) == (forward, [])
    upstream = torch.empty_like(result)
    with TorchOps() as ops:
        torch.autograd.grad(result, leaves, upstream)
    assert (len(fake_cuda.take_launches(fake)), ops.names) == (backward, [])


def test_new_floats_and_batches_compile_nothing_and_plan_little(fake, monkeypatch):
    from ferrum_triton.runtime import family

    planned, plan = [], family.Family._plan
    monkeypatch.setattr(family.Family, "_plan", lambda *given: planned.append(1) or plan(*given))
    for rows in range(300, 900, 7):
        kl(empty(rows, 4096), empty(rows, 4096), heat=rows / 100)
    assert fake_cuda.compilations() == 1
    assert len(planned) <= 4


@pytest.mark.parametrize(("width", "reads"), [(1000, 1), (151936, 1), (2**20, 2)])
def test_a_slice_is_read_once_if_it_fits_a_cluster_and_else_once_for_each_stage(fake, width, reads):
    spread = ft.fuse(lambda x, y: ft.sum(abs(x - ft.mean(y, -1, keepdims=True)) * y, -1))
    explained = ft.explain(spread, empty(64, width), empty(64, width))
    assert explained.reads == (1, reads)
    assert f"is read {('once', 'twice')[reads - 1]}" in str(explained)


@pytest.mark.parametrize("width", [1000, 151936, 2**20])
def test_a_kl_is_read_once_at_any_width(fake, width):
    assert ft.explain(kl, empty(64, width), empty(64, width)).reads == (1, 1)


def test_elements_that_need_no_state_are_written_as_they_are_folded(fake):
    assert ft.explain(ft.fuse(lambda x: (x * 2, ft.sum(x, -1))), empty(4, 2**22)).reads == (1,)


@pytest.mark.parametrize("shape", [(4096, 8192), (65536, 200), (256, 300000), (2, 2**24), (64, 2000, 3000)])
def test_the_workspace_is_small(fake, shape):
    from ferrum_triton.runtime import pipeline

    x, weight = empty(*shape).requires_grad_(), empty(shape[1], *[1] * (len(shape) - 2)).requires_grad_()
    pipeline.clear_cache()
    torch.autograd.grad(ft.layer_norm(x, weight, weight, 1), (x, weight), x.detach())
    used = [launch.program.workspace_bytes for launch in pipeline.decisions()]
    assert max(used) <= max(0.025 * 2 * x.numel(), 4.1 * 2**20)


@pytest.mark.parametrize(("function", "registers"), [(kl, 80), (ft.js_divergence, 128)])
def test_only_a_short_backward_is_held_to_few_registers(function, registers):
    *_, backward = problems(90, function, trained(2048, 151936), shaped(2048, 151936))
    assert [kernel._registers for kernel in program_of(backward).launches] == [registers]


def test_a_segmentation_loss_allocates_under_3_percent_of_its_logits(fake):
    from ferrum_triton.runtime import pipeline

    logits, targets = empty(8, 19, 512, 1024).requires_grad_(), torch.empty(8, 512, 1024, dtype=torch.int64)
    pipeline.clear_cache()
    ft.cross_entropy(logits, targets, axis=1, weight=torch.empty(19))
    launches = pipeline.decisions()
    results = sum(math.prod(shape) * 8 for each in launches for shape in each.call.result_shapes)
    assert results + sum(each.program.workspace_bytes for each in launches) < 0.03 * 2 * logits.numel()


def test_every_fused_kernel_compiles_to_vector_accesses_with_no_spills():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.fused.offline", "90"]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    report = json.loads(done.stdout)
    names = {kernel["name"].removeprefix("fused_") for kernels in report.values() for kernel in kernels}
    assert names == {"resident", "stream", "fold_parts", "merge_parts", "write", "totals"}
    for case, kernels in report.items():
        for kernel in kernels:
            assert kernel["spilled_bytes"] == 0, case
            assert set(kernel["hints"]) <= {"divisibility"}, case
            assert kernel["passed_bytes"] == kernel["parameter_bytes"], case
            assert not any(access.startswith(("atom", "red")) for access in kernel["accesses"]), case
            if "merge" not in kernel["name"]:
                assert kernel["thread_order"] == [4, 3, 2, 1, 0], case
                assert case.startswith("fuse ") or has_16_byte("ld", kernel), case


@pytest.mark.parametrize("capability", [80, 90])
def test_the_heuristic_fits_any_pass(capability):
    for seed in range(capability * 10, capability * 10 + 60):
        for problem in problems_of_case(capability, draw_program(seed, 10**9)):
            assert program_of(problem).launches, seed

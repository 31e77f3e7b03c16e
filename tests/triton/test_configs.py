"""What is chosen and launched for a real GPU. Nothing here runs a kernel."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_triton as ft
from ferrum_triton.backends.interface import Device
from ferrum_triton.backends.selection import kernel_backend
from ferrum_triton.core.plan import make_plan

from .primitive_cases import PRIMITIVES, Case
from .problems import GPUS, primitive_problem, problem_of, program_of, shaped

FUNCTIONS = (ft.sum, ft.max, ft.var, ft.logsumexp, ft.softmax, ft.log_softmax)
DTYPES = (torch.bfloat16, torch.float32, torch.float64)


SIZES = st.one_of(st.integers(1, 70), st.integers(0, 22).map(lambda n: 2**n), st.integers(1, 2**18))
SHAPES = st.lists(SIZES, min_size=1, max_size=4).filter(lambda shape: math.prod(shape) < 2**34)


@st.composite
def primitive_problems(draw):
    shape, name = tuple(draw(SHAPES)), draw(st.sampled_from(list(PRIMITIVES)))
    axes = range(len(shape))
    reduced = (
        (axes[-1],) if "pick" in name else tuple(sorted(draw(st.sets(st.sampled_from(axes), min_size=1))))
    )
    case = Case("drawn", shape, reduced, draw(st.sampled_from(DTYPES)), tuple(draw(st.permutations(axes))))
    return primitive_problem(name, case)


@st.composite
def problems(draw):
    shape = draw(SHAPES)
    x = shaped(*shape, dtype=draw(st.sampled_from(DTYPES)))
    x = x[..., :: draw(st.sampled_from((1, 1, 2)))].permute(draw(st.permutations(range(x.ndim))))
    axes = tuple(draw(st.sets(st.integers(0, x.ndim - 1), min_size=1)))
    misalignment = draw(st.sampled_from((0, x.element_size())))
    fn, capability = draw(st.sampled_from(FUNCTIONS)), draw(st.sampled_from(list(GPUS)))
    return problem_of(fn, x, axes, capability=capability, misalignment=misalignment)


@settings(max_examples=1500)
@given(problems())
def test_the_heuristic_always_fits_within_a_small_workspace(problem):
    x = problem.call.x
    assert program_of(problem).workspace_bytes <= max(4 * 2**20, 0.02 * math.prod(x.shape) * x.dtype.size)


@settings(max_examples=400)
@given(problems())
def test_batch_invariance_always_has_a_config(problem):
    call = replace(problem.call, invariant=True)
    assert program_of(replace(problem, call=call, plan=make_plan(call))).launches


@settings(max_examples=400)
@given(primitive_problems())
def test_the_heuristic_fits_every_primitive(problem):
    assert program_of(problem).launches


@settings(max_examples=15)
@given(problems() | primitive_problems())
def test_candidates_fit_and_begin_with_the_heuristic(problem):
    backend = kernel_backend("triton")
    candidates = list(itertools.islice(backend.candidates(problem), 30))
    assert candidates[0] == backend.heuristic(problem)
    assert len(set(candidates)) == len(candidates)
    assert all(program_of(problem, config).launches for config in candidates)


# A trimmed row of up to 1027 has no more whole vectors than one of 1024, so it takes a smaller tile.
@pytest.mark.parametrize(("widths", "most"), [(range(1025, 1028), 2), (range(1028, 1104), 4)])
def test_new_shapes_reuse_a_few_kernels(widths, most):
    shapes = itertools.product(range(1, 65, 3), widths, (0, 4))
    problems = (
        problem_of(ft.log_softmax, shaped(rows, width, dtype=torch.float32), misalignment=misalignment)
        for rows, width, misalignment in shapes
    )
    assert len({kernel.key for problem in problems for kernel in program_of(problem).launches}) <= most


@pytest.mark.parametrize("width", [65536, 65537, 151936])
@pytest.mark.parametrize(
    ("gpu", "rows", "variant"),
    [
        (GPUS[80], 1, "split"),
        (GPUS[80], 256, "relay"),
        (GPUS[90], 1, "cluster"),
        (GPUS[90], 256, "cluster"),
        (Device("a slice of an H100", 16, 90), 256, "relay"),
        (Device("RTX 5090", 170, 120), 256, "relay"),
    ],
)
def test_long_rows_are_shared_between_programs(width, gpu, rows, variant):
    problem = replace(problem_of(ft.softmax, shaped(rows, width, dtype=torch.float32)), device=gpu)
    assert kernel_backend("triton").heuristic(problem).variant == variant


@pytest.mark.parametrize("width", [50257, 128256, 262144])
def test_a_gpu_with_fewer_multiprocessors_gets_only_clusters_that_cuda_promises(width):
    problem = replace(problem_of(ft.softmax, shaped(256, width)), device=Device("H100 PCIe", 114, 90))
    assert program_of(problem).launches[0].cluster <= 8


def test_long_slices_are_read_by_whole_lines_though_their_results_are_transposed():
    problem = problem_of(ft.sum, shaped(256, 11889, 64).permute(2, 1, 0), 1)
    tile = program_of(problem).tiling.tile
    assert problem.plan.transposes
    assert tile.inner * tile.vector == 64


@pytest.mark.parametrize("length", [64, 2**20])
def test_columns_that_share_a_sector_share_a_tile_though_their_results_lie_apart(length):
    x = shaped(length, 2**26 // length, 3).transpose(1, 2)
    program = program_of(problem_of(ft.sum, x, 0))
    assert program.plan.outer[-1].x == 3
    assert program.tiling.tile.outer >= 16


def test_a_long_softmax_takes_columns_that_share_a_sector_into_one_tile():
    x = shaped(37352, 172, 4)[..., :3]
    assert program_of(problem_of(ft.softmax, x, 0)).tiling.tile.outer >= 16


@pytest.mark.parametrize("fn", [ft.mean, ft.var])
@pytest.mark.parametrize(("kept", "run", "pitch"), [(992, 14, 14), (43, 13, 16), (15, 8, 8)])
def test_few_slices_of_short_runs_are_read_beside_their_neighbours(fn, kept, run, pitch):
    x = shaped(2**26 // (kept * pitch), kept, pitch)[..., :run]
    program = program_of(problem_of(fn, x, (0, 2)))
    assert program.tiling.tile.outer >= 8
    assert program.launches[0].programs >= GPUS[90].cores


def test_a_narrow_matrix_is_widened_wherever_it_starts():
    program = program_of(problem_of(ft.sum, shaped(2**20, 72), 0, misalignment=14))
    assert program.plan.inner.size == 8 * 72


def test_a_gpu_with_no_clusters_says_so():
    with pytest.raises(ft.ConfigError, match="which A100 lacks"):
        program_of(
            problem_of(ft.softmax, shaped(4, 4096), capability=80), ft.Config(variant="cluster", split=2)
        )


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**20,), 0), ((2**22, 32), 0), ((2**24, 3), 0), ((2, 2**24), 1)]
)
def test_few_long_slices_fill_the_device(shape, axis):
    assert program_of(problem_of(ft.sum, shaped(*shape), axis)).launches[0].programs >= 128


@pytest.mark.parametrize(
    ("fn", "x", "config", "cause"),
    [
        (ft.sum, shaped(4, 64), ft.Config(variant="resident"), "must be 'stream', 'split' or 'packed'"),
        (ft.sum, shaped(4, 65), ft.Config(variant="packed"), "rows of up to 64"),
        (ft.softmax, shaped(4, 9)[:, :7], ft.Config(variant="packed"), "back to back"),
        (ft.sum, shaped(4, 64), ft.Config(warps=3), "power of two"),
        (ft.sum, shaped(4, 64), ft.Config(warps=64), "up to 32"),
        (ft.sum, shaped(2**24), ft.Config(), "at most 64 steps"),
        (ft.softmax, shaped(2**20), ft.Config(variant="resident"), "a thread would hold"),
        (ft.softmax, shaped(2**24), ft.Config(variant="relay"), "parts per lane"),
        (ft.softmax, shaped(64, dtype=torch.float64), ft.Config(variant="relay"), "no float64"),
        (ft.softmax, shaped(64, dtype=torch.float64), ft.Config(variant="cluster"), "no float64"),
        (ft.softmax, shaped(2**16), ft.Config(variant="cluster", split=17), "at most 16 programs"),
        (
            ft.softmax,
            shaped(64, 4096).T,
            ft.Config(variant="cluster", block_kept=128, block_reduced=1, split=16),
            "would share",
        ),
        (ft.sum, shaped(2**32, 2), ft.Config(), "CUDA launches at most"),
    ],
)
def test_a_config_that_does_not_fit_says_why(fn, x, config, cause):
    with pytest.raises(ft.ConfigError, match=cause):
        program_of(problem_of(fn, x, -1), config)

"""What a top-k launches on a GPU."""

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.backends.selection import kernel_backend

from .primitive_cases import Case
from .problems import primitive_problem, problem_of, program_of, shaped


@pytest.mark.parametrize(
    ("fn", "x", "k", "options"),
    [
        (ft.topk_logprobs, shaped(2048, 151936), 1024, {}),
        (ft.topk_logprobs, shaped(8192, 50257), 20, {}),
        (ft.topk, shaped(2**27), 50, {}),
        (ft.topk, shaped(65536, 128), 8, {}),
        (ft.topk, shaped(32768, 4096), 8, {"axis": 0}),
    ],
)
def test_every_candidate_needs_under_3_percent_of_the_input(fn, x, k, options):
    problem = problem_of(fn, x, k, **options)
    for config in kernel_backend("triton").candidates(problem):
        assert program_of(problem, config).workspace_bytes < 0.03 * x.nbytes


@pytest.mark.parametrize(("tokens", "more"), [(3, ()), (4, ("rewrite_tokens",)), (1024, ("rewrite_tokens",))])
def test_many_tokens_are_left_out_of_the_pass_over_x(tokens, more):
    case = Case("", (2048, 151936), (1,), torch.bfloat16, tokens=tokens)
    program = program_of(primitive_problem("loss_backward", case))
    assert program.kernels == ("pointwise", *more)
    assert bool(program.launches[0].arguments[0].chosen) != bool(more)


def test_a_variant_that_it_lacks_is_an_error():
    with pytest.raises(ft.ConfigError, match="must be 'stream' or 'split'"):
        program_of(problem_of(ft.topk, shaped(4, 64), 3), ft.Config(variant="resident"))

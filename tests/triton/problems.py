"""Problems for GPUs that this machine need not have."""

from dataclasses import replace

import torch
from ferrum_triton.backends.interface import Device, Problem
from ferrum_triton.backends.selection import kernel_backend

from ferrum_triton.api.explanation import dry_run
from ferrum_triton.core.plan import make_plan
from ferrum_triton.runtime.pipeline import DRY_RUN

from .primitive_cases import PRIMITIVES

GPUS = {80: Device("A100", 108, 80), 90: Device("H100", 132, 90), 100: Device("B200", 148, 100)}


def shaped(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def problem_of(fn, x, *args, capability=90, misalignment=0, **kwargs):
    call = dry_run(fn, x, *args, **kwargs).call
    described = replace(call.x, misalignment=misalignment)
    call = replace(call, x=described, out=described if call.in_place else call.out)
    return Problem(call, make_plan(call), GPUS[capability])


def primitive_problem(name, case, capability=90):
    calls = []
    token = DRY_RUN.set(calls)
    try:
        PRIMITIVES[name](case, "meta")
    finally:
        DRY_RUN.reset(token)
    return Problem(calls[0].call, make_plan(calls[0].call), GPUS[capability])


def program_of(problem, config=None):
    backend = kernel_backend("triton")
    return backend.prepare(problem, config or backend.heuristic(problem))

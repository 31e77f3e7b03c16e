"""Problems for GPUs that this machine need not have."""

from dataclasses import replace
from unittest import mock

import torch

from ferrum_triton.backends.interface import Device, Problem
from ferrum_triton.backends.selection import kernel_backend
from ferrum_triton.backends.triton import launcher
from ferrum_triton.backends.triton.placeholders import Pointer, leaves
from ferrum_triton.core.plan import make_plan
from ferrum_triton.explanation import dry_run
from ferrum_triton.runtime.op import Op
from ferrum_triton.runtime.pipeline import prepare

from .. import primitives
from .primitive_cases import PRIMITIVES

GPUS = {80: Device("A100", 108, 80), 90: Device("H100", 132, 90), 100: Device("B200", 148, 100)}


def shaped(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def problem_of(fn, x, *args, capability=90, misalignment=0, **kwargs):
    call = dry_run(fn, x, *args, **kwargs).call
    described = replace(call.x, misalignment=misalignment)
    call = call.with_arrays(x=described, out=described if call.in_place else None)
    return Problem(call, make_plan(call), GPUS[capability])


def primitive_problem(name, case, capability=90):
    calls = []

    def record(primitive, axes, keepdims=True, dtype=None, **operands):
        op = Op(primitive)
        calls.extend(prepare(op, op.values(operands), axes, keepdims, dtype).record("evaluate")[0].launches)
        return (None,)

    with mock.patch.object(primitives, "launch", record):
        PRIMITIVES[name](case, "meta")
    return Problem(calls[0].call, make_plan(calls[0].call), GPUS[capability])


def parameter_codes(kernel):
    """The `struct` code of each parameter that the launcher passes."""
    taken = leaves(kernel.arguments)
    codes = ["Q" if isinstance(leaf, Pointer) else launcher.CODES[leaf.dtype.name] for leaf in taken]
    return codes + ["Q"] * launcher.SCRATCH_POINTERS


def program_of(problem, config=None):
    backend = kernel_backend("triton")
    return backend.prepare(problem, config or backend.heuristic(problem))

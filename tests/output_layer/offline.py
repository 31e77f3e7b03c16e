"""Compiles the single pass with no GPU, and prints what came out: `python -m tests.output_layer.offline`."""

import json

import torch

from ferrum_triton.arrays.torch_tensors import TORCH
from ferrum_triton.backends.interface import Problem
from ferrum_triton.core.call import Call
from ferrum_triton.core.plan import make_plan
from ferrum_triton.layout.alignment import align_up
from ferrum_triton.ops.linear.one_pass import TOKEN_GRADIENT

from ..triton.offline import facts
from ..triton.problems import GPUS, program_of, shaped


def program(classes, capability, *numbers):
    x = shaped(4096, align_up(classes, 64))[:, :classes]
    types = {"chosen": x.dtype, **dict.fromkeys(("weight", "log_p", "at_token"), torch.float32)}
    per_row = {name: shaped(4096, 1, dtype=dtype) for name, dtype in types.items()}
    given = {name: TORCH.describe(array, name) for name, array in {"x": x, **per_row, "out": x}.items()}
    call = Call(TOKEN_GRADIENT, given, (1,), given["x"].dtype, True, frozenset(numbers), in_place=True)
    return program_of(Problem(call, make_plan(call), GPUS[capability]))


if __name__ == "__main__":
    programs = program(151936, 90), program(50257, 90), program(128256, 80, "softcap")
    print(json.dumps([facts(kernel) for each in programs for kernel in each.launches]))

"""Runs the Triton kernels on torch tensors: compiled on NVIDIA GPUs, or in Triton's interpreter."""

import functools
import importlib
from collections.abc import Iterator

import torch

from ...core.call import Call
from ...core.config import Config
from ...core.environment import interpreting
from ...core.errors import BackendError
from ...kernels.numerics import INTERPRETED
from ..interface import Device, Problem
from . import interpreter
from .candidates import candidates
from .heuristics import heuristic
from .pick import PICK_CONFIG
from .program import TritonProgram
from .vectors import is_ordered

# A module and its class, by an op's finish or else its family. Each is imported on first use, since Triton
# reads the source of every device function as it is defined.
_PROGRAMS = {
    "reduce": ("reduce", "ReduceProgram"),
    "stats": ("reduce", "StatsProgram"),
    "pick": ("pick", "PickProgram"),
    "rowwise": ("rowwise", "SoftmaxProgram"),
    "softmax_backward": ("rowwise", "SoftmaxBackwardProgram"),
    "log_softmax_backward": ("rowwise", "SoftmaxBackwardProgram"),
    "logits_backward": ("pointwise", "LogitsBackwardProgram"),
    "affine": ("pointwise", "AffineProgram"),
}


class TritonBackend:
    name = "triton"

    def device(self, call: Call) -> Device:
        if interpreting() != INTERPRETED.value:
            raise BackendError(
                "TRITON_INTERPRET changed after Triton was imported; set it before, and leave it"
            )
        return interpreter.DEVICE if INTERPRETED else _cuda_device(call.x.device)

    def heuristic(self, problem: Problem) -> Config:
        if problem.call.op.family == "pick":
            return PICK_CONFIG
        if is_ordered(problem.call):
            from .heuristics.ordered import ordered_config  # which imports the softmax kernels

            return ordered_config(problem)
        config = heuristic(problem)
        return interpreter.coarsened(problem, config) if problem.device == interpreter.DEVICE else config

    def candidates(self, problem: Problem) -> Iterator[Config]:
        if problem.call.op.family == "pick":
            return iter([PICK_CONFIG])
        return candidates(problem, self.heuristic(problem), self.prepare)

    def prepare(self, problem: Problem, config: Config) -> TritonProgram:
        op = problem.call.op
        module, name = _PROGRAMS.get(op.finish) or _PROGRAMS[op.family]
        program: TritonProgram = getattr(importlib.import_module(f".{module}", __name__), name)(
            problem, config
        )
        return program


@functools.cache
def _cuda_device(name: str) -> Device:
    if torch.version.hip:
        raise BackendError(
            "the Triton backend supports NVIDIA GPUs, and this is ROCm; set FERRUM_BACKEND=cpu"
        )
    gpu = torch.cuda.get_device_properties(name)
    return Device(gpu.name, gpu.multi_processor_count, 10 * gpu.major + gpu.minor)


BACKEND = TritonBackend()

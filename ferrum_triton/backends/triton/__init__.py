"""Runs the Triton kernels on torch tensors: compiled on NVIDIA GPUs, or in Triton's interpreter."""

import functools
from collections.abc import Iterator

import torch

from ...call import Call
from ...config import Config
from ...errors import BackendError
from ...kernels.numerics import INTERPRETED
from .. import Device, Problem, interpreting
from . import interpreter
from .candidates import candidates
from .heuristics import heuristic
from .program import TritonProgram
from .reduce import ReduceProgram
from .rowwise import SoftmaxProgram


class TritonBackend:
    name = "triton"

    def device(self, call: Call) -> Device:
        if interpreting() != INTERPRETED.value:
            raise BackendError(
                "TRITON_INTERPRET changed after Triton was imported; set it before, and leave it"
            )
        return interpreter.DEVICE if INTERPRETED else _cuda_device(call.x.device)

    def heuristic(self, problem: Problem) -> Config:
        config = heuristic(problem)
        return interpreter.coarsened(problem, config) if problem.device == interpreter.DEVICE else config

    def candidates(self, problem: Problem) -> Iterator[Config]:
        return candidates(problem, self.heuristic(problem), self.prepare)

    def prepare(self, problem: Problem, config: Config) -> TritonProgram:
        return (SoftmaxProgram if problem.call.op.elementwise else ReduceProgram)(problem, config)


@functools.cache
def _cuda_device(name: str) -> Device:
    if torch.version.hip:
        raise BackendError(
            "the Triton backend supports NVIDIA GPUs, and this is ROCm; set FERRUM_BACKEND=cpu"
        )
    gpu = torch.cuda.get_device_properties(name)
    return Device(gpu.name, gpu.multi_processor_count, 10 * gpu.major + gpu.minor)


BACKEND = TritonBackend()

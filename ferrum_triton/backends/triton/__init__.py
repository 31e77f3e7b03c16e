"""Runs the Triton kernels on torch tensors: compiled on NVIDIA GPUs, or in Triton's interpreter."""

import functools
from collections.abc import Callable, Iterator

import torch

from ...call import Call
from ...config import Config
from ...errors import BackendError
from ...kernels.numerics import INTERPRETED
from .. import Device, Problem, interpreting
from . import interpreter
from .candidates import candidates
from .heuristics import heuristic
from .heuristics.ordered import ordered_config
from .pick import PICK_CONFIG, PickProgram
from .pointwise import AffineProgram, LogitsBackwardProgram
from .program import TritonProgram
from .reduce import ReduceProgram, StatsProgram
from .rowwise import SoftmaxBackwardProgram, SoftmaxProgram
from .vectors import is_ordered

# By an op's finish, or else by its family.
_PROGRAMS: dict[str, Callable[[Problem, Config], TritonProgram]] = {
    "reduce": ReduceProgram,
    "stats": StatsProgram,
    "pick": PickProgram,
    "rowwise": SoftmaxProgram,
    "softmax_backward": SoftmaxBackwardProgram,
    "log_softmax_backward": SoftmaxBackwardProgram,
    "logits_backward": LogitsBackwardProgram,
    "affine": AffineProgram,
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
            return ordered_config(problem)
        config = heuristic(problem)
        return interpreter.coarsened(problem, config) if problem.device == interpreter.DEVICE else config

    def candidates(self, problem: Problem) -> Iterator[Config]:
        if problem.call.op.family == "pick":
            return iter([PICK_CONFIG])
        return candidates(problem, self.heuristic(problem), self.prepare)

    def prepare(self, problem: Problem, config: Config) -> TritonProgram:
        op = problem.call.op
        return (_PROGRAMS.get(op.finish) or _PROGRAMS[op.family])(problem, config)


@functools.cache
def _cuda_device(name: str) -> Device:
    if torch.version.hip:
        raise BackendError(
            "the Triton backend supports NVIDIA GPUs, and this is ROCm; set FERRUM_BACKEND=cpu"
        )
    gpu = torch.cuda.get_device_properties(name)
    return Device(gpu.name, gpu.multi_processor_count, 10 * gpu.major + gpu.minor)


BACKEND = TritonBackend()

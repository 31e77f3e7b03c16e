"""The Triton backend: its devices, its configs, and the program for each kind of primitive."""

import functools
from collections.abc import Iterator

import torch

from ...core.call import Call
from ...core.config import Config
from ...core.environment import interpreting
from ...core.errors import BackendError
from ...kernels.numerics import INTERPRETED
from ..interface import Device, Problem, unknown
from . import interpreter
from .candidates import candidates
from .heuristics.choice import heuristic
from .pick import PICK_CONFIG, PickProgram
from .program import TritonProgram
from .vectors import is_ordered

_UNTUNABLE = ("pick", "formula")


class TritonBackend:
    name = "triton"

    def device(self, call: Call) -> Device:
        if interpreting() != INTERPRETED.value:
            raise BackendError(
                "TRITON_INTERPRET changed after Triton was imported; set it before, and leave it"
            )
        return interpreter.DEVICE if INTERPRETED else _cuda_device(call.x.device)

    def heuristic(self, problem: Problem) -> Config:
        if problem.call.primitive.family in _UNTUNABLE:
            return PICK_CONFIG
        if problem.call.primitive.family == "topk":
            from .topk import topk_config

            return topk_config(problem)
        if is_ordered(problem.call):
            from .heuristics.ordered import ordered_config  # which imports the softmax kernels

            return ordered_config(problem)
        config = heuristic(problem)
        return interpreter.coarsened(problem, config) if problem.device == interpreter.DEVICE else config

    def candidates(self, problem: Problem) -> Iterator[Config]:
        if problem.call.primitive.family in _UNTUNABLE:
            return iter([PICK_CONFIG])
        if problem.call.primitive.family == "topk":
            from .topk import topk_candidates

            return topk_candidates(problem)
        return candidates(problem, self.heuristic(problem), self.prepare)

    def prepare(self, problem: Problem, config: Config) -> TritonProgram:
        """Each is imported on first use, since Triton reads the source of every function as it is defined."""
        match problem.call.primitive.kernel_kind:
            case "reduce" | "stats":
                from .reduce import ReduceProgram

                return ReduceProgram(problem, config)
            case "softmax" | "log_softmax":
                from .rowwise.programs import SoftmaxProgram

                return SoftmaxProgram(problem, config)
            case "softmax_backward" | "log_softmax_backward":
                from .rowwise.programs import SoftmaxBackwardProgram

                return SoftmaxBackwardProgram(problem, config)
            case "token_gradient":
                from .rowwise.token_gradient import TokenGradientProgram

                return TokenGradientProgram(problem, config)
            case "logits_backward":
                from .pointwise import LogitsBackwardProgram

                return LogitsBackwardProgram(problem, config)
            case "affine":
                from .pointwise import AffineProgram

                return AffineProgram(problem, config)
            case "formula":
                from .formula import FormulaProgram

                return FormulaProgram(problem, config)
            case "fused":
                from .fused import FusedProgram

                return FusedProgram(problem, config)
            case "topk":
                from .topk import TopKProgram

                return TopKProgram(problem, config)
            case "pick":
                return PickProgram(problem, config)
        raise unknown("the Triton backend", problem.call.primitive.kernel_kind)


@functools.cache
def _cuda_device(name: str) -> Device:
    if torch.version.hip:
        raise BackendError(
            "the Triton backend supports NVIDIA GPUs, and this is ROCm; set FERRUM_BACKEND=cpu"
        )
    gpu = torch.cuda.get_device_properties(name)
    return Device(gpu.name, gpu.multi_processor_count, 10 * gpu.major + gpu.minor)


TRITON = TritonBackend()

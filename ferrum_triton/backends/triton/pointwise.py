"""Launches of the pointwise kernel, which the gradients with no fold run on."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from ...core.config import Config
from ...kernels.logits_backward import Affine, LogitsGradient, Tokens, point_op
from ...kernels.pointwise import pointwise
from ...kernels.tiles import Operand, Strides
from ..interface import Problem
from .arguments import laid_out, logits, operand
from .launch import triton_dtype
from .program import TritonProgram
from .tiling import ALL_REGISTERS, fit


class PointwiseProgram(TritonProgram, ABC):
    """Every tile has a program of its own, so a config's `variant` and `split` mean nothing here."""

    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, replace(config, variant="split")))
        call, tiling = self.call, self.tiling
        op = point_op(call.primitive.finish, triton_dtype(call.accumulator))
        out = Operand(self.results[0], *tiling.layout("out", None))
        arguments = self.inputs(), out, tiling.shape, tiling.steps
        self.add_launch(
            pointwise, arguments, (op, tiling.tile), tiling.tiles * tiling.steps, registers=ALL_REGISTERS
        )

    @abstractmethod
    def inputs(self) -> tuple[Any, ...]: ...

    def operands(self, *names: str) -> list[Any]:
        return [operand(self.tiling, name) for name in names]


class AffineProgram(PointwiseProgram):
    def inputs(self) -> Affine:
        return Affine(*self.operands("x", "mask", "weight", "centre", "offset"))


class LogitsBackwardProgram(PointwiseProgram):
    def inputs(self) -> LogitsGradient:
        per_slice = self.operands("top", "log_sum", "weight", "log_weight", "offset")
        return LogitsGradient(logits(self.tiling), self._tokens(), *per_slice)

    def _tokens(self) -> Any:
        call, plan, tokens = self.call, self.plan, self.call.arrays.get("tokens")
        if tokens is None or not (count := tokens.shape[-1]):
            return ()

        def first_of_each_slice(name: str) -> Any:
            strides = Strides(tuple(dim.stride(name) for dim in plan.outer), plan.inner.stride(name), ())
            return laid_out(call, name, (strides, ()))

        several = (count,) if count > 1 else ()
        return Tokens(
            first_of_each_slice("tokens"),
            first_of_each_slice("token_weights"),
            plan.reduced_count,
            tokens.strides[-1] if several else 0,
            several,
        )

"""Launches of the pointwise kernel, which the gradients with no fold run on."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import torch

from ...call import Operands
from ...config import Config
from ...kernels.logits_backward import Affine, LogitsGradient, Tokens, point_op
from ...kernels.pointwise import pointwise
from ...kernels.tiles import Operand, Strides
from .. import Problem
from .arguments import LogitsSlots, Slot, slot
from .launch import address, pointer_type, triton_dtype
from .program import TritonProgram
from .tiling import fit


class PointwiseProgram(TritonProgram):
    """Every tile has a program of its own, so a config's `variant` and `split` mean nothing here."""

    def __init__(self, problem: Problem, config: Config, per_slice: tuple[str, ...]) -> None:
        super().__init__(fit(problem, replace(config, variant="split")))
        self._out, self._steps = self.tiling.layout("out", None), self.tiling.steps
        self._per_slice = {
            name: slot(self.tiling, "slice", getattr(self.call.extras, name)) for name in per_slice
        }

    def add_pointwise(self, inputs: tuple[Any, ...]) -> None:
        call, tiling = self.call, self.tiling
        op = point_op(call.op.finish, triton_dtype(call.accumulator))
        example = self._arguments(inputs, pointer_type(call.result_dtype))
        self.add_launch(pointwise, example, (op, tiling.tile), tiling.tiles * tiling.steps, roomy=True)

    def per_slice_examples(self) -> list[Any]:
        return [place.example for place in self._per_slice.values()]

    def per_slice(self, operands: Operands) -> list[Any]:
        return [place(getattr(operands.extras, name)) for name, place in self._per_slice.items()]

    def _arguments(self, inputs: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
        return inputs, Operand(out, *self._out), self.tiling.shape, self._steps

    @abstractmethod
    def inputs(self, operands: Operands) -> tuple[Any, ...]: ...

    def run(self, operands: Operands, device: int, stream: int) -> torch.Tensor:
        result = self.new_result()
        self.launches[0](device, stream, self._arguments(self.inputs(operands), address(result)))
        return result


class AffineProgram(PointwiseProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(problem, config, ("weight", "centre", "offset"))
        self._x = slot(self.tiling, "x", self.call.x)
        self.add_pointwise(Affine(self._x.example, *self.per_slice_examples()))

    def inputs(self, operands: Operands) -> Affine:
        return Affine(self._x(operands.x), *self.per_slice(operands))


class LogitsBackwardProgram(PointwiseProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(problem, config, ("top", "log_sum", "weight", "log_weight", "offset"))
        plan, extras = self.plan, self.call.extras
        self._logits = LogitsSlots(self.tiling)
        chosen: Any = ()
        if extras.tokens is not None and (count := extras.tokens.shape[-1]):
            strides = Strides(tuple(dim.tokens for dim in plan.outer), plan.inner.tokens, ())
            dense = Strides(tuple(dim.slice * count for dim in plan.outer), plan.inner.slice * count, ())
            self._tokens, self._weights = (
                Slot(extras.tokens, (strides, ())),
                Slot(extras.token_weights, (dense, ())),
            )
            several = (count,) if count > 1 else ()
            self._numbers = plan.reduced_count, extras.tokens.strides[-1] if several else 0, several
            chosen = Tokens(self._tokens.example, self._weights.example, *self._numbers)
        self._has_tokens = bool(chosen)
        self.add_pointwise(LogitsGradient(self._logits.example, chosen, *self.per_slice_examples()))

    def inputs(self, operands: Operands) -> LogitsGradient:
        logits, extras = self._logits(operands.x, operands), operands.extras
        chosen: Any = ()
        if self._has_tokens:
            chosen = Tokens(self._tokens(extras.tokens), self._weights(extras.token_weights), *self._numbers)
        return LogitsGradient(logits, chosen, *self.per_slice(operands))

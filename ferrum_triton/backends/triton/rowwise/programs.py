"""The programs of softmax and its gradient, in any variant."""

from abc import ABC, abstractmethod
from typing import Any

from ....core.config import Config
from ....core.dtypes import FLOAT32
from ....core.errors import ConfigError
from ....kernels import rowwise
from ....kernels.packed import rowwise_packed
from ....kernels.row_op import RowOp, Visit
from ....kernels.softmax import Logits, softmax_op
from ....kernels.softmax_backward import SoftmaxGradient, softmax_backward_op
from ....kernels.tiles import Operand
from ...interface import Problem
from ..arguments import logits, operand
from ..launch import triton_dtype
from ..program import TritonProgram
from ..tiling import Tiling
from ..widening import fit_as_read
from .relay import add_relay
from .resident import add_resident
from .split import add_split


class RowwiseProgram(TritonProgram, ABC):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit_as_read(problem, config))
        op, tiling = self.row_op(), self.tiling
        if config.variant in ("cluster", "relay") and self.call.accumulator is not FLOAT32:
            raise ConfigError(
                f"variant {config.variant!r} packs a state into 64 bits, so it takes no float64; use 'split'"
            )
        if tiling.packing:
            self.add_launch(rowwise_packed, (self._visit(tiling),), (op, tiling.packing), tiling.tiles)
        elif config.variant == "stream":
            tiling.check_steps(config)
            self.add_launch(rowwise.rowwise_stream, (self._visit(tiling),), (op, tiling.tile), tiling.tiles)
        elif config.variant == "split":
            add_split(self, self._visit, op, config, problem)
        elif config.variant == "relay":
            add_relay(self, self._visit, op, config)
        else:
            add_resident(self, self._visit, op, config)

    @abstractmethod
    def row_op(self) -> RowOp: ...

    @abstractmethod
    def inputs(self, tiling: Tiling) -> tuple[Any, ...]: ...

    def _visit(self, tiling: Tiling) -> Visit:
        out = Operand(self.results[0], *tiling.layout("out", self.call.arrays.get("out")))
        return Visit(
            self.inputs(tiling), out if tiling.anchor == "out" else operand(tiling, "x"), tiling.shape
        )


class SoftmaxProgram(RowwiseProgram):
    def row_op(self) -> RowOp:
        return softmax_op(self.call.primitive.finish, triton_dtype(self.call.accumulator))

    def inputs(self, tiling: Tiling) -> Logits:
        return logits(tiling)


class SoftmaxBackwardProgram(RowwiseProgram):
    def row_op(self) -> RowOp:
        return softmax_backward_op(self.call.primitive.finish, triton_dtype(self.call.accumulator))

    def inputs(self, tiling: Tiling) -> SoftmaxGradient:
        forward = logits(tiling, operand(tiling, "logits"))
        return SoftmaxGradient(operand(tiling, "x"), operand(tiling, "grad"), forward)

"""Launches of the row-wise kernels, which softmax runs on."""

from abc import abstractmethod
from typing import Any

import torch

from ...call import Operands
from ...config import Config
from ...dtypes import FLOAT32, INT64
from ...errors import ConfigError
from ...frameworks.torch_tensors import torch_dtype
from ...kernels import rowwise
from ...kernels.softmax import Logits, softmax_op
from ...kernels.softmax_backward import SoftmaxGradient, softmax_backward_op
from ...kernels.tiles import Operand
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem
from .arguments import LogitsSlots, slot
from .launch import address, pointer_type, triton_dtype
from .program import TritonProgram
from .tiling import fit

# Polls before a program stops waiting and computes a peer's state. Each takes about half a microsecond.
RELAY_PATIENCE = 200

# Programs per multiprocessor between reading a piece and writing it, beyond the slice's own.
RELAY_SLACK = 2

MAX_POLLS = 8  # words that one lane watches


class RowwiseProgram(TritonProgram):
    """Subclasses supply the op and its inputs."""

    def add_launches(self, config: Config, op: rowwise.RowOp, inputs: tuple[Any, ...]) -> None:
        call, tiling, tile = self.call, self.tiling, self.tiling.tile
        self._out = tiling.layout("out", call.out)
        self._variant = config.variant
        self._workspace: tuple[int, torch.dtype] | None = None
        out = pointer_type(call.result_dtype)

        if config.variant == "resident":
            (example,) = self._arguments(inputs, out, None)
            self.add_launch(rowwise.rowwise_resident, example, (op, tile, tiling.steps), tiling.tiles)
        elif config.variant == "stream":
            tiling.check_steps(config)
            (example,) = self._arguments(inputs, out, None)
            self.add_launch(rowwise.rowwise_stream, example, (op, tile), tiling.tiles)
        elif config.variant == "split":
            self._numbers: tuple[int, ...] = tiling.cut(config.split)
            pieces = tiling.tiles * self._numbers[0]
            self._workspace = 2 * pieces * tile.slices, torch_dtype(call.accumulator)
            first, second = self._arguments(inputs, out, pointer_type(call.accumulator))
            constants = op, tile, self.overlap
            self.add_launch(rowwise.rowwise_fold_parts, first, constants, pieces)
            self.add_launch(rowwise.rowwise_write_parts, second, constants, pieces, overlaps=self.overlap)
        else:
            self._check_relay(config)
            parts, pieces = tiling.steps, tiling.tiles * tiling.steps
            lag = min(parts + RELAY_SLACK * tiling.problem.device.cores, pieces)
            self._numbers = parts, lag, RELAY_PATIENCE
            self._workspace = pieces * tile.slices, torch.int64
            (example,) = self._arguments(inputs, out, pointer_type(INT64))
            self.add_launch(rowwise.rowwise_relay, example, (op, tile, next_power_of_2(cdiv(parts, tile.reduced)), call.in_place), pieces + lag)

    def _check_relay(self, config: Config) -> None:
        if self.call.accumulator is not FLOAT32:
            raise ConfigError("variant 'relay' packs a state into 64 bits, so it takes no float64; use 'split'")
        if self.tiling.steps > MAX_POLLS * self.tiling.tile.reduced:
            raise ConfigError(
                f"variant 'relay' polls up to {MAX_POLLS} parts per lane, and {config} cuts this slice into "
                f"{self.tiling.steps}; use larger blocks or variant 'split'"
            )

    def _arguments(self, inputs: tuple[Any, ...], pointer: Any, workspace: Any) -> list[tuple[Any, ...]]:
        """The arguments of each launch."""
        out, shape = Operand(pointer, *self._out), self.tiling.shape
        if workspace is None:
            return [(inputs, out, shape)]
        shared = workspace, shape, *self._numbers
        return [(inputs, out, *shared)] if self._variant == "relay" else [(inputs, *shared), (inputs, out, *shared)]

    @abstractmethod
    def inputs(self, operands: Operands) -> tuple[Any, ...]: ...

    def run(self, operands: Operands, device: int, stream: int) -> torch.Tensor:
        result = operands.out
        if result is None:
            result = self.new_result()
        else:
            torch.autograd.graph.increment_version(result)
        workspace = None
        if self._workspace:
            allocate = torch.zeros if self._variant == "relay" else torch.empty
            workspace = allocate(self._workspace[0], dtype=self._workspace[1], device=self.device)
        pointer = None if workspace is None else address(workspace)
        all_arguments = self._arguments(self.inputs(operands), address(result), pointer)
        for kernel, arguments in zip(self.launches, all_arguments, strict=True):
            kernel(device, stream, arguments)
        return result


class SoftmaxProgram(RowwiseProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, config))
        self._logits = LogitsSlots(self.tiling)
        op = softmax_op(self.call.op.finish, triton_dtype(self.call.accumulator))
        self.add_launches(config, op, self._logits.example)

    def inputs(self, operands: Operands) -> Logits:
        return self._logits(operands.x, operands)


class SoftmaxBackwardProgram(RowwiseProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, config))
        call, tiling = self.call, self.tiling
        self._result_slot, self._grad = slot(tiling, "x", call.x), slot(tiling, "grad", call.extras.grad)
        self._logits = LogitsSlots(tiling, slot(tiling, "logits", call.extras.logits))
        example = SoftmaxGradient(self._result_slot.example, self._grad.example, self._logits.example)
        self.add_launches(config, softmax_backward_op(call.op.finish, triton_dtype(call.accumulator)), example)

    def inputs(self, operands: Operands) -> SoftmaxGradient:
        extras = operands.extras
        logits = self._logits(extras.logits, operands)
        return SoftmaxGradient(self._result_slot(operands.x), self._grad(extras.grad), logits)

"""Launches of the row-wise kernels, which softmax runs on."""

from abc import abstractmethod
from typing import Any

import torch

from ...call import Operands
from ...config import Config
from ...dtypes import FLOAT32, INT64, DType
from ...errors import ConfigError
from ...frameworks.torch_tensors import torch_dtype
from ...kernels import rowwise
from ...kernels.relay import rowwise_relay
from ...kernels.softmax import Logits, softmax_op
from ...kernels.softmax_backward import SoftmaxGradient, softmax_backward_op
from ...kernels.tiles import Operand
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem
from .arguments import LogitsSlots, slot
from .launch import address, pointer_type, triton_dtype
from .program import TritonProgram
from .tiling import fit

# Polls before a program stops waiting and computes a peer's state.
RELAY_PATIENCE = 200

# Per multiprocessor, the bytes read between the two visits to a piece. With half as much, writers wait for
# their peers; with twice as much, the piece has left L2.
RELAY_LAG_BYTES = 64 * 1024

MAX_POLLS = 8  # words that one lane watches


def relay_timing(parts: int, pieces: int, piece_bytes: int, cores: int) -> tuple[int, int]:
    """The lag and the patience. They decide speed alone: any values give the same bits."""
    window = RELAY_LAG_BYTES * cores // piece_bytes
    return min(max(window, parts + window * 2 // 3), pieces), RELAY_PATIENCE


class RowwiseProgram(TritonProgram):
    """Subclasses supply the op and its inputs."""

    def add_launches(self, config: Config, op: rowwise.RowOp, inputs: tuple[Any, ...]) -> None:
        call, tiling, tile = self.call, self.tiling, self.tiling.tile
        self._out = tiling.layout("out", call.out)
        self._variant = config.variant
        out = pointer_type(call.result_dtype)

        if config.variant == "resident":
            example = self._arguments(inputs, out, None)
            self.add_launch(rowwise.rowwise_resident, example, (op, tile, tiling.steps), tiling.tiles)
        elif config.variant == "stream":
            tiling.check_steps(config)
            example = self._arguments(inputs, out, None)
            self.add_launch(rowwise.rowwise_stream, example, (op, tile), tiling.tiles)
        elif config.variant == "split":
            self._numbers: tuple[int, ...] = tiling.cut(config.split)
            pieces = tiling.tiles * self._numbers[0]
            self._reserve(2 * pieces * tile.slices, call.accumulator)
            example = self._arguments(inputs, out, pointer_type(call.accumulator))
            for kernel in (rowwise.rowwise_fold_parts, rowwise.rowwise_write_parts):
                self.add_launch(kernel, example, (op, tile), pieces)
        else:
            self._add_relay(config, op, inputs, out)

    def _reserve(self, count: int, dtype: DType) -> None:
        self._workspace = count, torch_dtype(dtype)
        self.workspace_bytes = count * dtype.size

    def _add_relay(self, config: Config, op: rowwise.RowOp, inputs: tuple[Any, ...], out: str) -> None:
        if self.call.accumulator is not FLOAT32:
            raise ConfigError(
                "variant 'relay' packs a state into 64 bits, so it takes no float64; use 'split'"
            )
        if self.tiling.steps > MAX_POLLS * self.tiling.tile.reduced:
            raise ConfigError(
                f"variant 'relay' polls up to {MAX_POLLS} parts per lane, and {config} cuts this slice into "
                f"{self.tiling.steps}; use larger blocks or variant 'split'"
            )
        call, tiling, tile = self.call, self.tiling, self.tiling.tile
        parts, pieces = tiling.steps, tiling.tiles * tiling.steps
        piece_bytes = tile.outer * tile.inner * tile.step * tile.vector * call.x.dtype.size
        if call.extras.grad is not None:  # three arrays move rather than two, so pieces pass more slowly
            piece_bytes = piece_bytes * 3 // 2
        lag, patience = relay_timing(parts, pieces, piece_bytes, tiling.problem.device.cores)
        self._numbers = parts, lag, patience
        self._reserve(pieces * tile.slices, INT64)
        # Holding two tiles pays only where there is little arithmetic per byte.
        paired = call.x.dtype.size == 4 and not tile.ragged and bool(tiling.layout("x", call.x)[1])
        constants = op, tile, next_power_of_2(cdiv(parts, tile.reduced)), paired, call.in_place
        example = self._arguments(inputs, out, pointer_type(INT64))
        self.add_launch(rowwise_relay, example, constants, (pieces + lag) * (1 if paired else 2))

    def _arguments(self, inputs: tuple[Any, ...], pointer: Any, workspace: Any) -> tuple[Any, ...]:
        """Both launches of a split take the same."""
        out, shape = Operand(pointer, *self._out), self.tiling.shape
        return (inputs, out, shape) if workspace is None else (inputs, out, workspace, shape, *self._numbers)

    @abstractmethod
    def inputs(self, operands: Operands) -> tuple[Any, ...]: ...

    def run(self, operands: Operands, device: int, stream: int) -> torch.Tensor:
        result = operands.out
        if result is None:
            result = self.new_result()
        else:
            torch.autograd.graph.increment_version(result)
        workspace = None
        if self.workspace_bytes:
            allocate = torch.zeros if self._variant == "relay" else torch.empty
            workspace = allocate(self._workspace[0], dtype=self._workspace[1], device=self.device)
        pointer = None if workspace is None else address(workspace)
        arguments = self._arguments(self.inputs(operands), address(result), pointer)
        for kernel in self.launches:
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
        self.add_launches(
            config, softmax_backward_op(call.op.finish, triton_dtype(call.accumulator)), example
        )

    def inputs(self, operands: Operands) -> SoftmaxGradient:
        extras = operands.extras
        logits = self._logits(extras.logits, operands)
        return SoftmaxGradient(self._result_slot(operands.x), self._grad(extras.grad), logits)

"""Launches of the row-wise kernels, which softmax runs on."""

from typing import Any

from ...config import Config
from ...dtypes import FLOAT32, INT64
from ...errors import ConfigError
from ...kernels import rowwise
from ...kernels.packed import rowwise_packed
from ...kernels.relay import rowwise_relay
from ...kernels.softmax import softmax_op
from ...kernels.softmax_backward import SoftmaxGradient, softmax_backward_op
from ...kernels.tiles import Operand
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem
from .arguments import logits, operand
from .launch import triton_dtype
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
        out = Operand(self.results[0], *tiling.layout("out", call.out))
        whole = inputs, out, tiling.shape
        if tiling.packing:
            arguments = inputs, out, self.plan.outer_count
            self.add_launch(rowwise_packed, arguments, (op, tiling.packing), tiling.tiles)
        elif config.variant == "resident":
            self.add_launch(rowwise.rowwise_resident, whole, (op, tile, tiling.steps), tiling.tiles)
        elif config.variant == "stream":
            tiling.check_steps(config)
            self.add_launch(rowwise.rowwise_stream, whole, (op, tile), tiling.tiles)
        elif config.variant == "split":
            parts, steps = tiling.cut(config.split)
            pieces = tiling.tiles * parts
            states = self.workspace(2 * pieces * tile.slices, call.accumulator)
            for kernel in (rowwise.rowwise_fold_parts, rowwise.rowwise_write_parts):
                self.add_launch(kernel, (inputs, out, states, tiling.shape, parts, steps), (op, tile), pieces)
        else:
            self._add_relay(config, op, inputs, out)

    def _add_relay(self, config: Config, op: rowwise.RowOp, inputs: tuple[Any, ...], out: Operand) -> None:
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
        words = self.workspace(pieces * tile.slices, INT64, zeroed=True)
        # Holding two tiles pays only where there is little arithmetic per byte.
        paired = call.x.dtype.size == 4 and not tile.ragged and bool(tiling.layout("x", call.x)[1])
        constants = op, tile, next_power_of_2(cdiv(parts, tile.reduced)), paired, call.in_place
        arguments = inputs, out, words, tiling.shape, parts, lag, patience
        self.add_launch(rowwise_relay, arguments, constants, (pieces + lag) * (1 if paired else 2))


class SoftmaxProgram(RowwiseProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, config))
        op = softmax_op(self.call.op.finish, triton_dtype(self.call.accumulator))
        self.add_launches(config, op, logits(self.tiling))


class SoftmaxBackwardProgram(RowwiseProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, config))
        call, tiling = self.call, self.tiling
        op = softmax_backward_op(call.op.finish, triton_dtype(call.accumulator))
        forward = logits(tiling, operand(tiling, "extras.logits"))
        inputs = SoftmaxGradient(operand(tiling, "x"), operand(tiling, "extras.grad"), forward)
        self.add_launches(config, op, inputs)

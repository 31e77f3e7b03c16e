"""Launches of the row-wise kernels, which softmax runs on."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from ...config import Config
from ...dtypes import FLOAT32, INT64
from ...errors import ConfigError
from ...kernels import rowwise
from ...kernels.packed import rowwise_packed
from ...kernels.relay import rowwise_relay
from ...kernels.row_op import RowOp, Visit
from ...kernels.softmax import Logits, softmax_op
from ...kernels.softmax_backward import SoftmaxGradient, softmax_backward_op
from ...kernels.tiles import Operand
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem
from .arguments import logits, operand
from .launch import triton_dtype
from .program import TritonProgram
from .tiling import WARP, Tiling, fit
from .vectors import Pass

# Polls before a program stops waiting and computes a peer's state.
RELAY_PATIENCE = 200

# Per multiprocessor, the bytes read between the two visits to a piece. With half as much, writers wait for
# their peers; with twice as much, the piece has left L2.
RELAY_LAG_BYTES = 64 * 1024

MAX_POLLS = 8  # words that one lane watches

_MERGE_LANES = 512
_LONG_PART = 16  # steps

# Per multiprocessor. From three times as far ahead, L2 drops lines before their use.
_PREFETCH_BYTES = 32 * 1024


def relay_timing(parts: int, pieces: int, piece_bytes: int, cores: int) -> tuple[int, int]:
    """The lag and the patience. They decide speed alone: any values give the same bits."""
    window = RELAY_LAG_BYTES * cores // piece_bytes
    return min(max(window, parts + window * 2 // 3), pieces), RELAY_PATIENCE


def _prefetch_distance(tiling: Tiling) -> tuple[int, ...]:
    """In tiles, or `()`. A program that fills a multiprocessor leaves memory idle while it computes."""
    problem = tiling.problem
    if not tiling.tile.columns or tiling.warps < 16 or tiling.tiles <= problem.device.cores:
        return ()
    tile_bytes = tiling.tile.slices * problem.plan.reduced_count * problem.call.x.dtype.size
    return (cdiv(_PREFETCH_BYTES * problem.device.cores, tile_bytes),)


class RowwiseProgram(TritonProgram, ABC):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, config))
        op, tiling, tile = self.row_op(), self.tiling, self.tiling.tile
        whole = self._visit(tiling)
        if tiling.packing:
            self.add_launch(rowwise_packed, (whole,), (op, tiling.packing), tiling.tiles)
        elif config.variant == "resident":
            arguments = whole, _prefetch_distance(tiling)
            self.add_launch(rowwise.rowwise_resident, arguments, (op, tile, tiling.steps), tiling.tiles)
        elif config.variant == "stream":
            tiling.check_steps(config)
            self.add_launch(rowwise.rowwise_stream, (whole,), (op, tile), tiling.tiles)
        elif config.variant == "split":
            self._add_split(config, op, whole)
        else:
            self._add_relay(config, op)

    @abstractmethod
    def row_op(self) -> RowOp: ...

    @abstractmethod
    def inputs(self, tiling: Tiling) -> tuple[Any, ...]: ...

    def _visit(self, tiling: Tiling) -> Visit:
        out = Operand(self.results[0], *tiling.layout("out", self.call.out))
        return Visit(
            self.inputs(tiling), out if tiling.anchor == "out" else operand(tiling, "x"), tiling.shape
        )

    def _add_split(self, config: Config, op: RowOp, visit: Visit) -> None:
        tiling, tile = self.tiling, self.tiling.tile
        parts, steps = tiling.cut(config.split)
        states = self.workspace(2 * tiling.tiles * parts * tile.slices, self.call.accumulator)
        shared = visit, states, parts
        self.add_launch(rowwise.rowwise_fold_parts, shared, (op, tile), tiling.tiles * parts)
        if parts <= tile.reduced and steps < _LONG_PART:  # a third launch would cost more than it saves
            self.add_launch(rowwise.rowwise_write_parts, (*shared, ()), (op, tile), tiling.tiles * parts)
            return
        lanes = _MERGE_LANES if tile.ordered else min(_MERGE_LANES, cdiv(16 * _MERGE_LANES, tile.slices))
        warps = cdiv(min(lanes * tile.outer * tile.inner, _MERGE_LANES), WARP)
        merging = op, replace(tile, reduced=lanes)
        self.add_launch(rowwise.rowwise_merge_parts, shared, merging, tiling.tiles, warps)
        self.add_launch(
            rowwise.rowwise_write_parts, (*shared, (tiling.steps,)), (op, tile), tiling.tiles * tiling.steps
        )

    def _relay_tilings(self, config: Config) -> tuple[Tiling, Tiling]:
        """To read and to write. They may differ where they cut the slices into pieces of one size."""
        tiling = self.tiling
        if tiling.tile.columns:
            return tiling, tiling
        reading = fit(tiling.problem, config, Pass("x", tiling.tile.ordered))
        writing = fit(tiling.problem, config, Pass("out", ordered=False))
        blocks = {(t.tile.unroll, t.tile.reduced, t.tile.vector, t.warps) for t in (tiling, reading, writing)}
        return (reading, writing) if len(blocks) == 1 else (tiling, tiling)

    def _add_relay(self, config: Config, op: RowOp) -> None:
        call, tiling, tile = self.call, self.tiling, self.tiling.tile
        if call.accumulator is not FLOAT32:
            raise ConfigError(
                "variant 'relay' packs a state into 64 bits, so it takes no float64; use 'split'"
            )
        reading, writing = self._relay_tilings(config)
        parts = max(reading.steps, writing.steps)
        if tiling.steps > MAX_POLLS * tile.reduced:
            raise ConfigError(
                f"variant 'relay' polls up to {MAX_POLLS} parts per lane, and {config} cuts this slice into "
                f"{tiling.steps}; use larger blocks or variant 'split'"
            )
        pieces = tiling.tiles * parts
        piece_bytes = tile.outer * tile.inner * tile.step * tile.vector * call.x.dtype.size
        if call.extras.grad is not None:  # three arrays move rather than two, so pieces pass more slowly
            piece_bytes = piece_bytes * 3 // 2
        lag, patience = relay_timing(parts, pieces, piece_bytes, tiling.problem.device.cores)
        words = self.workspace(pieces * tile.slices, INT64, zeroed=True)
        # Holding two tiles pays only where there is little arithmetic per byte.
        paired = call.x.dtype.size == 4 and not writing.tile.ragged and writing.x_lines_up
        polls = next_power_of_2(cdiv(parts, tile.reduced))
        constants = op, reading.tile, writing.tile, polls, paired, call.in_place
        arguments = self._visit(reading), self._visit(writing), words, parts, lag, patience
        self.add_launch(rowwise_relay, arguments, constants, (pieces + lag) * (1 if paired else 2))


class SoftmaxProgram(RowwiseProgram):
    def row_op(self) -> RowOp:
        return softmax_op(self.call.op.finish, triton_dtype(self.call.accumulator))

    def inputs(self, tiling: Tiling) -> Logits:
        return logits(tiling)


class SoftmaxBackwardProgram(RowwiseProgram):
    def row_op(self) -> RowOp:
        return softmax_backward_op(self.call.op.finish, triton_dtype(self.call.accumulator))

    def inputs(self, tiling: Tiling) -> SoftmaxGradient:
        forward = logits(tiling, operand(tiling, "extras.logits"))
        return SoftmaxGradient(operand(tiling, "x"), operand(tiling, "extras.grad"), forward)

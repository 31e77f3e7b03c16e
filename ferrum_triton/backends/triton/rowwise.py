"""Launches of the row-wise kernels, which softmax runs on."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

from ...config import Config
from ...dtypes import FLOAT32, INT64
from ...errors import ConfigError
from ...kernels import rowwise
from ...kernels.cluster import mailbox_bytes
from ...kernels.packed import rowwise_packed
from ...kernels.relay import rowwise_relay
from ...kernels.resident import rowwise_resident
from ...kernels.row_op import RowOp, Visit
from ...kernels.rowwise import STATE_GRAIN, States
from ...kernels.softmax import Logits, softmax_op
from ...kernels.softmax_backward import SoftmaxGradient, softmax_backward_op
from ...kernels.tiles import Operand, Strides
from ...layout.strides import cdiv, dense_strides, next_power_of_2
from .. import Problem
from .arguments import logits, operand
from .launch import triton_dtype
from .program import TritonProgram
from .tiling import FIRST_WITH_CLUSTERS, MAX_PEERS, WARP, Tiling, fit
from .vectors import Pass, is_ordered
from .widening import widened

# Polls before a program stops waiting and computes a peer's state.
RELAY_PATIENCE = 200

# Per multiprocessor, the bytes read between the two visits to a piece. With half as much, writers wait for
# their peers; with twice as much, the piece has left L2.
RELAY_LAG_BYTES = 64 * 1024

MAX_POLLS = 8  # words that one lane watches

_MAILBOX_BYTES = 40 * 1024  # static shared memory has 48 KiB

_MERGE_LANES = 512
_LONG_PART = 16  # steps

# Per multiprocessor. From three times as far ahead, L2 drops lines before their use.
_PREFETCH_BYTES = 32 * 1024


def relay_timing(parts: int, pieces: int, piece_bytes: int, cores: int) -> tuple[int, int]:
    """The lag and the patience. They decide speed alone: any values give the same bits."""
    window = RELAY_LAG_BYTES * cores // piece_bytes
    return min(max(window, parts + window * 2 // 3), pieces), RELAY_PATIENCE


def _prefetch_distance(tiling: Tiling) -> tuple[int, ...]:
    """In tiles, or `()`. Memory would idle while a cluster, or a program as large as one, computes."""
    problem, tile, call = tiling.problem, tiling.tile, tiling.problem.call
    tile_bytes = tile.slices * problem.plan.reduced_count * call.x.dtype.size * (1 + bool(call.extras.grad))
    ahead = cdiv(_PREFETCH_BYTES * problem.device.cores, tile_bytes)
    stalls = tile.peers > 1 or (tile.columns and tiling.warps >= 16)
    if call.extras.grad and not tile.columns:  # with two arrays, enough is in flight
        return ()
    return (ahead,) if stalls and tiling.tiles > 2 * ahead else ()


def _resident_registers(tiling: Tiling) -> int | None:
    """The longest columns of halves take up to 200 unasked. With 168, three programs fit."""
    tile, call = tiling.tile, tiling.problem.call
    plain = call.x.dtype.size == 2 and tiling.x_lines_up and not (call.mask or call.extras.grad)
    held = tile.slices * tile.unroll * tiling.steps * tile.reduced // (WARP * tiling.warps)
    return 168 if tile.columns and tile.peers > 1 and plain and 96 < held <= 128 else None


def _check_cluster(tiling: Tiling, config: Config) -> None:
    device, tile = tiling.problem.device, tiling.tile
    if 0 < device.capability < FIRST_WITH_CLUSTERS:
        raise ConfigError(
            f"variant 'cluster' needs compute capability 9.0, which {device.name} lacks; use 'relay'"
        )
    if config.split > MAX_PEERS:
        raise ConfigError(f"a cluster has at most {MAX_PEERS} programs; got split={config.split}")
    if mailbox_bytes(tile.slices, tile.peers) > _MAILBOX_BYTES:
        raise ConfigError(
            f"a cluster would share {tile.slices} x {tile.peers} states with {config}, which is more than "
            f"{_MAILBOX_BYTES} bytes; use a smaller block_kept or split"
        )


def _merging(problem: Problem, parts: int) -> Tiling:
    """A merge is all latency, so it has lanes for all the parts if it can."""
    columns, ordered = problem.plan.fast_axis == "kept", is_ordered(problem.call)
    lanes = next((size for size in (8, 32, 128) if size >= parts and not ordered), _MERGE_LANES)
    kept = 4 * _MERGE_LANES // max(lanes, 16) if columns else 1
    tiling = fit(problem, Config(variant="split", block_kept=kept, block_reduced=1, unroll=1, vector=1))
    warps = cdiv(min(lanes * kept, 256 if columns else _MERGE_LANES), WARP)
    return replace(tiling, tile=replace(tiling.tile, reduced=lanes), warps=warps)


class RowwiseProgram(TritonProgram, ABC):
    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(widened(problem) if config.variant == "split" else problem, config))
        op, tiling, tile = self.row_op(), self.tiling, self.tiling.tile
        whole = self._visit(tiling)
        if config.variant in ("cluster", "relay") and self.call.accumulator is not FLOAT32:
            raise ConfigError(
                f"variant {config.variant!r} packs a state into 64 bits, so it takes no float64; use 'split'"
            )
        if config.variant == "cluster":
            _check_cluster(tiling, config)
        if tiling.packing:
            self.add_launch(rowwise_packed, (whole,), (op, tiling.packing), tiling.tiles)
        elif config.variant in ("resident", "cluster"):
            arguments = whole, _prefetch_distance(tiling)
            self.add_launch(
                rowwise_resident,
                arguments,
                (op, tile, tiling.steps),
                tiling.tiles * tile.peers,
                registers=_resident_registers(tiling),
            )
        elif config.variant == "stream":
            tiling.check_steps(config)
            self.add_launch(rowwise.rowwise_stream, (whole,), (op, tile), tiling.tiles)
        elif config.variant == "split":
            self._add_split(problem, config, op)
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

    def _add_split(self, problem: Problem, config: Config, op: RowOp) -> None:
        """`problem` is as it came, where ours may be widened."""
        tiling, tile, plan = self.tiling, self.tiling.tile, self.plan
        parts, steps = tiling.cut(config.split)
        grains, copies = cdiv(plan.kept_count, STATE_GRAIN.value), plan.kept_count // problem.plan.kept_count
        workspace = self.workspace(2 * parts * grains * STATE_GRAIN.value, self.call.accumulator)
        strides = Strides(dense_strides([dim.size for dim in (*plan.outer, plan.inner)])[:-1], 1, ())
        lead = (0,) if tile.kept_vector > 1 and plan.inner.size % tile.vector == 0 else ()
        shared = self._visit(tiling), States(Operand(workspace, strides, lead), grains, parts)
        launch = partial(self.add_launch, constants=(op, tile), registers=tiling.column_registers)

        launch(rowwise.rowwise_fold_parts, shared, programs=tiling.tiles * parts)
        if parts <= tile.reduced and steps < _LONG_PART and copies == 1:  # a third launch would not repay
            launch(rowwise.rowwise_write_parts, (*shared, ()), programs=tiling.tiles * parts)
            return
        merging = _merging(problem, parts * copies)
        arguments = self._visit(merging), States(Operand(workspace, strides, ()), grains, parts), copies
        self.add_launch(
            rowwise.rowwise_merge_parts, arguments, (op, merging.tile), merging.tiles, merging.warps
        )
        launch(rowwise.rowwise_write_parts, (*shared, (tiling.steps,)), programs=tiling.tiles * tiling.steps)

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
        paired = call.x.dtype.size == 4 and not writing.tile.trimmed and writing.x_lines_up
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

"""The launch of the variant relay."""

from collections.abc import Callable

from ....core.config import Config
from ....core.dtypes import INT64
from ....core.errors import ConfigError
from ....kernels.relay import rowwise_relay
from ....kernels.row_op import RowOp, Visit
from ....layout.strides import cdiv, next_power_of_2
from ..program import TritonProgram
from ..tiling import Tiling, fit
from ..vectors import Pass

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


def _tilings(tiling: Tiling, config: Config) -> tuple[Tiling, Tiling]:
    """To read and to write. They may differ where they cut the slices into pieces of one size."""
    if tiling.tile.columns:
        return tiling, tiling
    reading = fit(tiling.problem, config, Pass("x", tiling.tile.ordered))
    writing = fit(tiling.problem, config, Pass("out", ordered=False))
    blocks = {(t.tile.unroll, t.tile.reduced, t.tile.vector, t.warps) for t in (tiling, reading, writing)}
    return (reading, writing) if len(blocks) == 1 else (tiling, tiling)


def add_relay(program: TritonProgram, visit: Callable[[Tiling], Visit], op: RowOp, config: Config) -> None:
    call, tiling, tile = program.call, program.tiling, program.tiling.tile
    reading, writing = _tilings(tiling, config)
    parts = max(reading.steps, writing.steps)
    if tiling.steps > MAX_POLLS * tile.reduced:
        raise ConfigError(
            f"variant 'relay' polls up to {MAX_POLLS} parts per lane, and {config} cuts this slice into "
            f"{tiling.steps}; use larger blocks or variant 'split'"
        )
    pieces = tiling.tiles * parts
    piece_bytes = tile.outer * tile.inner * tile.step * tile.vector * call.x.dtype.size
    if call.primitive.streams > 1:  # three arrays move rather than two, so pieces pass more slowly
        piece_bytes = piece_bytes * 3 // 2
    lag, patience = relay_timing(parts, pieces, piece_bytes, tiling.problem.device.cores)
    words = program.workspace(pieces * tile.slices, INT64, zeroed=True)
    # Holding two tiles pays only where there is little arithmetic per byte.
    paired = call.x.dtype.size == 4 and not writing.tile.trimmed and writing.x_lines_up
    polls = next_power_of_2(cdiv(parts, tile.reduced))
    constants = op, reading.tile, writing.tile, polls, paired, call.in_place
    arguments = visit(reading), visit(writing), words, parts, lag, patience
    program.add_launch(rowwise_relay, arguments, constants, (pieces + lag) * (1 if paired else 2))

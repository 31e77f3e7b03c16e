"""The launch of the variants resident and cluster."""

from collections.abc import Callable

from ....core.config import Config
from ....core.errors import ConfigError
from ....kernels.resident import rowwise_resident
from ....kernels.row_op import RowOp, Visit
from ....layout.strides import cdiv
from ..program import TritonProgram
from ..tiling import FIRST_WITH_CLUSTERS, MAILBOX_BYTES, MAX_PEERS, Tiling, fits_mailboxes

# Per multiprocessor. From three times as far ahead, L2 drops lines before their use.
_PREFETCH_BYTES = 32 * 1024


def add_resident(program: TritonProgram, visit: Callable[[Tiling], Visit], op: RowOp, config: Config) -> None:
    tiling, tile = program.tiling, program.tiling.tile
    if config.variant == "cluster":
        check_cluster(tiling, config)
    arguments, constants = (visit(tiling), prefetch_distance(tiling)), (op, tile, tiling.steps)
    program.add_launch(
        rowwise_resident, arguments, constants, tiling.tiles * tile.peers, registers=_registers(tiling)
    )


def prefetch_distance(tiling: Tiling) -> tuple[int, ...]:
    """In tiles, or `()`. Memory would idle while a cluster, or a program as large as one, computes."""
    problem, tile, call = tiling.problem, tiling.tile, tiling.problem.call
    is_alone = call.primitive.fused and tiling.warps >= 16  # on its multiprocessor
    if call.primitive.streams > 1 and not (tile.columns or is_alone):  # with two arrays, enough is in flight
        return ()
    tile_bytes = tile.slices * problem.plan.reduced_count * call.x.dtype.size * call.primitive.streams
    ahead = cdiv(_PREFETCH_BYTES * problem.device.cores, tile_bytes)
    stalls = tile.peers > 1 or (tile.columns and tiling.warps >= 16)
    return (ahead,) if stalls and tiling.tiles > 2 * ahead else ()


def _registers(tiling: Tiling) -> int | None:
    tile, call, held = tiling.tile, tiling.problem.call, tiling.held * tiling.steps
    if not (tile.columns and tiling.x_lines_up) or call.has("mask") or call.primitive.streams > 1:
        return None
    if call.x.dtype.size == 2 and tile.peers > 1 and 96 < held <= 128:
        return 168  # so that three programs fit. Halves gain up to 22%, where floats lose
    return None


def check_cluster(tiling: Tiling, config: Config) -> None:
    device, tile = tiling.problem.device, tiling.tile
    if 0 < device.capability < FIRST_WITH_CLUSTERS:
        raise ConfigError(
            f"variant 'cluster' needs compute capability 9.0, which {device.name} lacks; use 'relay'"
        )
    if config.split > MAX_PEERS:
        raise ConfigError(f"a cluster has at most {MAX_PEERS} programs; got split={config.split}")
    if not fits_mailboxes(tiling.problem.call, tile.slices, tile.peers):
        raise ConfigError(
            f"a cluster would share {tile.slices} x {tile.peers} states with {config}, which is more than "
            f"{MAILBOX_BYTES} bytes; use a smaller block_kept or split"
        )

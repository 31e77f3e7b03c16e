"""The launch of the variants resident and cluster."""

from collections.abc import Callable

from ....core.config import Config
from ....core.errors import ConfigError
from ....kernels.cluster import mailbox_bytes
from ....kernels.resident import rowwise_resident
from ....kernels.row_op import RowOp, Visit
from ....layout.strides import cdiv
from ..program import TritonProgram
from ..tiling import FIRST_WITH_CLUSTERS, MAX_PEERS, Tiling

_MAILBOX_BYTES = 40 * 1024  # static shared memory has 48 KiB

# Per multiprocessor. From three times as far ahead, L2 drops lines before their use.
_PREFETCH_BYTES = 32 * 1024


def add_resident(program: TritonProgram, visit: Callable[[Tiling], Visit], op: RowOp, config: Config) -> None:
    tiling, tile = program.tiling, program.tiling.tile
    if config.variant == "cluster":
        _check_cluster(tiling, config)
    arguments, constants = (visit(tiling), _prefetch_distance(tiling)), (op, tile, tiling.steps)
    program.add_launch(
        rowwise_resident, arguments, constants, tiling.tiles * tile.peers, registers=_registers(tiling)
    )


def _prefetch_distance(tiling: Tiling) -> tuple[int, ...]:
    """In tiles, or `()`. Memory would idle while a cluster, or a program as large as one, computes."""
    problem, tile, call = tiling.problem, tiling.tile, tiling.problem.call
    if call.extras.grad and not tile.columns:  # with two arrays, enough is in flight
        return ()
    tile_bytes = tile.slices * problem.plan.reduced_count * call.x.dtype.size * (2 if call.extras.grad else 1)
    ahead = cdiv(_PREFETCH_BYTES * problem.device.cores, tile_bytes)
    stalls = tile.peers > 1 or (tile.columns and tiling.warps >= 16)
    return (ahead,) if stalls and tiling.tiles > 2 * ahead else ()


def _registers(tiling: Tiling) -> int | None:
    """The longest columns of halves take up to 200 unasked. With 168, three programs fit."""
    tile, call = tiling.tile, tiling.problem.call
    plain = call.x.dtype.size == 2 and tiling.x_lines_up and not (call.mask or call.extras.grad)
    held = tiling.held * tiling.steps
    return 168 if tile.columns and tile.peers > 4 and tile.inner <= 8 and plain and 96 < held <= 128 else None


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

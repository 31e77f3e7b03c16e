"""The kernel that writes each element from itself and a few values of its slice, and folds nothing."""

from dataclasses import dataclass

import triton
import triton.language as tl

from .coalescing import NORMALLY
from .compiled_in import CompiledIn
from .launch_order import take_turn
from .memory import store
from .row_op import Rows, Visit, write_ends
from .tiles import Operand, Shape, locate, locate_slices, tile_and_part


@dataclass(frozen=True, repr=False)
class PointOp(CompiledIn):
    """A `RowOp` with no state: `emit` is given `()` for it."""

    accumulator: tl.dtype
    begin: triton.JITFunction
    load: triton.JITFunction
    emit: triton.JITFunction


@triton.jit
def pointwise(
    inputs: tl.tuple,
    out: Operand,
    shape: Shape,
    steps: tl.tensor,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each program writes one tile."""
    take_turn(OVERLAP)
    # Backwards, since what the previous kernel read last is the likeliest to be in L2 still.
    tile, step = tile_and_part(tl.num_programs(0) - 1 - tl.program_id(0), steps, shape, TILE)
    slices = locate_slices(tile, shape, TILE)
    site = locate(step, slices, out, shape, TILE)
    loaded = OP.load(inputs, site, TILE, NORMALLY)
    row = OP.begin(inputs, slices, OP.accumulator, TILE)
    store(out, site, OP.emit(inputs, loaded, (), row), TILE)
    if step == 0:
        write_ends((), Rows(slices, row), Visit(inputs, out, shape), OP, TILE)

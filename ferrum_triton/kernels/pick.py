"""The log-probabilities of chosen tokens, from the state of their slices."""

import triton
import triton.language as tl

from .launch_order import take_turn
from .memory import load_per_slice, slice_pointers
from .numerics import INF, widen
from .softmax import Logits, scaling_of, squash
from .tiles import Operand, Shape, Slices, locate_slices


@triton.jit
def _at(
    operand: Operand, token: tl.tensor, valid: tl.tensor, slices: Slices, TILE: tl.constexpr
) -> tl.tensor:
    return tl.load(slice_pointers(operand, slices, TILE) + token * operand.strides.reduced[0], valid)


@triton.jit
def pick_tokens(
    inputs: Logits,
    tokens: Operand,
    top: Operand,
    log_sum: Operand,
    out: Operand,
    counted: Operand,
    ignore_index: tl.tensor,
    shape: Shape,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A lane takes one token: to this kernel, the tokens of a slice are one more kept dim.

    With `counted` and `ignore_index`, which are optional, the results are losses.
    """
    take_turn(OVERLAP)
    DTYPE: tl.constexpr = out.pointer.dtype.element_ty
    slices = locate_slices(tl.program_id(0).to(TILE.index), shape, TILE)
    token = load_per_slice(tokens, slices, TILE).to(tl.int64)
    in_range = slices.valid & (token >= 0) & (token < shape.reduced[0])

    scaling = scaling_of(inputs, slices, DTYPE, TILE)
    u = squash(inputs, widen(_at(inputs.x, token, in_range, slices, TILE), DTYPE), scaling)
    if len(inputs.mask) > 0:
        u = tl.where(_at(inputs.mask, token, in_range, slices, TILE), u, -INF)
    below = u - load_per_slice(top, slices, TILE)
    result = tl.where(in_range, below * scaling.gain - load_per_slice(log_sum, slices, TILE), float("nan"))
    if len(counted) > 0:
        counts = token != ignore_index
        tl.store(slice_pointers(counted, slices, TILE), counts, slices.valid)
        result = tl.where(counts, -result, 0)
    tl.store(slice_pointers(out, slices, TILE), result, slices.valid)

"""The log-probabilities of chosen tokens, from the state of their slices."""

import triton
import triton.language as tl

from .launch_order import take_turn
from .memory import load_per_slice, slice_pointers
from .numerics import INF, widen
from .softmax import Logits, scaling_of, squash
from .tiles import Operand, Shape, Slices, locate_slices, slice_offsets


@triton.jit
def token_pointers(operand: Operand, token: tl.tensor, slices: Slices) -> tl.tensor:
    return operand.pointer + slice_offsets(slices, operand.strides) + token * operand.strides.reduced[0]


@triton.jit
def at_tokens(inputs: Logits, token: tl.tensor, valid: tl.tensor, slices: Slices) -> tl.tuple:
    """x at the tokens that are `valid`, and which of those the mask keeps."""
    keep = valid
    if len(inputs.mask) > 0:
        keep = valid & tl.load(token_pointers(inputs.mask, token, slices), valid)
    return tl.load(token_pointers(inputs.x, token, slices), valid), keep


@triton.jit
def log_probabilities(
    inputs: Logits, token: tl.tensor, valid: tl.tensor, state: tl.tuple, slices: Slices, TILE: tl.constexpr
) -> tl.tensor:
    top, log_sum = load_per_slice(state[0], slices, TILE), load_per_slice(state[1], slices, TILE)
    scaling = scaling_of(inputs, slices, top.dtype, TILE)
    x, keep = at_tokens(inputs, token, valid, slices)
    u = tl.where(keep, squash(inputs, widen(x, top.dtype), scaling), -INF)
    return (u - top) * scaling.gain - log_sum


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
    slices = locate_slices(tl.program_id(0).to(TILE.index), shape, TILE)
    token = load_per_slice(tokens, slices, TILE).to(tl.int64)
    in_range = slices.valid & (token >= 0) & (token < shape.reduced[0])
    result = log_probabilities(inputs, token, in_range, (top, log_sum), slices, TILE)
    result = tl.where(in_range, result, float("nan"))
    if len(counted) > 0:
        counts = token != ignore_index
        tl.store(slice_pointers(counted, slices, TILE), counts, slices.valid)
        result = tl.where(counts, -result, 0)
    tl.store(slice_pointers(out, slices, TILE), result, slices.valid)

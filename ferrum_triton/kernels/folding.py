"""Reductions of a tile along its axes. Each keeps the axis, with length 1."""

import triton
import triton.language as tl

from .numerics import add
from .ordering import fold_axis
from .tiles import REDUCED_AXIS, UNROLL_AXIS, VECTOR_AXIS


@triton.jit
def within_lanes(x: tl.tensor, COMBINE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Folds what each lane holds of a slice. No thread talks to another."""
    state = (x,)
    if not TILE.columns:
        state = fold_axis(state, VECTOR_AXIS, COMBINE, TILE.ordered)
    return fold_axis(state, UNROLL_AXIS, COMBINE, TILE.ordered)[0]


@triton.jit
def within_valid_vectors(
    x: tl.tensor, valid: tl.tuple, identity: tl.constexpr, COMBINE: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """`within_lanes` of the vectors that are `valid`, which is optional, at one select each."""
    if len(valid) > 0:
        x = tl.where(valid[0], fold_axis((x,), VECTOR_AXIS, COMBINE, TILE.ordered)[0], identity)
    return within_lanes(x, COMBINE, TILE)


@triton.jit
def _add_products(a0: tl.tensor, a1: tl.tensor, b0: tl.tensor, b1: tl.tensor) -> tl.tuple:
    return tl.fma(b0, b1, a0 * a1), tl.full(a1.shape, 1, a1.dtype)


@triton.jit
def dot_within_lanes(a: tl.tensor, b: tl.tensor, valid: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """`within_lanes(a * b, add)` at one instruction per element: a sum so far is the pair `(sum, 1)`."""
    state = (a, b)
    if not TILE.ordered:
        state = fold_axis(state, UNROLL_AXIS if TILE.columns else VECTOR_AXIS, _add_products, False)
    return within_valid_vectors(state[0] * state[1], valid, 0.0, add, TILE)


@triton.jit
def across_lanes(state: tl.tuple, COMBINE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Merges all the states of each slice, and gives every lane the result."""
    state = fold_axis(state, UNROLL_AXIS, COMBINE, TILE.ordered)
    return fold_axis(state, REDUCED_AXIS, COMBINE, TILE.ordered)

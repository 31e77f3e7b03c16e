"""Reductions of a tile along its axes. Each keeps the axis, with length 1."""

import triton
import triton.language as tl

from .collectives import combine_states
from .numerics import add
from .ordering import fold_axis
from .tiles import REDUCED_AXIS, UNROLL_AXIS, VECTOR_AXIS
from .versions import INSTALLED

_REDUCES_AS_A_TREE = tl.constexpr(INSTALLED >= (3, 8))


@triton.constexpr_function
def _in_halves(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :])


@triton.constexpr_function
def _with_last(axis: int, rank: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + 1, rank), axis)


@triton.jit
def _fold_in_turn(total: tl.tuple, state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr) -> tl.tuple:
    """From first to last, onto `total`, which is optional."""
    if state[0].shape[AXIS] == 1:
        return combine_states(total, state, COMBINE) if len(total) > 0 else state
    else:
        firsts, seconds = state[:0], state[:0]
        for i in tl.static_range(len(state)):
            halves = tl.reshape(state[i], _in_halves(state[i].shape, AXIS))
            first, second = tl.split(tl.permute(halves, _with_last(AXIS, len(halves.shape))))
            firsts, seconds = firsts + (first,), seconds + (second,)
        return _fold_in_turn(_fold_in_turn(total, firsts, AXIS, COMBINE), seconds, AXIS, COMBINE)


@triton.jit
def _fold_held(state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr, ORDERED: tl.constexpr) -> tl.tuple:
    """`fold_axis` of what a thread holds. As a tree, that takes up to 60 more registers."""
    if _REDUCES_AS_A_TREE and not ORDERED and state[0].shape[AXIS] > 2:
        return _fold_in_turn((), state, AXIS, COMBINE)
    else:
        return fold_axis(state, AXIS, COMBINE, ORDERED)


@triton.jit
def within_lanes(x: tl.tensor, COMBINE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Folds what each lane holds of a slice. No thread talks to another."""
    state = (x,)
    if not TILE.columns:
        state = _fold_held(state, VECTOR_AXIS, COMBINE, TILE.ordered)
    return _fold_held(state, UNROLL_AXIS, COMBINE, TILE.ordered)[0]


@triton.jit
def within_valid_vectors(
    x: tl.tensor, valid: tl.tuple, identity: tl.constexpr, COMBINE: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """`within_lanes` of the vectors that are `valid`, which is optional, at one select each."""
    if len(valid) > 0:
        x = tl.where(valid[0], _fold_held((x,), VECTOR_AXIS, COMBINE, TILE.ordered)[0], identity)
    return within_lanes(x, COMBINE, TILE)


@triton.jit
def _add_products(a0: tl.tensor, a1: tl.tensor, b0: tl.tensor, b1: tl.tensor) -> tl.tuple:
    return tl.fma(b0, b1, a0 * a1), tl.full(a1.shape, 1, a1.dtype)


@triton.jit
def dot_within_lanes(a: tl.tensor, b: tl.tensor, valid: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """`within_lanes(a * b, add)` at one instruction per element: a sum so far is the pair `(sum, 1)`."""
    state = (a, b)
    if not TILE.ordered:
        state = _fold_held(state, UNROLL_AXIS if TILE.columns else VECTOR_AXIS, _add_products, False)
    return within_valid_vectors(state[0] * state[1], valid, 0.0, add, TILE)


@triton.jit
def across_lanes(state: tl.tuple, COMBINE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Merges all the states of each slice, and gives every lane the result."""
    state = fold_axis(state, UNROLL_AXIS, COMBINE, TILE.ordered)
    return fold_axis(state, REDUCED_AXIS, COMBINE, TILE.ordered)

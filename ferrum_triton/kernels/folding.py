"""Reductions of a tile along its axes. Each keeps the axis, with length 1."""

import triton
import triton.language as tl

from .numerics import INTERPRETED, add
from .tiles import REDUCED_AXIS, UNROLL_AXIS, VECTOR_AXIS


@triton.jit
def combine_states(a: tl.tuple, b: tl.tuple, COMBINE: tl.constexpr) -> tl.tuple:
    """COMBINE takes the fields of both states, as `tl.reduce` passes them."""
    if len(a) == 1:
        return (COMBINE(a[0], b[0]),)
    else:
        return COMBINE(*(a + b))


@tl.core.builtin
def _reduce(
    state: tl.tuple,
    axis: tl.constexpr,
    combine: tl.constexpr,
    _semantic: object = None,
    _generator: object = None,
) -> tl.tuple:
    """`tl.reduce`, which does not take a function that arrives as a constexpr."""
    return tl.reduce(state, axis, combine.value, keep_dims=True, _semantic=_semantic, _generator=_generator)


@triton.jit
def reduce_axis(state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr) -> tl.tuple:
    if state[0].shape[AXIS] == 1:
        return state
    elif INTERPRETED:
        return _reduce_by_halves(state, AXIS, COMBINE)
    else:
        return _reduce(state, AXIS, COMBINE)


@triton.jit
def _reduce_by_halves(state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr) -> tl.tuple:
    """The interpreter's `tl.reduce` calls COMBINE once per element. This calls it once per level."""
    shape = list(state[0].shape)
    order = [axis for axis in range(len(shape)) if axis != AXIS] + [AXIS]
    fields = [tl.permute(field, order) for field in state]
    while fields[0].shape[-1] > 1:
        pairs = [
            tl.split(tl.reshape(field, [*field.shape[:-1], field.shape[-1] // 2, 2])) for field in fields
        ]
        merged = COMBINE(*[pair[0] for pair in pairs], *[pair[1] for pair in pairs])
        fields = [merged] if len(state) == 1 else merged
    return tuple([tl.reshape(field, [*shape[:AXIS], 1, *shape[AXIS + 1 :]]) for field in fields])


@triton.jit
def within_lanes(x: tl.tensor, COMBINE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Folds what each lane holds of a slice. No thread talks to another."""
    state = (x,)
    if not TILE.columns:
        state = reduce_axis(state, VECTOR_AXIS, COMBINE)
    return reduce_axis(state, UNROLL_AXIS, COMBINE)[0]


@triton.jit
def _add_products(a0: tl.tensor, a1: tl.tensor, b0: tl.tensor, b1: tl.tensor) -> tl.tuple:
    return tl.fma(b0, b1, a0 * a1), tl.full(a1.shape, 1, a1.dtype)


@triton.jit
def dot_within_lanes(a: tl.tensor, b: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """`within_lanes(a * b, add)` at one instruction per element: a sum so far is the pair `(sum, 1)`."""
    state = (a, b)
    if not TILE.columns:
        state = reduce_axis(state, VECTOR_AXIS, _add_products)
    return within_lanes(state[0] * state[1], add, TILE)


@triton.jit
def across_lanes(state: tl.tuple, COMBINE: tl.constexpr) -> tl.tuple:
    """Merges all the states of each slice, and gives every lane the result."""
    return reduce_axis(reduce_axis(state, UNROLL_AXIS, COMBINE), REDUCED_AXIS, COMBINE)

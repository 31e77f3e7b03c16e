"""What a user's reduction needs: a fold of single elements, and functions with no limit on their domain."""

import triton
import triton.language as tl

from . import numerics
from .ordering import fold_axis
from .tiles import UNROLL_AXIS, VECTOR_AXIS


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """Of any number below +inf. Our own float32 one takes none that is negative, so those are mirrored."""
    if x.dtype == tl.float32:
        size = numerics.log1p(tl.where(x < 0, -x / (1 + x), x))
        return tl.where(x < -1, float("nan"), tl.where(x < 0, -size, size))
    else:
        return numerics.log1p(x)


@triton.jit
def _or_identity(state: tl.tuple, valid: tl.tensor, IDENTITY: tl.constexpr) -> tl.tuple:
    identity = IDENTITY(state[0], state[0])
    fields = state[:0]
    for i in tl.static_range(len(state)):
        fields = fields + (tl.where(valid, state[i], identity[i]),)
    return fields


@triton.jit
def fold_elements(
    x: tl.tensor,
    index: tl.tensor,
    valid: tl.tensor,
    IDENTITY: tl.constexpr,
    LIFT: tl.constexpr,
    COMBINE: tl.constexpr,
    TILE: tl.constexpr,
    IGNORES_REPEATS: tl.constexpr,
) -> tl.tuple:
    """A `Monoid`'s fold: makes a state of each element, and combines those that a lane holds."""
    state = LIFT(x, tl.broadcast_to(index.to(tl.int64), x.shape))
    if IGNORES_REPEATS and not (TILE.cuts_vectors or TILE.ordered):  # clamped loads repeat the slice's own
        if not TILE.columns:
            state = fold_axis(state, VECTOR_AXIS, COMBINE, False)
    elif TILE.columns:
        state = _or_identity(state, valid, IDENTITY)
    elif (
        valid.shape[VECTOR_AXIS] == 1 and not TILE.ordered
    ):  # a vector is valid as a whole, so one select serves it
        state = _or_identity(fold_axis(state, VECTOR_AXIS, COMBINE, False), valid, IDENTITY)
    else:
        state = fold_axis(_or_identity(state, valid, IDENTITY), VECTOR_AXIS, COMBINE, TILE.ordered)
    return fold_axis(state, UNROLL_AXIS, COMBINE, TILE.ordered)

"""Reductions of a tile of any shape, over any monoid.

A state is a tensor, or a tuple of tensors of one shape. A `combine` is an associative and commutative
`@triton.jit` function that takes the fields of two states, as `tl.reduce` passes them.
"""

from typing import Any

import triton
import triton.language as tl

from .numerics import INTERPRETED, add, at_least_32_bits, lowest, maximum
from .triton_private import reduce_with

_WARP = tl.constexpr(32)


@triton.jit
def combine_states(a: tl.tuple, b: tl.tuple, COMBINE: tl.constexpr) -> tl.tuple:
    """COMBINE takes the fields of both states, as `tl.reduce` passes them."""
    if len(a) == 1:
        return (COMBINE(a[0], b[0]),)
    else:
        return COMBINE(*(a + b))


@triton.jit
def reduce_axis(state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr) -> tl.tuple:
    """Keeps the fields' types, and the axis with length 1."""
    if state[0].shape[AXIS] == 1:
        return state
    elif INTERPRETED:
        return _reduce_by_halves(state, AXIS, COMBINE)
    else:
        return reduce_with(state, AXIS, COMBINE, True)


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
        fields = [merged] if isinstance(merged, tl.tensor) else merged
    return tuple([tl.reshape(field, [*shape[:AXIS], 1, *shape[AXIS + 1 :]]) for field in fields])


@triton.constexpr_function
def _is_among(dim: int, axis: Any, rank: int) -> bool:
    if axis is None:
        return True
    axes = [axis] if isinstance(axis, int) else [int(each) for each in axis]
    if any(not -rank <= each < rank for each in axes):
        raise ValueError(f"axis {axis} is out of range for a tile of {rank} axes")
    return dim in axes or dim - rank in axes


@triton.jit
def _wide_fields(state: tl.tuple) -> tl.tuple:
    if isinstance(state, tl.tensor):
        return (at_least_32_bits(state),)
    else:
        fields: tl.tuple = ()
        for i in tl.static_range(len(state)):
            fields = fields + (at_least_32_bits(state[i]),)
        return fields


@triton.jit
def _like(state: tl.tuple, fields: tl.tuple) -> tl.tuple:
    if isinstance(state, tl.tensor):
        return fields[0]
    else:
        return fields


@triton.jit
def block_reduce(state: tl.tuple, combine: tl.constexpr, axis: tl.constexpr = None) -> tl.tuple:
    """Reduces the whole tile to scalars, or only an axis or a tuple of axes, which stay with length 1."""
    fields = _wide_fields(state)
    rank: tl.constexpr = len(fields[0].shape)
    for dim in tl.static_range(rank):
        if _is_among(dim, axis, rank):
            fields = reduce_axis(fields, dim, combine)
    if axis is None and rank > 0:
        scalars: tl.tuple = ()
        for i in tl.static_range(len(fields)):
            scalars = scalars + (tl.sum(fields[i]),)  # of one element
        fields = scalars
    return _like(state, fields)


@triton.jit
def warp_reduce(state: tl.tuple, combine: tl.constexpr) -> tl.tuple:
    """Reduces each 32 neighbours on the last axis, or all of a shorter one, and gives each the result."""
    fields = _wide_fields(state)
    length: tl.constexpr = fields[0].shape[len(fields[0].shape) - 1]
    lanes: tl.constexpr = length if length < _WARP else _WARP
    warps: tl.constexpr = fields[0].numel // lanes
    totals = reduce_axis([tl.reshape(field, (warps, lanes)) for field in fields], 1, combine)
    results: tl.tuple = ()
    for i in tl.static_range(len(fields)):
        results = results + (tl.reshape(tl.broadcast_to(totals[i], (warps, lanes)), fields[i].shape),)
    return _like(state, results)


@triton.jit
def _terms(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    x = at_least_32_bits(x)
    if mask is not None:
        x = tl.where(mask, x, 0)
    return x


@triton.jit
def candidates(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """x widened, with the identity of max where the mask is false."""
    x = at_least_32_bits(x)
    if mask is not None:
        x = tl.where(mask, x, lowest(x))
    return x


@triton.jit
def block_reduce_sum(x: tl.tensor, axis: tl.constexpr = None, mask: tl.tensor = None) -> tl.tensor:
    """The `block_reduce` that adds the elements where the mask is true."""
    return block_reduce(_terms(x, mask), add, axis)


@triton.jit
def block_reduce_max(x: tl.tensor, axis: tl.constexpr = None, mask: tl.tensor = None) -> tl.tensor:
    """The `block_reduce` that finds the largest element where the mask is true. It keeps NaN."""
    return block_reduce(candidates(x, mask), maximum, axis)


@triton.jit
def warp_reduce_sum(x: tl.tensor, mask: tl.tensor = None) -> tl.tensor:
    """The `warp_reduce` that adds the elements where the mask is true."""
    return warp_reduce(_terms(x, mask), add)


@triton.jit
def warp_reduce_max(x: tl.tensor, mask: tl.tensor = None) -> tl.tensor:
    """The `warp_reduce` that finds the largest element where the mask is true. It keeps NaN."""
    return warp_reduce(candidates(x, mask), maximum)

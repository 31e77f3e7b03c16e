"""Folds in a stated order, for batch invariance and so that threads agree.

`tl.reduce` combines in an order that follows the layout of threads, which the compiler picks anew for each
alignment. An ordered fold combines neighbours, then neighbouring pairs, and so on. Each level is a
`tl.reduce` of two states, which leaves the compiler nothing to choose but which of them comes first.
"""

from typing import Any

import triton
import triton.language as tl

from .collectives import combine_states, reduce_axis
from .numerics import INTERPRETED, add, add_pairs, maximum, minimum, multiply


@triton.constexpr_function
def _is_exact(combine: triton.JITFunction) -> bool:
    return combine in (maximum, minimum)


@triton.constexpr_function
def _commutes_exactly(combine: triton.JITFunction) -> bool:
    return combine in (add, add_pairs, multiply)


@triton.jit
def _left_then_right(a: tl.tuple, b: tl.tuple, COMBINE: tl.constexpr) -> tl.tuple:
    """The last field of each state is its place."""
    left, right, a_is_left = a[:0], a[:0], a[-1] < b[-1]
    for i in tl.static_range(len(a) - 1):
        left = left + (tl.where(a_is_left, a[i], b[i]),)
        right = right + (tl.where(a_is_left, b[i], a[i]),)
    return combine_states(left, right, COMBINE) + (tl.minimum(a[-1], b[-1]),)


class _TwoStates:
    """Stands in for the code generator, to hand a callback two tuples rather than their fields."""

    def __init__(self, generator: Any, combine: tl.constexpr) -> None:
        self._generator, self._combine = generator, combine

    def call_JitFunction(self, function: triton.JITFunction, fields: list[tl.tensor], kwargs: object) -> Any:
        half = len(fields) // 2
        states = tl.tuple(fields[:half]), tl.tuple(fields[half:])
        return self._generator.call_JitFunction(function, [*states, self._combine], kwargs)


@tl.core.builtin
def _reduce_by_place(
    state: tl.tuple,
    axis: tl.constexpr,
    combine: tl.constexpr,
    keep_dims: tl.constexpr,
    _semantic: object = None,
    _generator: object = None,
) -> tl.tuple:
    """`tl.reduce`, in which the state from the lower place always comes first."""
    shape, at = [int(size) for size in state[0].shape], int(axis)
    place = tl.arange(0, shape[at], _semantic=_semantic)
    for dim in range(len(shape)):
        place = place if dim == at else tl.expand_dims(place, dim, _semantic=_semantic)
    placed = tl.tuple([*state, tl.broadcast_to(place, shape, _semantic=_semantic)])
    generator = _TwoStates(_generator, combine)
    return tl.tuple(
        tl.reduce(placed, at, _left_then_right, keep_dims, _semantic=_semantic, _generator=generator)[:-1]
    )


@tl.core.builtin
def _reduce_pairs(
    state: tl.tuple,
    axis: tl.constexpr,
    combine: tl.constexpr,
    _semantic: object = None,
    _generator: object = None,
) -> tl.tuple:
    """Halves an axis."""
    shape, at = [int(size) for size in state[0].shape], int(axis)
    paired = [*shape[:at], shape[at] // 2, 2, *shape[at + 1 :]]
    fields = [tl.reshape(field, paired, _semantic=_semantic) for field in state]
    if _commutes_exactly.fn(combine.value):
        return tl.tuple(
            tl.reduce(tl.tuple(fields), at + 1, combine.value, _semantic=_semantic, _generator=_generator)
        )
    return _reduce_by_place(fields, at + 1, combine, False, _semantic=_semantic, _generator=_generator)


@triton.jit
def fold_axis(state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr, ORDERED: tl.constexpr) -> tl.tuple:
    """`reduce_axis`, which in the interpreter takes the stated order anyway."""
    if not ORDERED or INTERPRETED or state[0].shape[AXIS] == 1 or _is_exact(COMBINE):
        return reduce_axis(state, AXIS, COMBINE)
    else:
        return fold_axis(_reduce_pairs(state, AXIS, COMBINE), AXIS, COMBINE, True)


@triton.jit
def fold_threads(state: tl.tuple, AXIS: tl.constexpr, OP: tl.constexpr, ORDERED: tl.constexpr) -> tl.tuple:
    """`fold_axis` of a `Reduction` across threads, which all end with the same bits.

    Two threads that swap states each put their own first. If that rounded differently, they would later race
    to write two values to one word of shared memory.
    """
    if ORDERED or INTERPRETED or OP.monoid.commutes or state[0].shape[AXIS] == 1:
        return fold_axis(state, AXIS, OP.monoid.combine, ORDERED)
    else:
        return _reduce_by_place(state, AXIS, OP.monoid.combine, True)

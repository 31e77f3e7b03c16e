"""Folds in a stated order, for batch invariance and so that threads agree.

`tl.reduce` combines in an order that follows the layout of threads, which the compiler picks anew for each
alignment. An ordered fold combines neighbours, then neighbouring pairs, and so on. Each level is a
`tl.reduce` of two states, which leaves the compiler nothing to choose but which of them comes first.
"""

import triton
import triton.language as tl

from .collectives import combine_states, reduce_axis
from .numerics import INTERPRETED, add, add_pairs, maximum, minimum, multiply
from .triton_private import in_pairs, reduce_by_place, reduce_with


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


@triton.jit
def fold_axis(state: tl.tuple, AXIS: tl.constexpr, COMBINE: tl.constexpr, ORDERED: tl.constexpr) -> tl.tuple:
    """`reduce_axis`, which in the interpreter takes the stated order anyway."""
    if not ORDERED or INTERPRETED or state[0].shape[AXIS] == 1 or _is_exact(COMBINE):
        return reduce_axis(state, AXIS, COMBINE)
    elif _commutes_exactly(COMBINE):
        return fold_axis(reduce_with(in_pairs(state, AXIS), AXIS + 1, COMBINE, False), AXIS, COMBINE, True)
    else:
        halved = reduce_by_place(in_pairs(state, AXIS), AXIS + 1, _left_then_right, COMBINE, False)
        return fold_axis(halved, AXIS, COMBINE, True)


@triton.jit
def fold_threads(state: tl.tuple, AXIS: tl.constexpr, OP: tl.constexpr, ORDERED: tl.constexpr) -> tl.tuple:
    """`fold_axis` of a `Reduction` across threads, which all end with the same bits.

    Two threads that swap states each put their own first. If that rounded differently, they would later race
    to write two values to one word of shared memory.
    """
    if ORDERED or INTERPRETED or OP.monoid.commutes or state[0].shape[AXIS] == 1:
        return fold_axis(state, AXIS, OP.monoid.combine, ORDERED)
    else:
        return reduce_by_place(state, AXIS, _left_then_right, OP.monoid.combine, True)

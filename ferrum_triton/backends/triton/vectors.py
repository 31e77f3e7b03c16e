"""Which vectors cover an input: how wide they are, and where they start."""

import math
from typing import NamedTuple

from ...core.call import ArrayInfo, Call
from ...layout.alignment import VECTOR_BYTES
from ...layout.strides import cdiv, common_power_of_2, next_power_of_2, previous_power_of_2
from ..interface import Problem

_FEWEST_RAGGED = 4  # vectors in a row; in a shorter one, the ends would cost more than shifts do


def past_aligned(array: ArrayInfo | None) -> int:
    """The elements since a 16-byte boundary. A new array has no info, and starts on one."""
    return 0 if array is None else array.misalignment // array.dtype.size


def widest_vector(call: Call) -> int:
    """Softmax's loads and stores share one layout, so the wider of their types sets the limit."""
    if work := call.primitive.fused:
        if call.invariant:  # which arrays are broadcast, and so which results there are, depends on the batch
            return VECTOR_BYTES // call.accumulator.size
        moved = [call.arrays[name].dtype for name in ("x", *work.names[: work.arrays])]
        moved += call.result_dtypes[: len(work.elements.results)]
        return VECTOR_BYTES // max(2, *(dtype.size for dtype in moved))
    return VECTOR_BYTES // max(call.x.dtype.size, call.result_dtype.size if call.primitive.elementwise else 1)


def is_ordered(call: Call) -> bool:
    """Whether the call is batch-invariant, and the order of its folds could change a bit."""
    op = call.primitive
    exact = not call.accumulator.is_float or op.monoid in ("max", "min", "argmax", "argmin")
    return call.invariant and op.family != "pointwise" and (bool(op.definition or op.fused) or not exact)


class Pass(NamedTuple):
    """How a kernel goes over the elements."""

    anchor: str  # the operand whose alignment the vectors follow: "x" or "out"
    ordered: bool

    @classmethod
    def of(cls, call: Call) -> "Pass":
        """An op that writes every element follows its result, since only loads can be shifted."""
        return cls("out" if call.primitive.elementwise else "x", is_ordered(call))


class Vectors(NamedTuple):
    width: int  # in elements
    per_run: int  # how many cover the last reduced dim, wherever it starts; for columns, its size
    per_slice: int
    aligned: int  # the widest that would need neither shifts nor ends
    ragged: bool = False  # this and the rest are as in `Tile`
    trimmed: bool = False
    overhangs: bool = False
    group: int = 1


def fit_vectors(problem: Problem, limit: int, walk: Pass | None = None) -> Vectors:
    call, plan = problem.call, problem.plan
    anchor, ordered = walk or Pass.of(call)
    limit, size, rows = min(limit, widest_vector(call)), plan.fast.size, plan.fast_axis == "reduced"
    width = limit if plan.fast.stride(anchor) == 1 else 1
    starts = past_aligned(call.arrays.get(anchor)), *(dim.stride(anchor) for dim in plan.slow)
    aligned = common_power_of_2(width, size, *starts)
    runs = math.prod(dim.size for dim in plan.reduced[:-1])
    has_ends = width > aligned and size >= _FEWEST_RAGGED * width and not call.primitive.has_totals

    def singly(group: int = 1) -> Vectors:
        return Vectors(1, plan.reduced[-1].size, plan.reduced_count, 1, group=group)

    if ordered:  # vectors start where the row does, and have one width whatever the layout
        if not rows or width < limit or (runs > 1 and size % width):
            return singly(limit)
    elif not rows:
        # A lane that would overhang moves back, and writes some columns a second time.
        is_exact = call.primitive.has_totals or (call.in_place and size % width)
        width = aligned if is_exact else min(width, previous_power_of_2(size))
        return singly()._replace(width=width, aligned=aligned)
    elif has_ends and call.primitive.elementwise and runs == 1:
        return Vectors(width, size // width, size // width, aligned, trimmed=True)
    elif has_ends and not call.primitive.elementwise:
        per_run = cdiv(size + width - aligned, width)
        return Vectors(width, per_run, per_run * runs, aligned, ragged=True)
    else:
        width = min(width, next_power_of_2(size))
    per_run = cdiv(size, width)
    return Vectors(width, per_run, per_run * runs, aligned, overhangs=size % width > 0)

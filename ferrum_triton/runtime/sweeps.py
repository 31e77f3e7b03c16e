"""Runs a fused program as steps: one launch of a primitive for each of its passes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..core.call import ArrayInfo, Arrays
from ..core.dtypes import DTYPES
from ..core.operands import Operand, X
from ..core.primitive import Primitive
from ..trace.fused.passes import Pass
from ..trace.fused.program import NUMBER, Program
from ..trace.fused.schedule import Placed, Sweep, schedule
from .op import Steps


@functools.lru_cache(maxsize=4096)
def primitive_of(work: Pass) -> Primitive:
    """Its x is one of its arrays again, broadcast to the frame."""
    operands = [Operand(name, "element") for name in work.names[: work.arrays]]
    for name, constant in zip(work.names[work.arrays :], work.constants, strict=True):
        # torch.compile passes a float that changes as an array.
        operands.append(
            Operand(name, "number" if constant == "int" else "slice", or_number=constant == "float")
        )
    revisits = len(work.stages) > 1 or work.elements.results or work.totals.results
    family: Any = "pointwise" if not work.stages else "rowwise" if revisits else "reduce"
    monoid: Any = work.heaviest_monoid
    results = tuple(DTYPES[name] for name in work.dtypes)
    return Primitive(
        "fuse", "identity", monoid, "value", "real", 0, family, (X, *operands), results, fused=work
    )


def may_carry_totals(x: ArrayInfo, invariant: bool) -> bool:
    """Metal's kernels keep no sums across slices, and those of Triton keep them in no fixed order."""
    return x.framework != "mlx" and not invariant


def sizes_by_label(program: Program, values: Sequence[Any]) -> dict[int, Any]:
    found = {1: 1}
    for labels, dtype, value in zip(program.shapes, program.arguments, values, strict=False):
        if dtype != NUMBER:
            found = dict(zip(labels, value.shape, strict=True)) | found
    return found


def sweeps_of(program: Program, sizes: dict[int, Any], carries_totals: bool, split: Any = ()) -> list[Sweep]:
    """A pass over an empty axis gives its states, which need no kernel."""
    empty = (label for label, size in sizes.items() if type(size) is int and size == 0)
    return schedule(program, carries_totals, frozenset((*empty, *split)))


def run_program(
    xp: Steps,
    program: Program,
    values: Sequence[Any],
    carries_totals: bool,
) -> Arrays:
    sizes = sizes_by_label(program, values)
    known: dict[int, Any] = dict(enumerate(values))
    results: list[Any] = [None] * len(program.results)
    for sweep in sweeps_of(program, sizes, carries_totals):
        shape = tuple(sizes[label] for label in sweep.frame.labels)

        def given(placed: Placed, shape: tuple[int, ...] = shape) -> Any:
            if placed.step not in known:
                return math.prod(sizes[label] for label in program.steps[placed.step].value)
            value = known[placed.step]
            if not hasattr(value, "shape"):
                return value
            return value.reshape(tuple(size if axis in placed.span else 1 for axis, size in enumerate(shape)))

        operands = dict(zip(sweep.work.names, map(given, sweep.inputs), strict=True))
        x = xp.broadcast(given(sweep.anchor), shape)
        arrays = xp.launch(primitive_of(sweep.work), sweep.frame.axes, True, program.floats, x=x, **operands)
        for (step, result), array in zip(sweep.outputs, arrays, strict=True):
            if result is not None:
                labels = program.shapes[program.results[result][0]]
                results[result] = array.reshape(tuple(sizes[label] for label in labels))
            elif step is not None:
                known[step] = array
    return tuple(results)

"""Runs a fused program as steps: one launch of a primitive for each of its passes."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from ..core.call import ArrayInfo, Arrays, Shape
from ..core.dtypes import DTYPES
from ..core.operands import Operand, X
from ..core.primitive import Primitive
from ..core.sizes import Size
from ..trace.fused.draft import Carried, Placed
from ..trace.fused.passes import Pass
from ..trace.fused.program import NUMBER, Program
from ..trace.fused.schedule import schedule
from ..trace.fused.sweep import Sweep
from .op import Steps

# Beside a slice this short, a few values of its own are several percent more memory and traffic.
_SHORT_SLICE = 256
_MANY_SLICES = 2**16  # with fewer, those values cost less than the launch that a tally takes


@functools.lru_cache(maxsize=4096)
def primitive_of(work: Pass) -> Primitive:
    """Its x is one of its arrays again, broadcast to the frame."""
    # Any number may come as an array: a float from torch.compile, and a size from other ranks.
    operands = [Operand(name, "element") for name in work.names[: work.arrays]]
    operands += [Operand(name, "slice", or_number=True) for name in work.names[work.arrays :]]
    revisits = len(work.stages) > 1 or work.elements.results or work.sums_slices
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


def is_known(size: Any) -> bool:
    """Not one that torch keeps symbolic: a question about that would tie a graph to the answer."""
    return isinstance(size, (int, Size))


def has_short_slices(program: Program, sizes: dict[int, Any], at_least: int = 0) -> bool:
    """In its main fold."""
    if program.main_fold is None:
        return False
    kept, folded = program.slice_labels(program.main_fold)
    count, length = math.prod(sizes[each] for each in kept), math.prod(sizes[each] for each in folded)
    are_enough = not at_least or (is_known(count) and count >= at_least)
    return are_enough and is_known(length) and length < _SHORT_SLICE


class Shards(Protocol):
    """For a program whose arrays are this rank's parts of whole ones."""

    labels: frozenset[int]  # those that are split
    length: Callable[[int], Any]  # the whole size of a label

    def merged(self, sweep: Sweep, shape: Shape, states: Arrays) -> Arrays: ...


def sweeps_of(
    program: Program, sizes: dict[int, Any], carries_totals: bool, split: Iterable[int] = ()
) -> list[Sweep]:
    """A pass over an empty axis gives its states, which need no kernel."""
    empty = (label for label, size in sizes.items() if type(size) is int and size == 0)
    carried: Carried = "totals" if carries_totals else "nothing"
    if carries_totals and program.gives_single_values and has_short_slices(program, sizes, _MANY_SLICES):
        carried = "totals and tallies"
    return schedule(program, carried, frozenset((*empty, *split)))


def run_program(
    xp: Steps, program: Program, values: Sequence[Any], carries_totals: bool, shards: Shards | None = None
) -> Arrays:
    sizes = sizes_by_label(program, values)
    length = shards.length if shards else sizes.__getitem__
    known: dict[int, Any] = dict(enumerate(values))
    results: list[Any] = [None] * len(program.results)
    for sweep in sweeps_of(program, sizes, carries_totals, shards.labels if shards else ()):
        shape = tuple(sizes[label] for label in sweep.frame.labels)

        def given(placed: Placed, shape: tuple[int, ...] = shape) -> Any:
            if placed.step not in known:
                return math.prod(map(length, program.steps[placed.step].value))
            value = known[placed.step]
            if not hasattr(value, "shape"):
                return value
            return value.reshape(tuple(size if axis in placed.span else 1 for axis, size in enumerate(shape)))

        operands = dict(zip(sweep.work.names, map(given, sweep.inputs), strict=True))
        x = xp.broadcast(given(sweep.anchor), shape)
        arrays = xp.launch(primitive_of(sweep.work), sweep.frame.axes, True, program.floats, x=x, **operands)
        arrays = shards.merged(sweep, shape, arrays) if shards else arrays
        for (step, result), array in zip(sweep.outputs, arrays, strict=True):
            if result is not None:
                labels = program.shapes[program.results[result][0]]
                results[result] = array.reshape(tuple(sizes[label] for label in labels))
            elif step is not None:
                known[step] = array
    return tuple(results)

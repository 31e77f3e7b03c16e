"""Joins the programs of a routine, so that one call allocates all their arrays and launches them in turn."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

from ...core.dtypes import UINT8
from ...kernels.numerics import INTERPRETED
from ...layout.alignment import align_up
from ..interface import Launches, Result, Step
from .blueprint import Blueprint, KernelLaunch, Sizes, left_of
from .interpreter import Interpreted
from .launch import Kernel, compile_together
from .launcher import Launcher
from .placeholders import Fixed, Fresh, Given, Leaf, Number, leaves
from .tiling import WARP

_Kind = TypeVar("_Kind")

_POOL_ALIGNMENT = 256  # as an allocation has


def link(steps: Sequence[Step], values: int, results: Sequence[Result]) -> tuple[Launches, Sizes]:
    # A result is allocated in the shape in which it is first given, so that it needs no view.
    first = {each.slot: each for each in reversed(results)}
    slots: list[Any] = list(
        range(values)
    )  # then, for each result of a step, its `Fresh` or the slot of `out`
    launches: list[tuple[Kernel, list[Leaf]]] = []
    for step in steps:
        program: Any = step.program
        made = {
            each: _as_given(each, first.get(slot)) for slot, each in enumerate(program.results, len(slots))
        }
        for kernel in program.launches:
            launches.append(
                (kernel, [_resolved(leaf, step, slots, made) for leaf in leaves(kernel.arguments)])
            )
        slots += [step.slots["out"] if isinstance(each, Given) else made[each] for each in program.results]

    returned = list(
        dict.fromkeys(slots[each.slot] for each in results if isinstance(slots[each.slot], Fresh))
    )
    blueprint, sizes = _blueprint(launches, returned)
    is_own = [each.slot >= values and each is first[each.slot] and not each.is_broadcast for each in results]
    if out := [step.slots["out"] for step in steps if "out" in step.slots]:
        blueprint = blueprint._replace(out=out[0])
    elif not all(is_own):
        places = (
            each.slot if each.slot < values else values + returned.index(slots[each.slot]) for each in results
        )
        views = (
            None if own else (each.shape, each.strides) for each, own in zip(results, is_own, strict=True)
        )
        blueprint, sizes = blueprint._replace(views=tuple(places)), sizes._replace(views=tuple(views))
    negated = any(array.negated for step in steps for array in step.program.call.arrays.values())  # type: ignore[attr-defined]
    return (Interpreted if INTERPRETED else Launcher)(blueprint._replace(negated=negated)), sizes


def _as_given(array: Any, result: Result | None) -> Any:
    if result is None or result.is_broadcast or isinstance(array, Given):
        return array
    return replace(array, shape=result.shape, strides=result.strides)


def _resolved(leaf: Any, step: Step, slots: Sequence[Any], made: Mapping[Any, Any]) -> Any:
    """A program names its operands. In a routine, each is a value of the call, a constant or a result."""
    if isinstance(leaf, Number) and leaf.field in step.constants:
        return Fixed(leaf.dtype, left_of(leaf.taken_from, step.constants[leaf.field]))
    if isinstance(leaf, (Given, Number)):
        source = slots[step.slots[leaf.field]]
        return source if isinstance(source, Fresh) else replace(leaf, field=source)
    return made.get(leaf, leaf)


def _blueprint(
    launches: Sequence[tuple[Kernel, list[Leaf]]], results: list[Fresh]
) -> tuple[Blueprint, Sizes]:
    used = dict.fromkeys([*results, *(leaf for _, taken in launches for leaf in taken)])

    def each(kind: type[_Kind]) -> list[_Kind]:
        return [leaf for leaf in used if isinstance(leaf, kind)]

    pooled = [array for array in each(Fresh)[len(results) :] if not array.zeroed]
    pooled = pooled if len(pooled) > 1 else []
    allocated = [array for array in each(Fresh) if array not in pooled]
    *offsets, total = _offsets(math.prod(array.shape) * array.dtype.size for array in pooled)
    allocated += [Fresh(UINT8, (total,), (1,))] if pooled else []
    given, numbers, fixed = each(Given), each(Number), each(Fixed)
    cells = {leaf: cell for cell, leaf in enumerate([*allocated, *pooled, *given, *numbers, *fixed])}

    if not INTERPRETED:
        compile_together([kernel for kernel, _ in launches])
    blueprint = Blueprint(
        tuple(
            KernelLaunch(
                kernel if INTERPRETED else kernel.binary(),
                WARP * kernel.warps,
                kernel.overlaps,
                kernel.cluster,
                tuple(cells[leaf] for leaf in taken),
            )
            for kernel, taken in launches
        ),
        tuple(array.dtype for array in allocated),
        len(results),
        tuple(place for place, array in enumerate(allocated) if array.zeroed),
        tuple(array.dtype for array in pooled),
        tuple(array.field for array in given),
        tuple((number.field, number.dtype) for number in numbers),
        tuple(number.dtype for number in fixed),
    )
    return blueprint, Sizes(
        tuple(array.shape for array in allocated),
        tuple(array.strides for array in allocated),
        tuple(offsets),
        tuple(number.taken_from for number in numbers),
        tuple(number.value for number in fixed),
        tuple(kernel.programs for kernel, _ in launches),
    )


def _offsets(sizes: Iterable[int]) -> Iterable[int]:
    return accumulate((align_up(size, _POOL_ALIGNMENT) for size in sizes), initial=0)

"""A program as one rank runs it, when some axes of its arguments are split over ranks."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from ..graph import Step
from .program import Program, ProgramBuilder

Axis = tuple[int, int]  # a step, and one of its axes, counted from the end


def _axes_of(program: Program, step: int) -> list[Axis]:
    shape = program.shapes[step]
    return [(step, axis) for axis, label in enumerate(shape, -len(shape)) if label != 1]


def _ties(program: Program) -> dict[Axis, set[Axis]]:
    """For each axis, all that meet it. Equal labels say less: they may be equal by chance."""
    tied: dict[Axis, set[Axis]] = {}
    for number, step in enumerate(program.steps):
        for operand in step.operands:
            theirs = _axes_of(program, operand)
            ours = _axes_of(program, number) if step.op == "view" else [(number, axis) for _, axis in theirs]
            for a, b in zip(ours, theirs, strict=True):
                fewer, more = sorted((tied.setdefault(a, {a}), tied.setdefault(b, {b})), key=len)
                more |= fewer
                tied.update(dict.fromkeys(fewer, more))
    return tied


def _can_split(program: Program, axes: set[Axis]) -> bool:
    """Not where an axis meets itself, as in pairwise differences, or a user's monoid counts along it."""
    steps = [step for step, _ in axes]
    folds = [(program.steps[step].value, axis) for step, axis in axes if program.steps[step].op == "reduce"]
    counts = any(axis in fold.axes and fold.is_indexed_by_user for fold, axis in folds)
    return len(set(steps)) == len(steps) and not counts


@functools.lru_cache(maxsize=1024)
def split_along(program: Program, chosen: Sequence[Axis | None]) -> tuple[Program, tuple[int | None, ...]]:
    """Gives each chosen axis, with all that meet it, a label of its own; or None if it must stay whole."""
    tied, first = _ties(program), 1 + max(itertools.chain([1], *program.shapes))
    relabelled: dict[Axis, int] = {}
    for label, axis in enumerate(chosen, first):
        if axis is not None and axis not in relabelled and program.shapes[axis[0]][axis[1]] != 1:
            axes = tied.get(axis, {axis})
            relabelled |= dict.fromkeys(axes if _can_split(program, axes) else (), label)
    shapes = tuple(
        tuple(
            1 if label == 1 else relabelled.get((step, axis), label)
            for axis, label in enumerate(shape, -len(shape))
        )
        for step, shape in enumerate(program.shapes)
    )
    labels = tuple(axis and relabelled.get(axis) for axis in chosen)
    return with_starts(replace(program, shapes=shapes), frozenset(relabelled.values())), labels


@functools.lru_cache(maxsize=1024)
def with_starts(program: Program, split: frozenset[int]) -> Program:
    """Indexes along those labels gain the shard's start, which is the `size` of the label's negative."""
    builder, moved = ProgramBuilder(), list[int]()
    for number, (step, shape) in enumerate(zip(program.steps, program.shapes, strict=True)):
        if step.op == "argument":
            moved.append(builder.argument(program.arguments[number], shape))
            continue
        moved.append(builder.add(step._replace(operands=tuple(moved[each] for each in step.operands)), shape))
        if step.op == "index" and (label := max(shape)) in split:
            moved[-1] = builder.apply(
                "add", moved[-1], builder.add(Step("size", value=(-label,), kind="int"))
            )
    return builder.program([(moved[step], dtype) for step, dtype in program.results], program.floats)

"""Joins the programs of a routine, so that one call allocates all their arrays and launches them in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...core.call import ArrayInfo, Arrays, Shape
from ...core.config import OVERRIDE
from ...core.errors import ConfigError
from ...kernels.numerics import INTERPRETED
from ...layout.strides import dense_strides
from ..interface import Routine, Step
from .driver import RefusedError
from .launch import Kernel
from .launcher import Launcher, interpret
from .negation import run_negated
from .placeholders import Fixed, Fresh, Given, Number


def link(steps: Sequence[Step], values: int, results: Mapping[int, Shape]) -> Routine:
    """A context may have fewer multiprocessors than its device, and refuse a cluster.

    The routine is then planned again, for good. Until a cluster has run, only new arrays have been written.
    """
    run = _link(steps, values, results)
    programs: list[Any] = [step.program for step in steps]
    clustered = [program for program in programs if program.tiling.tile.peers > 1]
    if not clustered:
        return run

    def run_or_plan_again(given: Sequence[Any]) -> Arrays:
        nonlocal run
        try:
            return run(given)
        except RefusedError as refusal:
            if OVERRIDE.get() == clustered[0].config:
                raise ConfigError(f"{OVERRIDE.get()} does not fit this context: {refusal}") from None
        smaller = [each.without_clusters() if each in clustered else each for each in programs]
        run = _link(
            [step._replace(program=each) for step, each in zip(steps, smaller, strict=True)], values, results
        )
        return run(given)

    return run_or_plan_again


def _link(steps: Sequence[Step], values: int, results: Mapping[int, Shape]) -> Routine:
    slots: list[Any] = list(range(values))  # each becomes the `Fresh` that a step leaves there, if one does
    kernels: list[Kernel] = []
    read: dict[int, ArrayInfo] = {}
    written = None
    for step in steps:
        program: Any = step.program
        renewed = {
            each: _in_shape(each, results.get(slot)) for slot, each in enumerate(program.results, len(slots))
        }
        kernels += [
            kernel.with_leaves(partial(_resolved, step, slots, renewed)) for kernel in program.launches
        ]
        read |= {step.slots[name]: array for name, array in program.call.arrays.items()}
        written = step.slots.get("out", written)
        slots += [written if isinstance(each, Given) else renewed[each] for each in program.results]

    outputs = [slots[slot] for slot in results]
    fresh, device = (
        [each for each in outputs if isinstance(each, Fresh)],
        torch.device(read[min(read)].device),
    )
    run = (
        partial(interpret, kernels, fresh, device)
        if INTERPRETED
        else Launcher(kernels, fresh, device).routine()
    )
    if written is not None:
        run = partial(_run_into, run, written)
    elif len(fresh) < len(outputs):
        raise AssertionError("a routine with launches gives only what they wrote")
    return partial(run_negated, run, written) if any(array.negated for array in read.values()) else run


def _in_shape(result: Any, shape: Shape | None) -> Any:
    return (
        result
        if shape is None or getattr(result, "shape", shape) == shape
        else replace(result, shape=shape, strides=dense_strides(shape))
    )


def _resolved(step: Step, slots: Sequence[Any], renewed: Mapping[Any, Any], leaf: Any) -> Any:
    """A program names its operands. In a routine, each is a value of the call, a constant or an earlier result."""
    if isinstance(leaf, Number) and leaf.field in step.constants:
        return Fixed(leaf.dtype, leaf.of(step.constants[leaf.field]))
    if isinstance(leaf, (Given, Number)):
        source = slots[step.slots[leaf.field]]
        return source if isinstance(source, Fresh) else replace(leaf, field=source)
    return renewed.get(leaf, leaf) if isinstance(leaf, Fresh) else leaf


def _run_into(run: Routine, slot: int, values: Sequence[Any]) -> Arrays:
    torch.autograd.graph.increment_version(values[slot])
    run(values)
    return (values[slot],)

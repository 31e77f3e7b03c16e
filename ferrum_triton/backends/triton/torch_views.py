"""Kernels see only memory, so views, `out` and pending negations are handled around their launches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ...core.call import Arrays
from ...layout.alignment import VECTOR_BYTES
from ...layout.strides import offset_range
from ..interface import Routine
from .blueprint import Blueprint


def around(blueprint: Blueprint, sizes: Any, run: Routine) -> Routine:
    """`run` gives the arrays that it allocated as results."""
    if blueprint.out is not None:
        run = partial(_run_into, run, blueprint.out)
    elif blueprint.views:
        run = partial(_run_and_view, run, blueprint.views, sizes[-1])
    return partial(_run_negated, run, blueprint.out) if blueprint.negated else run


def _run_into(run: Routine, out: int, values: Sequence[Any]) -> Arrays:
    torch.autograd.graph.increment_version(values[out])
    run(values)
    return (values[out],)


def _run_and_view(
    run: Routine, places: Sequence[int], layouts: Sequence[Any], values: Sequence[Any]
) -> Arrays:
    arrays = (*values, *run(values))
    return tuple(
        [
            arrays[at].as_strided(*view) if view else arrays[at]
            for at, view in zip(places, layouts, strict=True)
        ]
    )


def _run_negated(run: Routine, out: int | None, values: Sequence[Any]) -> Arrays:
    """For views such as `z.conj().imag`."""
    results = run([value if slot == out else _resolved(value) for slot, value in enumerate(values)])
    if out is not None and values[out].is_neg():
        values[out].neg_()
    return results


def _resolved(value: Any) -> Any:
    """Unlike `resolve_neg`, this keeps the strides and alignment that the kernel was chosen for."""
    if not isinstance(value, torch.Tensor) or not value.is_neg():
        return value
    span = offset_range(value.shape, value.stride())[1] + 1
    lead = value.data_ptr() % VECTOR_BYTES // value.element_size()
    memory = value.new_empty(lead + span)
    memory[lead:] = value.as_strided((span,), (1,))
    return memory.as_strided(value.shape, value.stride(), lead)

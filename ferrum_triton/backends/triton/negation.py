"""torch views with a pending negation, such as `z.conj().imag`. Kernels see only memory."""

from collections.abc import Sequence
from typing import Any

import torch

from ...core.call import Arrays
from ...layout.alignment import VECTOR_BYTES
from ...layout.strides import offset_range
from ..interface import Routine


def run_negated(run: Routine, out: int | None, values: Sequence[Any]) -> Arrays:
    """`out` is the slot of the array that the routine writes to, if there is one."""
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

"""torch views with a pending negation, such as `z.conj().imag`. Kernels see only memory."""

from collections.abc import Callable
from typing import Any

import torch

from ...core.call import Extras, Operands
from ...layout.alignment import VECTOR_BYTES
from ...layout.strides import offset_range


def run_negated(run: Callable[[Operands], Any], operands: Operands) -> Any:
    inputs = {name: _resolved(value) for name, value in operands._asdict().items() if name != "out"}
    inputs["extras"] = Extras(*map(_resolved, operands.extras))
    result = run(operands._replace(**inputs))
    if operands.out is not None and operands.out.is_neg():
        operands.out.neg_()
    return result


def _resolved(value: Any) -> Any:
    """Unlike `resolve_neg`, this keeps the strides and alignment that the kernel was chosen for."""
    if not isinstance(value, torch.Tensor) or not value.is_neg():
        return value
    span = offset_range(value.shape, value.stride())[1] + 1
    lead = value.data_ptr() % VECTOR_BYTES // value.element_size()
    memory = value.new_empty(lead + span)
    memory[lead:] = value.as_strided((span,), (1,))
    return memory.as_strided(value.shape, value.stride(), lead)

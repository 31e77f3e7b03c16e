"""A fused function under torch.compile, which guards on its signature and takes its program as a constant."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ...arrays.adapters import is_instance
from ...arrays.torch_private import in_forward_mode, in_torch_func
from ...trace.fused.recording import Recorded, Recordings
from ...trace.fused.signature import Signature, signature_of
from .apply_op import add_fused_to_graph


def fits_in_graph(given: Sequence[Any]) -> bool:
    """As with any op of ours, DTensors and dual tensors run between two graphs."""
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    is_sharded = any(is_instance(each, "torch.distributed.tensor", "DTensor") for each in tensors)
    return len(tensors) > 0 and not is_sharded and not (in_forward_mode() and not in_torch_func())


def add_call_to_graph(serial: str, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
    signature, sizes = signature_of(given, keywords, guard_or_false)
    read: tuple[tuple[int, int], ...] = ()
    while isinstance(found := _recorded(serial, signature, read), int):
        read += ((found, operator.index(sizes[found])),)
    recorded = Recorded(*found)
    recorded.check_sizes(sizes)
    values = [given[place] for place in recorded.arrays + recorded.numbers]
    return recorded.arranged(add_fused_to_graph(found[0], values))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _recorded(serial: str, signature: Signature, read: tuple[tuple[int, int], ...]) -> Any:
    """As plain tuples, with the program as its text."""
    found = Recordings.named(serial).lookup(signature, read)
    return found if isinstance(found, int) else (found.program.text, *found[1:])

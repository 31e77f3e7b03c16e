"""A fused function under torch.compile, which guards on its signature and takes its program as a constant."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true, statically_known_true

from ...arrays.adapters import is_instance
from ...arrays.torch_private import check_at_run_time, in_forward_mode, in_torch_func
from ...trace.fused.recording import Recorded, Recordings
from ...trace.fused.signature import Read, Signature, answered, signature_of
from .apply_op import add_fused_to_graph


def fits_in_graph(given: Sequence[Any]) -> bool:
    """As with any op of ours, DTensors and dual tensors run between two graphs."""
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    is_sharded = any(is_instance(each, "torch.distributed.tensor", "DTensor") for each in tensors)
    return len(tensors) > 0 and not is_sharded and not (in_forward_mode() and not in_torch_func())


def add_call_to_graph(serial: str, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
    signature, labelled = signature_of(given, keywords, statically_known_true)
    found, sizes = answered(functools.partial(_recorded, serial), signature, labelled, _requires)
    recorded = Recorded(*found)
    recorded.check_sizes(sizes)
    values = [given[place] for place in recorded.arrays + recorded.numbers]
    return recorded.arranged(add_fused_to_graph(found[0], values))


def _requires(is_equal: Any) -> bool:
    """Sizes that depend on data are checked as the graph runs."""
    if holds := guard_or_true(is_equal):
        check_at_run_time(is_equal)
    return holds


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _recorded(serial: str, signature: Signature, read: Read) -> Any:
    """As plain tuples, with the program as its text."""
    found = Recordings.named(serial).lookup(signature, read)
    return (found.program.text, *found[1:]) if isinstance(found, Recorded) else found

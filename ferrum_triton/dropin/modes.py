"""Carries batch invariance from a forward that we took to its backward.

We sit below autograd, and have no node to record the mode in. So we remember the memory of the tensor that
torch saves, and know the backward when it brings that memory back.
"""

import weakref

import torch

from ..runtime import invariance

_SAVED: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()


def remember(saved: torch.Tensor) -> None:
    if invariance.is_on():
        _SAVED.add(saved.untyped_storage())
    elif _SAVED:
        _SAVED.discard(saved.untyped_storage())


def mode_of_forward(arguments: tuple[object, ...]) -> bool | None:
    """True in the backward of an invariant forward. Otherwise None, which leaves the mode as it is."""
    if not _SAVED or torch._C._current_graph_task_id() < 0:
        return None
    tensors = (each for each in arguments if isinstance(each, torch.Tensor) and torch._C._has_storage(each))
    return any(tensor.untyped_storage() in _SAVED for tensor in tensors) or None

"""Which calls are worth taking from torch. The figures are those of torch 2.11 on an H100."""

import math

import torch

from ..runtime import invariance

# A call through Python costs some 20 µs more on the host than torch's own. From this size on, the device
# is busy for longer than that, so the host keeps ahead of it.
LARGE_BYTES = 64 * 2**20

# torch gives a slice of softmax or argmax to few threads: at this length it takes over 30 µs, however
# few slices there are.
LONG_SLICE = 100_000

# torch's sums are within 7% of the floor on contiguous slices from this length on. So is its float32
# softmax at this length.
_TORCHS_BEST_WIDTH = 1024

TOO_SMALL = "too small to gain"


def surely_too_small(op: str) -> int:
    """The bytes below which `reason_to_decline` says so, whatever the axes."""
    return 0 if op == "logsumexp" else 2 * LONG_SLICE if "softmax" in op or op == "argmax" else LARGE_BYTES


def patience(op: str) -> int:
    """How many calls in a row, from its first, an op hands back before it is left to torch.

    Every norm and bias of a model sums, and sums gain least. The others must outlast the layers of a deep
    model, to meet its logits.
    """
    return 64 if op in ("sum", "mean") else 1024


def reason_to_decline(op: str, x: torch.Tensor, axes: tuple[int, ...]) -> str | None:
    if invariance.is_on():  # a row must not change hands as its batch grows
        return None
    if op == "logsumexp":  # torch composes it of several launches, which cost more than ours at any size
        return None
    length = math.prod([x.shape[axis] for axis in axes])
    if length >= LONG_SLICE and ("softmax" in op or (op == "argmax" and length < x.numel())):
        return None
    if x.nbytes < LARGE_BYTES:
        return TOO_SMALL
    rows = x.is_contiguous() and axes == tuple(range(x.dim() - len(axes), x.dim()))
    if op in ("sum", "mean"):
        at_the_floor = rows and length >= _TORCHS_BEST_WIDTH
    else:
        forward = op in ("softmax", "log_softmax")
        at_the_floor = forward and rows and length == _TORCHS_BEST_WIDTH and x.dtype is torch.float32
    return "as fast in torch" if at_the_floor else None

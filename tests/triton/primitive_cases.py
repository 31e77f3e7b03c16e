"""Calls of the primitives that between them take every path through their kernels."""

import math
from dataclasses import dataclass, field

import torch

from .. import primitives
from ..primitives import Logits, Weights


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    order: tuple[int, ...] | None = None  # of the axes in memory, slowest first
    offset: int = 0
    tokens: int = 1
    fused: dict = field(default_factory=dict)  # "mask", "scale" (a number or "rows") and "softcap"

    def __str__(self):
        return self.name

    @property
    def last_axis(self):
        return self.axes == (len(self.shape) - 1,)

    @property
    def wide(self):
        return torch.float64 if self.dtype is torch.float64 else torch.float32

    def full(self, device, seed=0):
        values = 3 * _normal((self.offset + math.prod(self.shape),), seed, device)
        order = self.order or range(len(self.shape))
        laid_out = values.to(device, self.dtype)[self.offset :].view([self.shape[axis] for axis in order])
        return laid_out.permute([list(order).index(axis) for axis in range(len(self.shape))])

    def per_slice(self, device, seed):
        shape = [1 if axis in self.axes else size for axis, size in enumerate(self.shape)]
        return _normal(shape, seed, device).to(device, self.wide)

    def per_token(self, device):
        """Tokens, which are strided and include some out of range, and a weight for each."""
        shape, classes = (*self.shape[:-1], self.tokens), self.shape[-1]
        if device == "meta":
            return [torch.empty(shape, dtype=dtype, device=device) for dtype in (torch.int64, self.wide)]
        tokens = torch.randint(classes, (*shape, 2), generator=_seeded(1))
        tokens.view(-1)[:8:2] = torch.tensor([0, classes - 1, -100, 2**32])
        return tokens.to(device)[..., 0], torch.randn(shape, generator=_seeded(2)).to(device, self.wide)

    def logits(self, device):
        scale, mask = self.fused.get("scale"), None
        if self.fused.get("mask"):
            mask = (torch.rand(self.shape[-2:], generator=_seeded(3)) < 0.8).to(device)
        scale = self.per_slice(device, 4) if scale == "rows" else scale
        return Logits(self.full(device), mask, scale, self.fused.get("softcap"))


def _seeded(seed):
    return torch.Generator().manual_seed(seed)


def _normal(shape, seed, device):
    """The same values for every device. For the meta device, of any size, none."""
    return (
        torch.empty(shape, device=device) if device == "meta" else torch.randn(shape, generator=_seeded(seed))
    )


CASES = [
    Case("rows", (5, 256), (1,), torch.bfloat16),
    Case("ragged", (2, 3, 203), (2,), torch.bfloat16, offset=3, tokens=3, fused={"scale": -1.7}),
    Case("capped", (5, 77), (1,), fused={"scale": "rows", "softcap": 4.0, "mask": True}),
    Case("columns", (2, 37, 24), (1,), torch.float16, fused={"scale": "rows", "mask": True}),
    Case("transposed", (8, 40), (1,), torch.float64, order=(1, 0), tokens=2, fused={"scale": 0.3}),
    Case("many_tokens", (3, 21), (1,), order=(1, 0), tokens=37, fused={"scale": "rows", "mask": True}),
    Case("two_axes", (6, 3, 20), (0, 2), fused={"softcap": 30.0}),
]


def _state(case, device):
    """Any state will do for a primitive that is given one."""
    return 9 + case.per_slice(device, 5), case.per_slice(device, 6).abs()


def _stats(op):
    return lambda case, device: primitives.stats(op, case.logits(device), case.axes)


def _pick(case, device):
    return primitives.pick(case.logits(device), case.per_token(device)[0], *_state(case, device))


def _pick_loss(case, device):
    return primitives.pick_loss(case.logits(device), case.per_token(device)[0], *_state(case, device), -100)


def _softmax_backward(op):
    def call(case, device):
        result = case.full(device, 7).abs_().mul_(0.1 if op is primitives.SOFTMAX_BACKWARD else -1)
        dtype = str(case.dtype).removeprefix("torch.")
        return primitives.softmax_backward(
            op, result, case.full(device, 8), case.logits(device), case.axes, dtype
        )

    return call


def _logits_backward(*optional):
    def call(case, device):
        top, log_sum = _state(case, device)
        given = {name: case.per_slice(device, seed) for seed, name in enumerate(("weight", *optional), 9)}
        if case.last_axis and "log_weight" not in optional:
            given["tokens"], given["token_weights"] = case.per_token(device)
        return primitives.logits_backward(
            case.logits(device), case.axes, Weights(top=top, log_sum=log_sum, **given)
        )

    return call


def _affine(case, device):
    return primitives.affine(
        case.full(device), case.axes, *(case.per_slice(device, seed) for seed in range(3))
    )


PRIMITIVES = {
    **{
        op.name: _stats(op)
        for op in (
            primitives.STATS,
            primitives.STATS_LOGSUMEXP,
            primitives.STATS_ENTROPY,
            primitives.STATS_MEAN_LOG,
        )
    },
    "pick": _pick,
    "pick_loss": _pick_loss,
    **{
        op.name: _softmax_backward(op)
        for op in (primitives.SOFTMAX_BACKWARD, primitives.LOG_SOFTMAX_BACKWARD)
    },
    "loss_backward": _logits_backward("offset"),
    "entropy_backward": _logits_backward("log_weight"),
    "affine": _affine,
}

CALLS = [(name, case) for name in PRIMITIVES for case in CASES if case.last_axis or "pick" not in name]

"""The definitions that the samples were made from. A change here would no longer describe them."""

import math
import operator

import ferrum_triton as ft
from ferrum_triton import layout

m = ft.math


def _better(a, b):
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return m.where(wins, a[0], b[0]), m.where(wins, a[1], b[1])


def _every_operation(x, index):
    size = m.abs(x) + 1
    curves = m.exp(-size) + m.log(size) + m.log1p(size) + m.sqrt(size) + m.tanh(x) + m.floor(x)
    arithmetic = x**2 / size - size**1.5 + x // 2 + x % 2 + m.minimum(x, 0) * m.maximum(x, -1)
    truths = (m.isnan(x) | m.isinf(x)) ^ ~m.isfinite(x) & (x <= 0) | (x != 1) & (x >= 2)
    return curves + arithmetic, m.where(truths, index << 2, index >> 1) + index // 3 + index % 3


REDUCTIONS = {
    "squares": ft.reduction(identity=0, map=lambda x: x * x, combine=operator.add),
    "peak": ft.reduction(identity=(-math.inf, 2**62), map=lambda x, index: (abs(x), index), combine=_better),
    "every_operation": ft.reduction(
        identity=(0.0, 0),
        map=_every_operation,
        combine=lambda a, b: (a[0] + b[0], a[1] + b[1]),
        finish=lambda state, count: (state[0] / count, state[1]),
    ),
}

SWIZZLE = layout.Swizzle(2, 0, 3)
CONFIGS = [
    ft.Config(),
    ft.Config(variant="split", block_kept=4, block_reduced=32, unroll=2, vector=4, warps=2, split=3),
    ft.Config(swizzle=SWIZZLE),
]


def every_function(x, mask, scale, tokens):
    """Each function, with each of its options. x is (2, 3, 5), and `tokens` has two for each row."""
    target = tokens[..., 0]
    return {
        "sum": ft.sum(x, (0, 2), keepdims=True, dtype="float64"),
        "sum masked": ft.sum(x, mask=mask),
        "sum of integers": ft.sum(tokens, 0, dtype="int32"),
        "prod": ft.prod(x, 1, mask=mask),
        "mean": ft.mean(x, -1),
        "mean masked": ft.mean(x, -1, mask=mask),
        "max": ft.max(x, -1, mask=mask),
        "min": ft.min(x, ()),
        "argmax": ft.argmax(x, 1),
        "argmin": ft.argmin(x, keepdims=True),
        "any": ft.any(mask, 0),
        "all": ft.all(tokens, -1),
        "var": ft.var(x, 1, correction=1),
        "std": ft.std(x, correction=0.5),
        **dict(zip(("var_mean", "its mean"), ft.var_mean(x, -1), strict=True)),
        **{f"norm {order}": ft.norm(x, -1, ord=order) for order in (1, 2, math.inf)},
        "logsumexp": ft.logsumexp(x, -1, mask=mask),
        "softmax": ft.softmax(x, (0, 1), scale=0.5),
        "softmax fused": ft.softmax(x, scale=scale, softcap=3.0, mask=mask),
        "softmax out": ft.softmax(x, out=x * 2),
        "log_softmax": ft.log_softmax(x, 1, dtype="float64"),
        "entropy": ft.entropy(x, scale=scale, softcap=3.0, keepdims=True),
        "token_logprobs": ft.token_logprobs(x, target, scale=-0.7),
        **dict(
            zip(("several", "their entropy"), ft.token_logprobs(x, tokens, with_entropy=True), strict=True)
        ),
        "cross_entropy": ft.cross_entropy(x, target, ignore_index=1),
        "cross_entropy sum": ft.cross_entropy(x, target, label_smoothing=0.1, z_loss=0.01, reduction="sum"),
        "cross_entropy none": ft.cross_entropy(x, target, softcap=3.0, reduction="none"),
    }


def torch_arguments(device="cpu"):
    import torch

    x = (torch.arange(30.0).reshape(2, 3, 5) * 1.7).sin() * 2
    arguments = x, torch.arange(5) != 3, x[..., :1].abs() + 0.5, torch.arange(12).reshape(2, 3, 2) % 5
    return tuple(each.to(device) for each in arguments)

"""Each differentiable function with its options, beside the same thing in torch's own operations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.nn import functional

import ferrum_triton as ft

SHAPE = (2, 3, 5)


class Case(NamedTuple):
    ours: Callable
    theirs: Callable
    takes_scale: bool = False


def randn(shape, device="cpu", dtype=torch.float64, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)


def inputs(case, device, dtype=torch.float64, shape=SHAPE):
    arrays = [randn(shape, device, dtype), randn((shape[1], 1), device, dtype, seed=1)]
    return tuple(array.requires_grad_() for array in arrays[: 1 + case.takes_scale])


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def value_and_grads(fn, arrays):
    results = as_tuple(fn(*arrays))
    upstream = [randn(r.shape, r.device, torch.bfloat16, seed=2).to(r.dtype) for r in results]
    return *results, *torch.autograd.grad(results, arrays, upstream)


def keep(x):
    return torch.arange(x.shape[-1], device=x.device) % 3 != 1


def ids(x, *more):
    """Several for one row repeat, and the first is 0."""
    shape = (*x.shape[:-1], *more)
    return (torch.arange(math.prod(shape), device=x.device) // 2 * 3 % x.shape[-1]).reshape(shape)


def _cap(x):
    return 1.5 * torch.tanh(x / 1.5)


def _entropy(z, axis=-1):
    return -(z.softmax(axis) * z.log_softmax(axis)).sum(axis)


def _loss(z, z_loss=0, **options):
    targets = ids(z)
    losses = functional.cross_entropy(z.movedim(-1, 1), targets, reduction="none", ignore_index=0, **options)
    return losses + z_loss * z.logsumexp(-1) ** 2 * (targets != 0)


def _kept(x, other):
    return x.where(keep(x), other)


def _only_kept(x):
    return x[..., [place for place in range(x.shape[-1]) if place % 3 != 1]]


CASES = {
    "sum": Case(lambda x: ft.sum(x, (0, 2)), lambda x: x.sum((0, 2))),
    "sum-masked": Case(lambda x: ft.sum(x, mask=keep(x)), lambda x: _kept(x, 0).sum()),
    "sum-no-axes": Case(lambda x: ft.sum(x, ()), lambda x: x + 0),
    "mean": Case(lambda x: ft.mean(x, 1, keepdims=True), lambda x: x.mean(1, True)),
    "mean-masked": Case(
        lambda x: ft.mean(x, -1, mask=keep(x)), lambda x: _kept(x, 0).sum(-1) / keep(x).sum()
    ),
    "prod": Case(lambda x: ft.prod(x, (0, 1)), lambda x: x.prod(0).prod(0)),
    "prod-masked": Case(lambda x: ft.prod(x, (0, 2), mask=keep(x)), lambda x: _kept(x, 1).prod(2).prod(0)),
    "max": Case(lambda x: ft.max(x, 1), lambda x: x.amax(1)),
    "min-masked": Case(lambda x: ft.min(x, -1, mask=keep(x)), lambda x: _kept(x, math.inf).amin(-1)),
    "var": Case(lambda x: ft.var(x, (0, 2), correction=1), lambda x: x.var((0, 2))),
    "std": Case(lambda x: ft.std(x, 1, correction=0.5), lambda x: x.std(1, correction=0.5)),
    "var_mean": Case(lambda x: ft.var_mean(x, -1), lambda x: torch.var_mean(x, -1, correction=0)),
    "norm-1": Case(lambda x: ft.norm(x, 0, ord=1), lambda x: x.abs().sum(0)),
    "norm-2": Case(lambda x: ft.norm(x, (0, 1)), lambda x: x.square().sum((0, 1)).sqrt()),
    "norm-inf": Case(lambda x: ft.norm(x, ord=math.inf), lambda x: x.abs().max()),
    "var_mean-masked": Case(
        lambda x: ft.var_mean(_kept(x, math.nan), (0, 2), correction=1, mask=keep(x)),
        lambda x: torch.var_mean(_only_kept(x), (0, 2)),
    ),
    "std-masked": Case(lambda x: ft.std(x, -1, mask=keep(x)), lambda x: _only_kept(x).std(-1, correction=0)),
    "norm-1-masked": Case(lambda x: ft.norm(x, ord=1, mask=keep(x)), lambda x: _kept(x, 0).abs().sum()),
    "norm-2-masked": Case(
        lambda x: ft.norm(_kept(x, math.inf), -1, mask=keep(x)), lambda x: _only_kept(x).norm(dim=-1)
    ),
    "norm-inf-masked": Case(
        lambda x: ft.norm(x, -1, ord=math.inf, mask=keep(x)), lambda x: _kept(x, 0).abs().amax(-1)
    ),
    "entropy-masked": Case(
        lambda x: ft.entropy(_kept(x, math.nan), mask=keep(x)), lambda x: _entropy(_only_kept(x))
    ),
    "cross_entropy-sum": Case(
        lambda x: ft.cross_entropy(x, ids(x), ignore_index=0, reduction="sum"), lambda x: _loss(x).sum()
    ),
    "logsumexp": Case(lambda x: ft.logsumexp(x, 1), lambda x: x.logsumexp(1)),
    "logsumexp-masked": Case(
        lambda x: ft.logsumexp(x, (0, 2), mask=keep(x)), lambda x: _kept(x, -math.inf).logsumexp((0, 2))
    ),
    "softmax": Case(ft.softmax, lambda x: x.softmax(-1)),
    "softmax-options": Case(
        lambda x: ft.softmax(x, scale=-0.7, softcap=1.5, mask=keep(x)),
        lambda x: _kept(_cap(x * -0.7), -math.inf).softmax(-1),
    ),
    "softmax-scales": Case(lambda x, s: ft.softmax(x, scale=s), lambda x, s: (x * s).softmax(-1), True),
    "log_softmax": Case(lambda x: ft.log_softmax(x, 1, scale=2), lambda x: (2 * x).log_softmax(1)),
    "log_softmax-scales": Case(
        lambda x, s: _kept(ft.log_softmax(x, scale=s, softcap=1.5, mask=keep(x)), 0),
        lambda x, s: _kept(_kept(_cap(x * s), -math.inf).log_softmax(-1), 0),
        True,
    ),
    "entropy": Case(lambda x: ft.entropy(x, 1, scale=0.5, softcap=1.5), lambda x: _entropy(_cap(x / 2), 1)),
    "entropy-scales": Case(lambda x, s: ft.entropy(x, scale=s), lambda x, s: _entropy(x * s), True),
    "token_logprobs": Case(
        lambda x: ft.token_logprobs(x, ids(x)), lambda x: x.log_softmax(-1).gather(-1, ids(x, 1))[..., 0]
    ),
    "token_logprobs-options": Case(
        lambda x: ft.token_logprobs(x, ids(x, 3), scale=2, softcap=1.5, with_entropy=True),
        lambda x: (_cap(2 * x).log_softmax(-1).gather(-1, ids(x, 3)), _entropy(_cap(2 * x))),
    ),
    "token_logprobs-ignoring": Case(
        lambda x: ft.token_logprobs(x, ids(x, 3), mask=keep(x), ignore_index=0).clip(-99, None),
        lambda x: (
            _kept(x, -math.inf).log_softmax(-1).gather(-1, ids(x, 3)).where(ids(x, 3) != 0, 0).clip(-99)
        ),
    ),
    "token_logprobs-scales": Case(
        lambda x, s: ft.token_logprobs(x, ids(x, 2), scale=s),
        lambda x, s: (x * s).log_softmax(-1).gather(-1, ids(x, 2)),
        True,
    ),
    "topk": Case(lambda x: ft.topk(x, 2, 1, largest=False)[0], lambda x: x.topk(2, 1, False).values),
    "topk_logprobs": Case(lambda x: ft.topk_logprobs(x, 4)[0], lambda x: x.log_softmax(-1).topk(4).values),
    "topk_logprobs-options": Case(
        lambda x, s: ft.topk_logprobs(x, 2, scale=s, softcap=1.5, mask=keep(x))[0],
        lambda x, s: _kept(_cap(x * s), -math.inf).log_softmax(-1).topk(2).values,
        True,
    ),
    "token_logprobs-many": Case(
        lambda x: ft.token_logprobs(x, ids(x, 21)), lambda x: x.log_softmax(-1).gather(-1, ids(x, 21))
    ),
    "cross_entropy": Case(
        lambda x: ft.cross_entropy(x, ids(x), ignore_index=0), lambda x: _loss(x).sum() / (ids(x) != 0).sum()
    ),
    "cross_entropy-options": Case(
        lambda x: ft.cross_entropy(
            x, ids(x), ignore_index=0, label_smoothing=0.25, z_loss=0.1, softcap=1.5, reduction="none"
        ),
        lambda x: _loss(_cap(x), 0.1, label_smoothing=0.25),
    ),
}


def each_case(*names):
    return pytest.mark.parametrize("case", [pytest.param(CASES[name], id=name) for name in names or CASES])

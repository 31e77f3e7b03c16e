"""torch's own ops, eager and under `torch.compile`."""

import math
import types
from typing import Any

import torch
from torch.nn import functional

from ....arrays.torch_tensors import TORCH
from ....core.call import Array
from ..rigs import Subject
from ..workload import Workload
from .composed import Native, compose


def eager(workload: Workload) -> Subject:
    return compose(TORCH, workload, _op(workload))


def compiled(workload: Workload, **options: Any) -> Subject:
    function: Any = eager(workload)
    # Dynamo caches by code object. A copy each keeps workloads from sharing guards and the recompile limit.
    own = types.FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)
    return torch.compile(own, fullgraph=True, dynamic=False, options=options)


def _op(workload: Workload) -> Native | None:
    """An op that is not listed here goes by its own name, if torch has that."""
    name, axes, axis, order = workload.op, workload.axes, workload.axis_argument, workload.ord
    dtype, reduction = getattr(torch, workload.result_dtype.name), workload.reduction
    if workload.elementwise and hasattr(torch, name) and len(axes) == 1:
        softmax = getattr(torch, name)
        # A float32 scale array promotes a half x, so fused calls convert afterwards.
        if "rows" in (workload.scale, workload.temperature):
            return lambda x, _: softmax(x, axes[0]).to(dtype)
        return lambda x, _: softmax(x, axes[0], dtype=dtype)

    smoothing, several, with_entropy = workload.label_smoothing, workload.tokens > 1, workload.with_entropy

    def log_softmax(x: Array) -> Array:
        return x - torch.logsumexp(x, axes, keepdim=True)

    def prod(x: Array, _: Array) -> Array:
        for one in reversed(axes):
            x = torch.prod(x, one, dtype=dtype)
        return x

    def entropy(x: Array, _: Array) -> Array:
        z = x.to(dtype)
        p = torch.softmax(z, axes[0]) if len(axes) == 1 else log_softmax(z).exp()
        return torch.logsumexp(z, axes) - (p * z).sum(axes)

    kept, is_soft = workload.kept_shape, workload.soft_targets
    inner = math.prod(workload.shape[axes[-1] + 1 :])
    as_torch = (-1, workload.reduced_count, *[inner] * (inner > 1))  # which has the classes on axis 1

    def cross_entropy(x: Array, targets: Array, weight: Array = None) -> Array:
        targets = targets.to(dtype).reshape(as_torch) if is_soft else targets.view(-1, *as_torch[2:])
        weight = None if weight is None else weight.to(dtype)
        losses = functional.cross_entropy(
            x.to(dtype).reshape(as_torch), targets, weight, reduction=reduction, label_smoothing=smoothing
        )
        return losses.view(kept) if reduction == "none" else losses

    def token_logprobs(x: Array, tokens: Array) -> Any:
        log_p = torch.log_softmax(x, -1, dtype=dtype)
        picked = log_p.gather(-1, tokens) if several else log_p.gather(-1, tokens[..., None])[..., 0]
        return (picked, entropy(x, tokens)) if with_entropy else picked

    k, largest = workload.k, workload.largest

    def topk_logprobs(x: Array, _: Array) -> Any:
        values, indices = torch.topk(x, k)
        return values.to(dtype) - torch.logsumexp(x.to(dtype), -1, keepdim=True), indices

    def value_range(x: Array, _: Array) -> Array:
        if len(axes) == 1:  # one pass, but only over one axis
            low, high = torch.aminmax(x, dim=axes[0])
        else:
            low, high = torch.amin(x, axes), torch.amax(x, axes)
        return high.to(dtype) - low.to(dtype)

    widen = not workload.element.is_float or workload.result_dtype.size < workload.element.size
    ops: dict[str, Native] = {
        "sum": lambda x, _: torch.sum(x, axes, dtype=dtype),
        "mean": lambda x, _: torch.mean(x, axes, dtype=dtype),
        "prod": prod,
        "max": lambda x, _: torch.amax(x, axes),
        "min": lambda x, _: torch.amin(x, axes),
        "argmax": lambda x, _: torch.argmax(x, None if axis is None else axes[0]),
        "argmin": lambda x, _: torch.argmin(x, None if axis is None else axes[0]),
        "var": lambda x, _: torch.var(x.to(dtype), axes, correction=0),
        "std": lambda x, _: torch.std(x.to(dtype), axes, correction=0),
        "var_mean": lambda x, _: torch.var_mean(x.to(dtype), axes, correction=0),
        "norm": lambda x, _: torch.linalg.vector_norm(x.to(dtype) if widen else x, order, axes, dtype=dtype),
        "softmax": lambda x, _: log_softmax(x.float()).exp().to(dtype),
        "log_softmax": lambda x, _: log_softmax(x.float()).to(dtype),
        "value_range": value_range,
        "topk": lambda x, _: tuple(torch.topk(x, k, axes[0], largest)),
        "topk_logprobs": topk_logprobs,
        "entropy": entropy,
        "token_logprobs": token_logprobs,
        "cross_entropy": cross_entropy,
    }
    if name in ops or not hasattr(torch, name):
        return ops.get(name)
    own, converts = getattr(torch, name), dtype.is_floating_point
    return lambda x, _: own(x.to(dtype) if converts else x, axes)

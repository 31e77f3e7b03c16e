"""The ops as NumPy spells them. MLX spells most the same way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....arrays.numpy_arrays import NUMPY
from ....core.call import Array
from ..rigs import Subject
from ..workload import Workload
from .composed import Native, compose


def eager(workload: Workload) -> Subject:
    def logsumexp(x: Array, axis: tuple[int, ...], keepdims: bool = False) -> Array:
        top = x.max(axis, keepdims=True)
        total = top + np.log(np.exp(x - top).sum(axis, keepdims=True))
        return total if keepdims else total.squeeze(axis)

    def softmax(x: Array, axis: tuple[int, ...]) -> Array:
        weights = np.exp(x - x.max(axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)

    return compose(
        NUMPY, workload, spelled(np, workload, np.dtype(workload.result_dtype.name), logsumexp, softmax)
    )


def spelled(
    xp: Any, workload: Workload, dtype: Any, logsumexp: Callable[..., Array], softmax: Callable[..., Array]
) -> Native | None:
    """An op that is not listed here goes by its own name, if the library has that."""
    name, axes, order = workload.op, workload.axes, workload.ord

    if name == "cross_entropy" and (
        workload.weight or workload.soft_targets or axes[0] < len(workload.shape) - 1
    ):
        return None

    def topk(x: Array, _: Array) -> Any:
        x = xp.moveaxis(x, axes[0], -1)
        keys = getattr(xp, "stop_gradient", lambda keys: keys)(-x if workload.largest else x)
        some = xp.argpartition(keys, workload.k - 1)[..., : workload.k]
        indices = xp.take_along_axis(some, xp.argsort(xp.take_along_axis(keys, some, -1)), -1)
        return tuple(xp.moveaxis(each, -1, axes[0]) for each in (xp.take_along_axis(x, indices, -1), indices))

    def topk_logprobs(x: Array, _: Array) -> Any:
        values, indices = topk(x, None)
        return values - logsumexp(x, axes, keepdims=True), indices

    if name == "topk":
        return topk
    if workload.function.primitive.result_rule in ("same", "index", "truth") and hasattr(xp, name):
        return lambda x, _: getattr(xp, name)(x, workload.axis_argument)

    def entropy(x: Array, _: Array) -> Array:
        return logsumexp(x, axes) - xp.sum(softmax(x, axes) * x, axes)

    def token_logprobs(x: Array, tokens: Array) -> Any:
        picked = xp.take_along_axis(x, tokens.reshape(*x.shape[:-1], -1), -1)
        picked = (picked - logsumexp(x, axes, keepdims=True)).reshape(tokens.shape)
        return (picked, entropy(x, tokens)) if workload.with_entropy else picked

    def cross_entropy(x: Array, targets: Array) -> Array:
        picked, smoothing = xp.take_along_axis(x, targets[..., None], -1)[..., 0], workload.label_smoothing
        if smoothing:
            picked = (1 - smoothing) * picked + smoothing * xp.mean(x, axes)
        losses = logsumexp(x, axes) - picked
        return losses if workload.reduction == "none" else getattr(xp, workload.reduction)(losses)

    def norm(x: Array, _: Array) -> Array:
        if order == 2:
            return xp.sqrt(xp.sum(xp.square(x), axes))
        return (xp.sum if order == 1 else xp.max)(xp.abs(x), axes)

    ops: dict[str, Native] = {
        "var_mean": lambda x, _: (xp.var(x, axes), xp.mean(x, axes)),
        "norm": norm,
        "value_range": lambda x, _: xp.max(x, axes) - xp.min(x, axes),
        "logsumexp": lambda x, _: logsumexp(x, axes),
        "softmax": lambda x, _: softmax(x, axes),
        "log_softmax": lambda x, _: x - logsumexp(x, axes, keepdims=True),
        "topk_logprobs": topk_logprobs,
        "entropy": entropy,
        "token_logprobs": token_logprobs,
        "cross_entropy": cross_entropy,
    }
    if name not in ops and not hasattr(xp, name):
        return None
    op: Native = ops.get(name, lambda x, _: getattr(xp, name)(x, axes))
    return lambda x, targets: op(x if x.dtype == dtype else x.astype(dtype), targets)

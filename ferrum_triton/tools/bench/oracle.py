"""Every op in float64, on a matrix with one slice per row. `xp` is NumPy or torch."""

import math
from typing import Any, NamedTuple

from ...core.call import Array
from .workload import LOGITS_OPS, SOFTMAXES, Workload


class Slices(NamedTuple):
    x: Array
    keep: Array  # bool
    scale: Array | float
    tokens: Array  # integers: the targets of each row, where the op takes any
    upstream: Array | None


class Expected(NamedTuple):
    value: Array
    magnitude: Array  # what errors are relative to


def expect(xp: Any, workload: Workload, slices: Slices) -> tuple[list[Expected], Expected | None]:
    """The results, as columns or matrices, and x's gradient where there is an upstream one."""
    if workload.op in ("logsumexp", *SOFTMAXES, *LOGITS_OPS):
        return _softmax_family(xp, workload, slices)
    results, slope = _reduction(xp, workload, slices)
    if slices.upstream is None:
        return results, None
    gradient = slices.upstream * slope()
    magnitude = _top(xp, abs(gradient))
    if workload.op in ("var", "var_mean"):  # it is a difference from the mean, which may be all that there is
        magnitude = magnitude + abs(slices.upstream * _total(slices.x)) * 2 / slices.x.shape[1] ** 2
    return results, Expected(gradient, magnitude)


def _total(x: Array) -> Array:
    return x.sum(1)[:, None]


def _top(xp: Any, x: Array) -> Array:
    return xp.amax(x, 1)[:, None]


def _reduction(xp: Any, workload: Workload, slices: Slices) -> tuple[list[Expected], Any]:
    """The results, and a function that gives their slope in x."""
    op, x, keep, length = workload.op, slices.x, slices.keep, slices.x.shape[1]

    def relative(*values: Array) -> list[Expected]:
        return [Expected(value, abs(value)) for value in values]

    def shared(ties: Array) -> Array:
        weights = xp.ones_like(x) * ties
        return weights / _total(weights)

    if op in ("sum", "mean"):
        kept = xp.where(keep, x, 0.0)
        count = _total(xp.ones_like(x) * keep) if op == "mean" else 1
        total = Expected(_total(kept) / count, _total(abs(kept)) / count)
        return [total], lambda: xp.where(keep, xp.ones_like(x) / count, 0.0)
    if op == "prod":
        product = xp.where(keep, x, 1.0).prod(1)[:, None]
        return [Expected(product, abs(product) * max(1, length / 100))], lambda: keep * product / x
    if op in ("max", "min"):
        sign, identity = (1, workload.element.limits[0]) if op == "max" else (-1, workload.element.limits[1])
        best = sign * _top(xp, sign * xp.where(keep, x, float(identity)))
        return relative(best), lambda: xp.nan_to_num(shared(keep & (x == best)))
    if op == "value_range":
        return relative(_top(xp, x) + _top(xp, -x)), None
    if op in ("argmax", "argmin"):
        return relative(getattr(x, op)(1)[:, None] + 0 * x[:, :1]), None
    if op in ("any", "all"):
        return relative(getattr(x != 0, op)(1)[:, None] + 0 * x[:, :1]), None
    if op == "norm":
        if workload.ord == math.inf:
            largest = _top(xp, abs(x))
            return relative(largest), lambda: xp.sign(x) * shared(abs(x) == largest)
        norm = _total(abs(x) ** workload.ord) ** (1 / workload.ord)
        return relative(norm), lambda: xp.sign(x) if workload.ord == 1 else xp.nan_to_num(x / norm)

    mean = x[:, :1] + _total(x - x[:, :1]) / length  # exact for constant data, as along a stride of 0
    variance, spread = _total((x - mean) ** 2) / length, _total(x * x) / length
    if op == "std":
        deviation = Expected(variance**0.5, spread**0.5)
        return [deviation], lambda: xp.nan_to_num((x - mean) / (length * deviation.value))
    results = [Expected(variance, spread), Expected(mean, _total(abs(x)) / length)]
    return results[: 2 if op == "var_mean" else 1], lambda: 2 * (x - mean) / length


def _softmax_family(xp: Any, workload: Workload, slices: Slices) -> tuple[list[Expected], Expected | None]:
    op, keep, upstream = workload.op, slices.keep, slices.upstream
    z, slope = slices.x * slices.scale, slices.scale
    if workload.softcap:
        squashed = xp.tanh(z / workload.softcap)
        z, slope = workload.softcap * squashed, slope * (1 - squashed**2)
    top = _top(xp, xp.where(keep, z, -math.inf))
    lse = top + xp.log(_total(xp.where(keep, xp.exp(z - top), 0.0)))
    logp = xp.where(keep, z - lse, -math.inf)
    p = xp.exp(logp)

    entropy, smoothing = -_total(p * logp), workload.label_smoothing

    if op in SOFTMAXES:
        value = p if op == "softmax" else logp
    elif op == "logsumexp":
        value = lse
    elif op == "entropy":
        value = entropy
    else:
        rows = xp.cumsum(xp.ones_like(slices.tokens), 0) - 1
        value = logp[rows, slices.tokens]
        if op == "cross_entropy":
            value = -(1 - smoothing) * value - smoothing * _total(logp) / logp.shape[1]
    results = [Expected(value, p if op == "softmax" else abs(value) + 1)]
    if workload.with_entropy:
        results.append(Expected(entropy, entropy + 1))
    if upstream is None:
        return results, None

    # Each gradient is a difference, and its error is relative to the two terms.
    if op == "softmax":
        plus, minus = p * upstream, p * _total(p * upstream)
    elif op == "log_softmax":
        plus, minus = upstream * keep, p * _total(upstream * keep)
    elif op == "logsumexp":
        plus, minus = p * upstream, 0 * p
    elif op == "entropy":
        plus, minus = -upstream * p * logp, upstream * p * value
    else:
        signed = -upstream if op == "cross_entropy" else upstream
        plus, minus = xp.zeros_like(p) + smoothing * _total(signed) / p.shape[1], _total(signed) * p
        for k in range(workload.tokens):  # a row's tokens may repeat
            plus[rows[:, k], slices.tokens[:, k]] += (1 - smoothing) * signed[:, k]
    return results, Expected((plus - minus) * slope, _top(xp, (abs(plus) + abs(minus)) * abs(slope)))

"""Every op in float64, on a matrix with one slice per row. `xp` is NumPy or torch."""

import math
from typing import Any, NamedTuple

from ...core.call import Array
from .workload import LOGITS_OPS, SOFTMAXES, Workload


class Slices(NamedTuple):
    x: Array
    keep: Array  # bool
    scale: Array | float
    chosen: Array | None  # bool: the target of each row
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
    return results, Expected(gradient, _top(xp, abs(gradient)))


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

    mean = _total(x) / length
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

    if op in SOFTMAXES:
        value = p if op == "softmax" else logp
    elif op == "logsumexp":
        value = lse
    elif op == "entropy":
        value = -_total(p * logp)
    else:
        value = _total(xp.where(slices.chosen, logp, 0.0)) * (-1 if op == "cross_entropy" else 1)
    results = [Expected(value, p if op == "softmax" else abs(value) + 1)]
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
        plus, minus = signed * slices.chosen, signed * p
    return results, Expected((plus - minus) * slope, _top(xp, (abs(plus) + abs(minus)) * abs(slope)))

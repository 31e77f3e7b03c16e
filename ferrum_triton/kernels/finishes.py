"""The finishes of `core/primitive.py`. Each takes a state and `(count, count - correction)`.

A variance under a mask takes `(correction,)`, since its state has the count.
"""

import triton
import triton.language as tl

from . import logsumexp
from .numerics import divide, highest, maximum, sqrt


@triton.jit
def _value(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (state[0],)


@triton.jit
def without_negative_zero(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    """For an extremum that must not depend on which of two tied zeros came first."""
    return (state[0] + 0.0,)


@triton.jit
def _index(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (tl.where(state[1] == highest(state[1]), 0, state[1]),)  # where a mask kept nothing


@triton.jit
def _truth(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (state[0] > 0,)


@triton.jit
def _magnitude(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (maximum(state[0], tl.zeros_like(state[0])),)


@triton.jit
def _over(total: tl.tensor, number: tl.tensor) -> tl.tensor:
    return divide(total, tl.broadcast_to(tl.full((), number, total.dtype), total.shape))


@triton.jit
def _mean(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (divide(state[0], state[1]) if len(state) == 2 else _over(state[0], counts[0]),)


@triton.jit
def _sqrt(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (sqrt(state[0]),)


@triton.jit
def _var(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    if len(counts) == 2:
        return (_over(state[3], counts[1]),)
    else:
        freedom = state[0] - tl.full((), counts[0], state[0].dtype)
        return (divide(state[3], tl.where((freedom > 0) & (state[0] > 0), freedom, float("nan"))),)


@triton.jit
def _std(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return _sqrt(_var(state, counts), counts)


@triton.jit
def _var_mean(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    mean = state[1] if len(counts) == 2 else tl.where(state[0] > 0, state[1], float("nan"))
    return _var(state, counts)[0], mean


@triton.jit
def _with_residue(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return _var_mean(state, counts) + (state[2],)


@triton.jit
def _log(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (logsumexp.softmax_logsumexp(state),)


FINISHES = {
    "value": _value,
    "truth": _truth,
    "magnitude": _magnitude,
    "index": _index,
    "mean": _mean,
    "sqrt": _sqrt,
    "var": _var,
    "std": _std,
    "var_mean": _var_mean,
    "stats_moments": _with_residue,
    "log": _log,
}

"""The finishes that `ops.py` names. Each takes a state and `(count, count - correction)`."""

import triton
import triton.language as tl

from . import logsumexp
from .numerics import divide, sqrt


@triton.jit
def _value(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (state[0],)


@triton.jit
def without_negative_zero(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    """For an extremum that must not depend on which of two tied zeros came first."""
    return (state[0] + 0.0,)


@triton.jit
def _index(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (state[1],)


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
    return (_over(state[3], counts[1]),)


@triton.jit
def _std(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return _sqrt(_var(state, counts), counts)


@triton.jit
def _var_mean(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return _var(state, counts)[0], state[1]


@triton.jit
def _log(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return (logsumexp.softmax_logsumexp(state),)


FINISHES = {
    "value": _value,
    "index": _index,
    "mean": _mean,
    "sqrt": _sqrt,
    "var": _var,
    "std": _std,
    "var_mean": _var_mean,
    "log": _log,
}

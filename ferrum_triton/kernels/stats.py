"""The statistics of a slice of logits, as ops for the kernels of `reduce.py`.

A state is that of `logsumexp.py`, then the gain, then any sums over the slice of a function of
`below = u - top`. The gain rides along because combining needs it, and `tl.reduce` passes only states.
"""

import triton
import triton.language as tl

from . import logsumexp
from .folding import dot_within_lanes, within_lanes
from .monoids import Monoid, count_valid
from .numerics import add, exp_of_product, highest, is_finite, lowest
from .softmax import Logits, scaling_of, squash
from .tiles import Site


@triton.jit
def scaling(source: Logits, site: Site, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return source, scaling_of(source, site.slices, DTYPE, TILE)


@triton.jit
def _slab(x: tl.tensor, context: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return logsumexp.as_slab(squash(context[0], x, context[1]), logsumexp.to_keep(valid, x, TILE))


# (top, rest, gain)


@triton.jit
def _no_terms(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return lowest(zero), zero, highest(zero)


@triton.jit
def fold_terms(x: tl.tensor, context: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    gain = context[1].gain
    top, rest = logsumexp.fold((_slab(x, context, valid, TILE),), gain, TILE, WHOLE=False, PRECISE=True)
    return top, rest, tl.broadcast_to(gain, top.shape)


@triton.jit
def _terms(
    top_a: tl.tensor,
    rest_a: tl.tensor,
    gain_a: tl.tensor,
    top_b: tl.tensor,
    rest_b: tl.tensor,
    gain_b: tl.tensor,
) -> tl.tuple:
    gain = tl.minimum(gain_a, gain_b)  # they are equal, unless one is the identity's
    top, rest = logsumexp.combine((top_a, rest_a), (top_b, rest_b), gain)
    return top, rest, gain


# For entropy: and the sum of exp(below * gain) * below, whose terms have one sign, so nothing cancels.


@triton.jit
def _no_moment(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return _no_terms(zero, zero_index) + (zero,)


@triton.jit
def _fold_moment(x: tl.tensor, context: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    top, rest, gain = fold_terms(x, context, valid, TILE)
    # Spelled as in `logsumexp.fold`, so that each exponential is computed once.
    u, vectors = _slab(x, context, valid, TILE)
    below = u - logsumexp.origin(top)
    terms = exp_of_product(below, context[1].gain)
    LEAST: tl.constexpr = -3.4e38 if x.dtype == tl.float32 else -1.7e308  # 0 * -inf would be NaN
    return (
        top,
        rest,
        gain,
        dot_within_lanes(terms, tl.maximum(below, tl.full((), LEAST, x.dtype)), vectors, TILE),
    )


@triton.jit
def _moment_about(
    top: tl.tensor, gain: tl.tensor, own: tl.tensor, rest: tl.tensor, moment: tl.tensor
) -> tl.tensor:
    """The moment of a state whose top is `own`, about a `top` that is no lower."""
    below = own - logsumexp.origin(top)
    shrink = exp_of_product(below, gain)
    return tl.where(shrink == 0, 0, shrink * (moment + (1 + rest) * below))


@triton.jit
def _moment(
    top_a: tl.tensor,
    rest_a: tl.tensor,
    gain_a: tl.tensor,
    moment_a: tl.tensor,
    top_b: tl.tensor,
    rest_b: tl.tensor,
    gain_b: tl.tensor,
    moment_b: tl.tensor,
) -> tl.tuple:
    top, rest, gain = _terms(top_a, rest_a, gain_a, top_b, rest_b, gain_b)
    moment = _moment_about(top, gain, top_a, rest_a, moment_a) + _moment_about(
        top, gain, top_b, rest_b, moment_b
    )
    return top, rest, gain, moment


# For the mean log-probability: and the count and the sum of below. A sum of u would cancel against the top.


@triton.jit
def _no_total(zero: tl.tensor, zero_index: tl.tensor) -> tl.tuple:
    return _no_terms(zero, zero_index) + (zero, zero)


@triton.jit
def _fold_total(x: tl.tensor, context: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    top, rest, gain = fold_terms(x, context, valid, TILE)
    below = tl.where(valid, _slab(x, context, valid, TILE)[0] - logsumexp.origin(top), 0)
    return top, rest, gain, count_valid(x, valid, TILE), within_lanes(below, add, TILE)


@triton.jit
def _total_about(top: tl.tensor, own: tl.tensor, count: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.where(count == 0, 0, total + count * (own - logsumexp.origin(top)))


@triton.jit
def _total(
    top_a: tl.tensor,
    rest_a: tl.tensor,
    gain_a: tl.tensor,
    count_a: tl.tensor,
    total_a: tl.tensor,
    top_b: tl.tensor,
    rest_b: tl.tensor,
    gain_b: tl.tensor,
    count_b: tl.tensor,
    total_b: tl.tensor,
) -> tl.tuple:
    top, rest, gain = _terms(top_a, rest_a, gain_a, top_b, rest_b, gain_b)
    total = _total_about(top, top_a, count_a, total_a) + _total_about(top, top_b, count_b, total_b)
    return top, rest, gain, count_a + count_b, total


# Finishes


@triton.jit
def _state(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    return state[0], logsumexp.log_of_sum(state)


@triton.jit
def _with_logsumexp(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    top, log_sum = _state(state, counts)
    return top, log_sum, tl.where(is_finite(top), top * state[2] + log_sum, top)


@triton.jit
def _with_entropy(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    top, log_sum = _state(state, counts)
    return top, log_sum, log_sum - state[3] / (1 + state[1]) * state[2]


@triton.jit
def _with_mean_log(state: tl.tuple, counts: tl.tuple) -> tl.tuple:
    top, log_sum = _state(state, counts)
    return top, log_sum, state[4] / state[3] * state[2] - log_sum


STATS_MONOIDS = {
    "logsumexp": Monoid(_no_terms, fold_terms, _terms, fields=3),
    "entropy": Monoid(_no_moment, _fold_moment, _moment, fields=4),
    "mean_logit": Monoid(_no_total, _fold_total, _total, fields=5),
}

STATS_FINISHES = {
    "stats": _state,
    "stats_logsumexp": _with_logsumexp,
    "stats_entropy": _with_entropy,
    "stats_mean_log": _with_mean_log,
}

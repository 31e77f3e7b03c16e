"""Built-in reductions as a user would write them."""

import math
import operator

import ferrum_triton as ft
from ferrum_triton.math import exp, isfinite, isnan, log1p, maximum, minimum, where


def _first_largest(a, b):
    tie = (a[0] == b[0]) | (isnan(a[0]) & isnan(b[0]))
    a_wins = where(tie, a[1] < b[1], (a[0] > b[0]) | isnan(a[0]))
    return where(a_wins, a[0], b[0]), where(a_wins, a[1], b[1])


def _merge_moments(a, b):
    (count_a, mean_a, squares_a), (count_b, mean_b, squares_b) = a, b
    count, gap = count_a + count_b, mean_b - mean_a
    share = count_b / maximum(count, 1)
    return count, mean_a + gap * share, squares_a + squares_b + gap * count_a * share * gap


def _merge_exponentials(a, b):
    """The state is the max, and the sum of the other terms relative to it."""
    top, low = maximum(a[0], b[0]), minimum(a[0], b[0])
    leader, other = where(a[0] > b[0], a[1], b[1]), where(a[0] > b[0], b[1], a[1])
    return top, leader + (1 + other) * where(isfinite(low), exp(low - top), 0)


REDEFINED = {
    ft.sum: ft.reduction(identity=0, combine=operator.add),
    ft.argmax: ft.reduction(
        identity=(-math.inf, 2**63 - 1),
        map=lambda x, index: (x, index),
        combine=_first_largest,
        finish=lambda state: state[1],
    ),
    ft.var: ft.reduction(
        identity=(0.0, 0.0, 0.0),
        map=lambda x: (1, x, 0),
        combine=_merge_moments,
        finish=lambda state, count: state[2] / count,
    ),
    ft.logsumexp: ft.reduction(
        identity=(-math.inf, 0),
        map=lambda x: (x, 0),
        combine=_merge_exponentials,
        finish=lambda state: where(isfinite(state[0]), state[0] + log1p(state[1]), state[0]),
    ),
}

# An integer, a float and a bool in the state, and one of each among the results.
census = ft.reduction(
    identity=(0.0, 0, False),
    map=lambda x, index: (x, where(x > 0, index, 0), x < -2),
    combine=lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] | b[2]),
    finish=lambda state, count: (state[0] / count, state[1], state[2]),
)


def every_operation(m, x, index):
    """Of a float and an integer. `m` is `ft.math` or NumPy."""
    signed, positive = index - 5, abs(x)
    return (
        -x * 3 - 1 / x + x**2 + positive**0.5 + positive**1.5 + 2**x + x**-3,
        m.exp(x) + m.log(positive) + m.sqrt(positive) + m.tanh(x),
        m.log1p(positive * 1e-9) * 1e9,
        m.log1p(positive),
        m.floor(x) + x // 0.75 + x % 0.75,
        m.where(x >= 0.5, m.minimum(x, 1), m.maximum(signed, x)),
        m.minimum(1, x) + m.maximum(x, -1),
        m.isnan(x) + 0 + 2 * m.isinf(x) + 4 * m.isfinite(x),
        ~(x <= 0) ^ (index != 3) & (x == x) | (index == 7),
        signed // 3 * 10000 + signed % 3 * 1000 + 7 // (signed | 1) * 100 + signed % -4 * 10 + 9 // signed,
        (abs(signed) << 40) + (signed >> 1) + (~signed & 6) + m.minimum(signed, 2) * m.maximum(signed, -2),
        (index + 1) * (2**62 + 1),
    )


# Over a slice with one element that is not 0, this applies every operation to that element and its index.
operations = ft.reduction(
    identity=(0.0, 0),
    map=lambda x, index: (x, where(x != 0, index, 0)),
    combine=lambda a, b: (a[0] + b[0], a[1] + b[1]),
    finish=lambda state: every_operation(ft.math, *state),
)

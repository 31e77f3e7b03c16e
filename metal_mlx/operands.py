"""What a kernel may take beside its launch: arrays, each with a role, and run-time numbers."""

from functools import lru_cache
from typing import Literal

import mlx.core as mx

# element: a value for each element, with any strides. slice: one for each slice, with any strides.
# table: small, and indexed as row-major.
Role = Literal["element", "slice", "table"]

ROLES: dict[str, Role] = {
    **dict.fromkeys(("x", "mask", "grad", "logits"), "element"),
    "scales": "slice",
    **dict.fromkeys(("tokens", "token_weights", "top", "log_sum"), "table"),
    **dict.fromkeys(("centre", "weight", "log_weight", "offset"), "table"),
}

NUMBERS = ("scale", "softcap", "divisor")  # in the order of the input `numbers`
INTEGERS = (
    "token_count",
    "ignore_index",
)  # and of `integers`, which comes with tokens, or with k as their count

# Beyond this, or its inverse, float32 could not hold the cap, or a logit divided by it.
_WIDEST_CAP = 1e30


@lru_cache(maxsize=1024)
def numbers(scale: float, softcap: float | None, divisor: float) -> mx.array:
    cap = 0.0 if softcap is None else min(max(softcap, 1 / _WIDEST_CAP), _WIDEST_CAP)
    return mx.array([scale, cap, divisor], mx.float32)


@lru_cache(maxsize=1024)
def integers(token_count: int, ignore_index: int) -> mx.array:
    return mx.array([token_count, ignore_index], mx.int64)

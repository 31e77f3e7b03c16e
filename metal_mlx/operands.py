"""What a kernel may take beside its launch: arrays, each with a role, and run-time numbers."""

import math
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

NUMBERS = ("scale", "scale_unit", "softcap", "divisor")  # in the order of the input `numbers`
INTEGERS = ("token_count", "ignore_index")  # and of `integers`, which comes with tokens

# Beyond this, or its inverse, float32 could not hold the cap, or a logit divided by it.
_WIDEST_CAP = 1e30

# A GPU would flush a scale that is below float32's normal numbers, so that is passed as two factors.
_SMALLEST_NORMAL = 2.0**-126
_SMALL_UNIT = 2.0**-64


@lru_cache(maxsize=1024)
def numbers(scale: float, softcap: float | None, divisor: float) -> mx.array:
    unit = 1.0
    if 0 < abs(scale) < _SMALLEST_NORMAL:
        scale, unit = math.copysign(max(abs(scale) / _SMALL_UNIT, _SMALLEST_NORMAL), scale), _SMALL_UNIT
    cap = 0.0 if softcap is None else min(max(softcap, 1 / _WIDEST_CAP), _WIDEST_CAP)
    return mx.array([scale, unit, cap, divisor], mx.float32)


@lru_cache(maxsize=1024)
def integers(token_count: int, ignore_index: int) -> mx.array:
    return mx.array([token_count, ignore_index], mx.int64)

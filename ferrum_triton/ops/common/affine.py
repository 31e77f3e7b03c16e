"""The backward of the reductions whose slope is linear in x."""

import math

from ...core.operands import MASK, X, per_slice
from ...core.primitive import Primitive
from ...runtime.op import register

# `(x - centre) * weight + offset`, of x's shape and type, and exactly 0 in a masked slot.
AFFINE = Primitive(
    "affine", "identity", "none", "affine", "floating", math.nan, "pointwise",
    (X, MASK, per_slice("weight"), per_slice("centre", optional=True), per_slice("offset", optional=True)),
)  # fmt: skip

register(AFFINE)

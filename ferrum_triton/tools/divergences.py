"""What the tools need of the divergences, which are fused programs and so have no op to ask."""

import math
from typing import Any

from ..arrays.plain import Slices
from ..core.call import Array, Arrays, Shape
from ..ops.common.logits import STATS
from ..ops.common.logits_rules import LogitsOp
from ..runtime.arguments import Arguments


class Divergence(LogitsOp):
    """x is the array that is `trained`, by default q, and "other" is the other. Nothing runs this op."""

    def __init__(self, name: str) -> None:
        super().__init__(STATS, name)

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        return (args.reduced_shape,)

    def gradient_error_scale(self, slices: Slices, grad: Array) -> Array:
        """The gradient is a difference of probabilities, even where it is 0."""
        return abs(grad) * slices.largest(slices.lib.exp(slices.log_p()))

    def define(self, slices: Slices) -> Arrays:
        lib, given = slices.lib, slices.given
        pair = slices, Slices(lib, given["other"], slices.element, given)
        log_p, log_q = (
            slices.kept(each.log_p()) for each in pair[:: 1 if given.get("trained") == "p" else -1]
        )

        def from_(log_a: Array, log_b: Array) -> Any:
            kl = slices.total(slices.kept(lib.exp(log_a) * (log_a - log_b)))
            return kl if slices.mask is None else lib.where(slices.count() == 0, math.nan, kl)

        if self.name == "kl_divergence":
            return (from_(log_p, log_q),)
        beta = given.get("beta", 0.5)
        log_m = lib.logaddexp(log_p + math.log(beta), log_q + math.log(1 - beta))
        return (beta * from_(log_p, log_m) + (1 - beta) * from_(log_q, log_m),)

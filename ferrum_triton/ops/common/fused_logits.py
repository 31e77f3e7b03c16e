"""The logits and their distribution, as code on the traced arrays of a fused function."""

import math
from typing import Any

from ...math import exp, floor, isinf, sign, tanh, where
from ...runtime.arguments import Arguments
from ...runtime.fused_words import log_sum
from ...trace.fused.derivatives import origin


def scaled(args: Arguments) -> Any:
    """x after its scale and its softcap. An infinite logit adds nothing to the gradient of a scale."""
    x, scale, softcap = args.x, args.operands.get("scale"), args.operands.get("softcap")
    if getattr(scale, "is_array", False):  # `floor` has no gradient
        x = where(isinf(x), x * floor(sign(scale)), x * scale)
    elif scale is not None:
        x = x * scale
    return x if softcap is None else softcap * tanh(x / softcap)


def log_probabilities(z: Any, axes: tuple[int, ...], mask: Any = None) -> Any:
    top, rest = z.fold("logsumexp", axes, mask)
    log_p = z - origin(top) - log_sum(top, rest)
    return log_p if mask is None else where(mask, log_p, -math.inf)


def probabilities(z: Any, axes: tuple[int, ...], mask: Any = None) -> Any:
    """A slice that is held computes each exponential once, for its fold and for this."""
    top, rest = z.fold("logsumexp", axes, mask)
    p = exp(z - origin(top)) * (1 / (1 + rest + top * 0.0))
    return p if mask is None else where(mask, p, 0.0)

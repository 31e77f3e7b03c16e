"""What the functions of logits share: their operands, a slice's state, and the kernel of their gradients.

A slice's logits are `z = u * gain`, with a positive gain:

    no softcap    u = x * sign(scale)            gain = abs(scale)    dz/dx = scale
    softcap       u = tanh(x * scale / softcap)  gain = softcap       dz/dx = scale * (1 - u**2)

A scale of 0 gives `u = x * 0` and a gain of 1. A masked slot has `u = -inf`, whatever x holds there.
The state of a slice is `top = max(u)` and `log_sum = log(sum(exp((u - top) * gain)))`, so that
`log p = (u - top) * gain - log_sum`. Where `top` is not finite, `log_sum` is NaN.
"""

import math
import numbers
from typing import Any

from ...arrays.adapters import framework_of
from ...core.call import Arrays
from ...core.dtypes import wide
from ...core.operands import MASK, Operand, X, per_slice
from ...core.primitive import Finish, Monoid, Primitive
from ...integrations.route import is_compiling
from ...runtime import checks
from ...runtime.arguments import Arguments, Tape
from ...runtime.op import Steps, register

SCALE = Operand("scale", "slice", "real", optional=True, or_number=True)
SOFTCAP = Operand("softcap", "number", optional=True)
LOGITS = X, MASK, SCALE, SOFTCAP
STATE = per_slice("top"), per_slice("log_sum")


def stats_primitive(finish: Finish, monoid: Monoid, results: int) -> Primitive:
    """`(top, log_sum)` of each slice from one pass, and perhaps a third value, in the accumulator's type."""
    primitive = Primitive(
        finish, "identity", monoid, finish, "wide", math.nan, "stats", LOGITS, (None,) * results
    )
    register(primitive)
    return primitive


STATS = stats_primitive("stats", "logsumexp", 2)

# `dz * dz/dx`, of x's shape and type, where
#
#     dz = p * (weight + log_weight * log p) + offset + sum over k of onehot(tokens[k]) * token_weights[k]
#
# Tokens come only with the last axis as the reduced one; they may repeat, and one out of range matches no
# element. These zeros are selected, so they hold whatever x and the state are:
#
# - the first term, where `u = -inf`, and in a slice whose `weight` and `log_weight` are both 0;
# - the result, in a masked slot and wherever `dz` is 0.
#
# A token's weight cancels the first term where p is near 1. So where `u = top` and `log_sum` is below
# `CONFIDENT`, p enters as `1 + expm1(-log_sum)`, with the small part added after the tokens' weights.
LOGITS_BACKWARD = Primitive(
    "logits_backward", "identity", "none", "logits_backward", "floating", math.nan, "pointwise",
    (
        *LOGITS,
        *STATE,
        per_slice("weight"),
        per_slice("log_weight", optional=True),
        per_slice("offset", optional=True),
        Operand("tokens", "token", "integer", optional=True),
        Operand("token_weights", "token", "accumulator", optional=True),
    ),
)  # fmt: skip
register(LOGITS_BACKWARD)


def logits_of(args: Arguments) -> dict[str, Any]:
    """The operands that say what the logits are. One that the op does not take is None."""
    return {operand.name: args.operands.get(operand.name) for operand in LOGITS}


def logits_backward(xp: Steps, tape: Tape, **weights: Any) -> Arrays:
    """On a tape whose state begins with `top` and `log_sum`."""
    top, log_sum = (xp.dense(each, wide(tape.element)) for each in tape.state[:2])
    return xp.launch(LOGITS_BACKWARD, tape.axes, **logits_of(tape), top=top, log_sum=log_sum, **weights)


def checked_scale(value: Any) -> Any:
    """A float or an array, or None for 1."""
    if type(value) is int:
        return None if value == 1 else float(value)
    if type(value) is float or isinstance(value, numbers.Real):
        number = checks.number("scale", value)
        # Asking would tie a compiled graph to the answer, and a scale that changes may pass through 1.
        return None if not is_compiling() and number == 1 else number
    if value is None:
        framework_of(value, "scale", "a number, ")  # raises
    return value


def checked_softcap(value: object) -> float | None:
    if value is None:
        return None
    result = checks.number("softcap", value)
    if not checks.is_within(result, math.ulp(0), math.nextafter(math.inf, 0)):
        raise ValueError(f"softcap must be a positive finite number, or None for no cap; got {value!r}")
    return result

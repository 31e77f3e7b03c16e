"""What the functions of logits and tokens share: one pass for each row's state, then a pick of a few."""

import math
import numbers
import operator
from typing import Any

from ...arrays.interface import type_name
from ...arrays.plain import Slices
from ...core.call import Array, Arrays, is_empty
from ...core.dtypes import INT64
from ...core.operands import Operand
from ...core.primitive import Primitive
from ...runtime.arguments import Arguments, Tape
from ...runtime.op import Namespace, Split, Steps, register
from .logits import LOGITS, STATE, logits_backward, logits_of
from .logits_rules import LogitsOp
from .slices import over_ranks
from .split_logits import Merged

TOKENS = Operand("tokens", "token", "integer")
IGNORE_INDEX = Operand("ignore_index", "number")

# `log p` of each token along the last axis: row-major, of the tokens' shape and the state's type.
# A token outside `[0, classes)` gives NaN, and nothing is read for it. A masked one has `u = -inf`.
PICK = Primitive("pick", "identity", "none", "pick", "wide", math.nan, "pick", (*LOGITS, TOKENS, *STATE))
register(PICK)


class TokenOp(LogitsOp):
    saves_state = True

    def weights(self, xp: Steps, tape: Tape, grads: Arrays) -> dict[str, Array]:
        """Those of LOGITS_BACKWARD, by name."""
        raise NotImplementedError

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        return self._backward(xp, tape, grads, per_row(tape))

    def backward_of_shard(self, xp: Namespace, split: Split, tape: Tape, grads: Arrays) -> Array:
        return self._backward(xp, tape, grads, _within_shard(xp, split, tape))[0]

    def _backward(self, xp: Steps, tape: Tape, grads: Arrays, tokens: Array) -> Arrays:
        weights = {**self.weights(xp, tape, grads), "tokens": tokens}
        if is_empty(tokens.shape):
            del weights["tokens"], weights["token_weights"]
        return logits_backward(xp, tape, **weights)


def defined_at(slices: Slices, tokens: Array) -> Array:
    """PICK, as a plain definition."""
    return slices.lib.where(slices.log_sum() == -math.inf, math.nan, slices.at(slices.log_p(), tokens))


def checked_ignore_index(value: Any) -> int:
    if type(value) is not int and (not isinstance(value, numbers.Integral) or isinstance(value, bool)):
        raise TypeError(f"ignore_index must be an integer; got {type_name(value)}")
    result = operator.index(value)
    if not -(2**63) <= result < 2**63:
        raise ValueError(f"ignore_index must fit in int64; got {value!r}")
    return result


def per_row(args: Arguments) -> Array:
    """The tokens, with a last axis of k."""
    tokens = args.tokens
    return tokens if tokens.ndim == len(args.shape) else tokens.reshape((*tokens.shape, 1))


def clipped(xp: Namespace, tape: Tape) -> Array:
    """The tokens, made safe to index with."""
    return xp.lib.clip(xp.cast(per_row(tape), INT64), 0, tape.length - 1)


def in_range(xp: Namespace, tape: Tape) -> Array:
    return clipped(xp, tape) == xp.cast(per_row(tape), INT64)


def nan_if_out_of_range(lib: Any, grad: Array, tokens: Array, classes: Array | int) -> Array:
    """Such a token gives its row a NaN gradient, unless the caller has dropped its result."""
    return lib.where(
        lib.logical_and(lib.logical_or(tokens < 0, tokens >= classes), grad != 0), math.nan, grad
    )


def pick_in_shard(xp: Namespace, split: Split, args: Arguments, top: Array, log_sum: Array) -> Array:
    """Log-probabilities within the shard, and NaN for the tokens of other shards."""
    tokens = _within_shard(xp, split, args)
    (picked,) = xp.launch(PICK, args.axes, **logits_of(args), tokens=tokens, top=top, log_sum=log_sum)
    held = (tokens >= 0) & (tokens < args.x.shape[-1])
    return xp.lib.where(held & (top == -math.inf), -math.inf, picked)


def merged_picks(xp: Namespace, merged: Merged) -> Array:
    """From the last field. `fmax` skips the NaN of the ranks without the token."""
    return over_ranks(merged.fields[-1] + merged.shares, xp.lib.fmax)


def _within_shard(xp: Namespace, split: Split, args: Arguments) -> Array:
    return xp.cast(per_row(args), INT64) - split.start(-1)

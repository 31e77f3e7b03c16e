"""token_logprobs."""

import math
from typing import Any, Literal, overload

from ..arrays.formulas import unchanged
from ..arrays.plain import Slices
from ..arrays.probabilities import less_share
from ..core.call import Array, Arrays, Shape
from ..core.dtypes import INT64, wide
from ..core.operands import X
from ..integrations.route import apply
from ..runtime import checks
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public
from .common.hints import ArrayLike, Result, Scale
from .common.logits import SCALE, SOFTCAP, STATS, checked_scale, checked_softcap, logits_of
from .common.logits_rules import log_softmax_tangent
from .common.slices import across, per_slice, total_across
from .common.split_logits import merge_stats, shard_stats
from .common.tokens import (
    PICK,
    TOKENS,
    TokenOp,
    clipped,
    in_range,
    merged_picks,
    nan_if_out_of_range,
    per_row,
    pick_in_shard,
)
from .entropy import ENTROPY, STATS_ENTROPY, entropy_slope, entropy_weights, merged_entropy
from .softmax import LOG_SOFTMAX
from .sums import SUM


class TokenLogProbs(TokenOp):
    def __init__(self, key: str, with_entropy: bool) -> None:
        super().__init__(
            STATS_ENTROPY if with_entropy else STATS, "token_logprobs", key, (X, TOKENS, SCALE, SOFTCAP)
        )
        self.with_entropy = with_entropy
        self.chosen_by = {"with_entropy": with_entropy}

    def define(self, slices: Slices) -> Arrays:
        picked = slices.at(slices.log_p(), slices.tokens)
        return (picked, *ENTROPY.define(slices)) if self.with_entropy else (picked,)

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        return (tuple(args.tokens.shape), args.shape[:-1])[: 1 + self.with_entropy]

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        picked, state = self._pick(xp, args)
        return picked, *(entropy.reshape(args.shape[:-1]) for entropy in state[2:])

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        picked, state = self._pick(xp, args)
        copies = (xp.formula(unchanged, entropy, dtypes=[args.result_dtype])[0] for entropy in state[2:])
        return (picked, *(entropy.reshape(args.shape[:-1]) for entropy in copies)), state

    def _pick(self, xp: Steps, args: Arguments) -> tuple[Array, Arrays]:
        state = xp.launch(self.primitive, args.axes, **logits_of(args))
        (picked,) = xp.launch(
            PICK, args.axes, **logits_of(args), tokens=per_row(args), top=state[0], log_sum=state[1]
        )
        return picked.reshape(args.tokens.shape), state

    def weights(self, xp: Steps, tape: Tape, grads: Arrays) -> dict[str, Array]:
        tokens, dtype = per_row(tape), wide(tape.element)
        grad = grads[0].reshape(tokens.shape)
        token_weights, weight = xp.formula(_token_weights, grad, tokens, tape.length, dtypes=[dtype] * 2)
        if tokens.shape[-1] != 1:
            (weight,) = xp.launch(SUM.primitive, tape.axes, x=weight)
        if not self.with_entropy:
            return {"token_weights": token_weights, "weight": weight}
        grad = grads[1].reshape(tape.slices)
        weight, log_weight = xp.formula(_with_entropy, weight, grad, tape.state[2], dtypes=[dtype] * 2)
        return {"token_weights": token_weights, "weight": weight, "log_weight": log_weight}

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        used = xp.sum(abs(grads[0]).reshape(per_row(tape).shape), tape.axes)
        return (used + abs(grads[1]).reshape(tape.slices) if self.with_entropy else used) == 0

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        tokens, log_p = xp.cast(per_row(tape), INT64), LOG_SOFTMAX.of_logits(xp, tape)
        grad = nan_if_out_of_range(xp.lib, grads[0].reshape(tokens.shape), tokens, tape.length)
        chosen = xp.scatter(grad, clipped(xp, tape), tape.length)
        dz = less_share(xp.lib, chosen, log_p, total_across(xp, tape, grad))
        if not self.with_entropy:
            return dz
        return dz + across(xp, tape, per_slice(xp, tape, grads[1])) * entropy_slope(xp, tape, log_p)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        log_p = LOG_SOFTMAX.of_logits(xp, tape)
        picked = xp.take(log_softmax_tangent(xp, tape, xp.lib.exp(log_p), dz), clipped(xp, tape))
        picked = xp.lib.where(in_range(xp, tape), picked, math.nan)
        return (
            (picked, xp.sum(entropy_slope(xp, tape, log_p) * dz, tape.axes))
            if self.with_entropy
            else (picked,)
        )

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        state = shard_stats(xp, self.primitive, args)
        merged = merge_stats(xp, split, args, *state, pick_in_shard(xp, split, args, *state[:2]))
        entropies = [merged_entropy(xp, merged)] if self.with_entropy else []
        return (merged_picks(xp, merged), *(each.clone() for each in entropies)), (*merged[:2], *entropies)


def _token_weights(lib: Any, grad: Array, tokens: Array, classes: Array) -> Arrays:
    """A token out of range matches no element, so only the row's weight need carry its NaN."""
    return grad, nan_if_out_of_range(lib, -grad, tokens, classes)


def _with_entropy(lib: Any, weight: Array, grad: Array, entropy: Array) -> Arrays:
    more, log_weight = entropy_weights(lib, grad, entropy)
    return weight + more, log_weight


TOKEN_LOGPROBS = TokenLogProbs("token_logprobs", with_entropy=False)
WITH_ENTROPY = TokenLogProbs("token_logprobs_entropy", with_entropy=True)


@overload
def token_logprobs(
    x: ArrayLike[Result],
    tokens: ArrayLike[Any],
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    with_entropy: Literal[False] = False,
    group: object = None,
) -> Result: ...


@overload
def token_logprobs(
    x: ArrayLike[Result],
    tokens: ArrayLike[Any],
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    with_entropy: Literal[True],
    group: object = None,
) -> tuple[Result, Result]: ...


@overload
def token_logprobs(
    x: ArrayLike[Result],
    tokens: ArrayLike[Any],
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    with_entropy: bool,
    group: object = None,
) -> Result | tuple[Result, Result]: ...


@public(TOKEN_LOGPROBS, WITH_ENTROPY)
def token_logprobs(
    x: ArrayLike[Result],
    tokens: ArrayLike[Any],
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    with_entropy: bool = False,
    group: object = None,
) -> Any:
    """`log_softmax(x)` at `tokens`, from one pass that makes no probabilities.

    Args:
        x: logits: a floating-point array with the classes last, and any strides.
        tokens: integers of shape `x.shape[:-1]`, or that plus `(k,)`. One out of range gives NaN.
        scale: a number, or an array that broadcasts to x with a last axis of length 1.
        softcap: a positive bound on the logits, or None.
        with_entropy: also give each row's entropy, from the same pass.
        group: a torch process group over which the classes are split, in rank order, or None.

    Returns:
        An array of the tokens' shape: float32, unless x is float64. `with_entropy` adds the entropy.

    Example:
        >>> ft.token_logprobs(np.log([[0.25, 0.75]]), np.array([1]))
        array([-0.28768207])
    """
    op = WITH_ENTROPY if checks.flag("with_entropy", with_entropy) else TOKEN_LOGPROBS
    results = apply(op, (x, tokens, checked_scale(scale), checked_softcap(softcap)), -1, False, None, group)
    return results if op.with_entropy else results[0]

"""token_logprobs."""

import math
from typing import Any, Literal, overload

from ..arrays.formulas import unchanged
from ..arrays.plain import Slices
from ..arrays.probabilities import less_share
from ..core.call import Array, Arrays, Shape
from ..core.dtypes import BOOL, INT64, wide
from ..core.operands import MASK, X
from ..runtime import checks
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public
from .common.fused_logits import picked_log_probabilities
from .common.hints import ArrayLike, Mask, Result, Scale, Temperature
from .common.logits import SCALE, SOFTCAP, STATS, checked_scale, checked_softcap, logits_of
from .common.logits_rules import log_softmax_tangent
from .common.slices import across, per_slice, select, total_across
from .common.split_logits import merge_stats, shard_stats
from .common.temperature import apply_tempered
from .common.tokens import (
    IGNORE_INDEX,
    PICK,
    TOKENS,
    TokenOp,
    checked_ignore_index,
    clipped,
    defined_at,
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
    """Where some tokens may pass no gradient, the state ends with which of them do."""

    def __init__(self, with_entropy: bool, ignores: bool) -> None:
        key = "token_logprobs" + "_entropy" * with_entropy + "_ignoring" * ignores
        operands = (X, TOKENS, MASK, SCALE, SOFTCAP, *[IGNORE_INDEX] * ignores)
        super().__init__(STATS_ENTROPY if with_entropy else STATS, "token_logprobs", key, operands)
        self.with_entropy, self.ignores = with_entropy, ignores
        self.chosen_by = {"with_entropy": with_entropy}

    def define(self, slices: Slices) -> Arrays:
        lib, ignored = slices.lib, slices.given.get("ignore_index")
        if ignored is None:
            picked = defined_at(slices, slices.tokens)
        else:
            counted = slices.tokens != ignored
            picked = lib.where(counted, defined_at(slices, lib.where(counted, slices.tokens, 0)), 0)
        return (picked, *ENTROPY.define(slices)) if self.with_entropy else (picked,)

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        return (tuple(args.tokens.shape), args.shape[:-1])[: 1 + self.with_entropy]

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        picked, state = self._pick(xp, args)
        picked = self.filtered(xp, args, picked)[0] if self.ignores else picked
        return picked.reshape(args.tokens.shape), *(entropy.reshape(args.shape[:-1]) for entropy in state[2:])

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        picked, state = self._pick(xp, args)
        picked, *passes = self.filtered(xp, args, picked)
        copies = (xp.formula(unchanged, entropy, dtypes=[args.result_dtype])[0] for entropy in state[2:])
        results = picked.reshape(args.tokens.shape), *(entropy.reshape(args.shape[:-1]) for entropy in copies)
        return results, (*state, *passes)

    def _pick(self, xp: Steps, args: Arguments) -> tuple[Array, Arrays]:
        state = xp.launch(self.primitive, args.axes, **logits_of(args))
        (picked,) = xp.launch(
            PICK, args.axes, **logits_of(args), tokens=per_row(args), top=state[0], log_sum=state[1]
        )
        return picked, state

    def _filters(self, args: Arguments) -> bool:
        return self.ignores or args.mask is not None

    def filtered(self, xp: Steps, args: Arguments, picked: Array) -> Arrays:
        if not self._filters(args):
            return (picked,)
        left_out = args.operands.get("ignore_index"), None if args.mask is None else -math.inf
        return xp.formula(_filtered, picked, per_row(args), *left_out, dtypes=[args.result_dtype, BOOL])

    def weights(self, xp: Steps, tape: Tape, grads: Arrays) -> dict[str, Array]:
        tokens, dtype = per_row(tape), wide(tape.element)
        given = (
            grads[0].reshape(tokens.shape),
            tokens,
            tape.length,
            tape.state[-1] if self._filters(tape) else None,
        )
        token_weights, weight = xp.formula(_token_weights, *given, dtypes=[dtype] * 2)
        if tokens.shape[-1] != 1:
            (weight,) = xp.launch(SUM.primitive, tape.axes, x=weight)
        if not self.with_entropy:
            return {"token_weights": token_weights, "weight": weight}
        grad = grads[1].reshape(tape.slices)
        weight, log_weight = xp.formula(_with_entropy, weight, grad, tape.state[2], dtypes=[dtype] * 2)
        return {"token_weights": token_weights, "weight": weight, "log_weight": log_weight}

    def _unless_ignored(self, xp: Namespace, tape: Tape, values: Array) -> Array:
        tokens = xp.cast(per_row(tape), INT64)
        return select(xp, tokens != tape.ignore_index if self.ignores else None, values.reshape(tokens.shape))

    def _if_passed(self, xp: Namespace, tape: Tape, log_p: Array, values: Array) -> Array:
        """`_filtered`, for the gradients or tangents of the tokens."""
        values = self._unless_ignored(xp, tape, values)
        if tape.mask is None:
            return values
        return select(xp, (xp.take(log_p, clipped(xp, tape)) != -math.inf) | ~in_range(xp, tape), values)

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        used = xp.sum(abs(self._unless_ignored(xp, tape, grads[0])), tape.axes)
        return (used + abs(grads[1]).reshape(tape.slices) if self.with_entropy else used) == 0

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        tokens, log_p = xp.cast(per_row(tape), INT64), LOG_SOFTMAX.of_logits(xp, tape)
        grad = nan_if_out_of_range(xp.lib, self._if_passed(xp, tape, log_p, grads[0]), tokens, tape.length)
        chosen = xp.scatter(grad, clipped(xp, tape), tape.length)
        dz = less_share(xp.lib, chosen, log_p, total_across(xp, tape, grad))
        if not self.with_entropy:
            return dz
        return dz + across(xp, tape, per_slice(xp, tape, grads[1])) * entropy_slope(xp, tape, log_p)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        log_p = LOG_SOFTMAX.of_logits(xp, tape)
        picked = xp.take(log_softmax_tangent(xp, tape, xp.lib.exp(log_p), dz), clipped(xp, tape))
        picked = self._if_passed(xp, tape, log_p, xp.lib.where(in_range(xp, tape), picked, math.nan))
        return (
            (picked, xp.sum(entropy_slope(xp, tape, log_p) * dz, tape.axes))
            if self.with_entropy
            else (picked,)
        )

    def in_fuse(self, args: Arguments) -> Arrays:
        return picked_log_probabilities(args, self.with_entropy)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        state = shard_stats(xp, self.primitive, args)
        merged = merge_stats(xp, split, args, *state, pick_in_shard(xp, split, args, *state[:2]))
        picked, *passes = self.filtered(xp, args, merged_picks(xp, merged))
        entropies = [merged_entropy(xp, merged)] if self.with_entropy else []
        return (picked, *(each.clone() for each in entropies)), (*merged[:2], *entropies, *passes)


def _filtered(lib: Any, log_p: Array, tokens: Array, ignored: Array | None, masked: Array | None) -> Arrays:
    """The results, and which pass a gradient: not an ignored token, nor one whose result is `masked`."""
    if ignored is None:
        return log_p, log_p != masked
    counted = tokens != ignored
    passes = counted if masked is None else lib.logical_and(counted, log_p != masked)
    return lib.where(counted, log_p, 0), passes


def _token_weights(lib: Any, grad: Array, tokens: Array, classes: Array, passes: Array | None) -> Arrays:
    """A token out of range matches no element, so only the row's weight need carry its NaN."""
    grad = grad if passes is None else lib.where(passes, grad, 0)
    return grad, nan_if_out_of_range(lib, -grad, tokens, classes)


def _with_entropy(lib: Any, weight: Array, grad: Array, entropy: Array) -> Arrays:
    more, log_weight = entropy_weights(lib, grad, entropy)
    return weight + more, log_weight


# By whether it gives the entropy, and then whether it takes an `ignore_index`.
_OPS = [[TokenLogProbs(entropy, ignores) for ignores in (False, True)] for entropy in (False, True)]
TOKEN_LOGPROBS = _OPS[0][0]


@overload
def token_logprobs(
    x: ArrayLike[Result],
    tokens: ArrayLike[Any],
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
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
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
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
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
    with_entropy: bool,
    group: object = None,
) -> Result | tuple[Result, Result]: ...


@public(*_OPS[0], *_OPS[1])
def token_logprobs(
    x: ArrayLike[Result],
    tokens: ArrayLike[Any],
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
    with_entropy: bool = False,
    group: object = None,
) -> Any:
    """`log_softmax(x)` at `tokens`, from one pass that makes no probabilities.

    Args:
        x: logits: a floating-point array with the classes last, and any strides.
        tokens: integers of shape `x.shape[:-1]`, or that plus `(k,)`. One out of range gives NaN.
        scale: a number, or an array that broadcasts to x with a last axis of length 1.
        softcap: a positive bound on the logits, or None.
        temperature: divides the logits last: 0 or more, or an array with a value for each row.
        mask: a bool array that broadcasts to x. False gives probability 0: such a token gives -inf.
        ignore_index: a token that gives 0 and passes no gradient, or None.
        with_entropy: also give each row's entropy, from the same pass.
        group: a torch process group over which the classes are split, in rank order, or None.

    Returns:
        An array of the tokens' shape: float32, unless x is float64. `with_entropy` adds the entropy.

    Example:
        >>> ft.token_logprobs(np.log([[0.25, 0.75]]), np.array([1]))
        array([-0.28768207])
    """
    ignored = () if ignore_index is None else (checked_ignore_index(ignore_index),)
    op = _OPS[1 if checks.flag("with_entropy", with_entropy) else 0][len(ignored)]
    values = x, tokens, mask, checked_scale(scale), checked_softcap(softcap), *ignored
    results = apply_tempered(op, values, temperature, -1, False, None, group)
    return results if op.with_entropy else results[0]

"""The functions of logits and tokens: one pass for each row's state, then a pick of a few elements."""

import math

from .. import normalize, ops, primitives
from ..core.call import Array
from ..core.dtypes import INT64
from .function import Arrays, Function, Inputs, Namespace, Tape, is_empty, wide
from .logits import (
    LogitsRule,
    distribution,
    entropy_slope,
    entropy_weights,
    fused_backward,
    less_share,
    log_softmax_tangent,
)
from .rule import across, logits_of, per_slice, select, total_across

Weights = dict[str, Array | None]


class TokenRule(LogitsRule):
    def weights(self, xp: Namespace, tape: Tape, grads: Arrays) -> Weights:
        """Those of `primitives.logits_backward`, by name."""
        raise NotImplementedError

    def evaluate(self, xp: Namespace, function: Function, inputs: Inputs) -> Arrays:
        return self.forward(xp, function, inputs)[0]

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays, first_class: int = 0) -> Array:
        """Where x is a shard of the classes, it starts at `first_class`, and the tape has the whole shape."""
        tokens, weights = per_row(tape.inputs), self.weights(xp, tape, grads)
        if is_empty(tokens.shape):
            tokens = weights["token_weights"] = None
        elif first_class:
            tokens = xp.cast(tokens, INT64) - first_class
        return fused_backward(xp, tape, tokens, **weights)


class TokenLogProbs(TokenRule):
    def __init__(self, with_entropy: bool) -> None:
        self.with_entropy = with_entropy

    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        normalize.check_tokens("token_logprobs", inputs.x, inputs.tokens)
        logits = logits_of(function, inputs)
        state = primitives.stats(ops.STATS_ENTROPY if self.with_entropy else ops.STATS, logits, function.axes)
        picked = primitives.pick(logits, per_row(inputs), *state[:2]).reshape(inputs.tokens.shape)
        return (picked, *(entropy.reshape(inputs.x.shape[:-1]) for entropy in state[2:])), state

    def weights(self, xp: Namespace, tape: Tape, grads: Arrays) -> Weights:
        tokens = per_row(tape.inputs)
        grad = grads[0].reshape(tokens.shape)
        # A token out of range matches no element, so only the row's weight need carry its NaN.
        weight, log_weight = xp.fill(-grad, _spoils(xp, tape, tokens, grad), math.nan), None
        if tokens.shape[-1] != 1:
            weight = xp.sum(weight, tape.function.axes)
        if self.with_entropy:
            more, log_weight = entropy_weights(xp, tape, grads[1])
            weight = weight + more
        return {"token_weights": grad, "weight": weight, "log_weight": log_weight}

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        used = xp.sum(abs(grads[0]).reshape(per_row(tape.inputs).shape), tape.function.axes)
        return (used + abs(grads[1]).reshape(tape.slices) if self.with_entropy else used) == 0

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        tokens, log_p = per_row(tape.inputs), distribution(xp, tape, "log_softmax")
        grad = _spoil(xp, tape, tokens, grads[0].reshape(tokens.shape))
        chosen = xp.scatter(grad, _clipped(xp, tape, tokens), tape.length)
        dz = less_share(xp, chosen, log_p, total_across(xp, tape, grad))
        if not self.with_entropy:
            return dz
        return dz + across(xp, tape, per_slice(xp, tape, grads[1])) * entropy_slope(xp, tape, log_p)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        tokens, axes, log_p = per_row(tape.inputs), tape.function.axes, distribution(xp, tape, "log_softmax")
        picked = xp.take(log_softmax_tangent(xp, tape, xp.lib.exp(log_p), dz), _clipped(xp, tape, tokens))
        picked = xp.lib.where(_in_range(xp, tape, tokens), picked, math.nan)
        return (picked, xp.sum(entropy_slope(xp, tape, log_p) * dz, axes)) if self.with_entropy else (picked,)


class TokenLosses(TokenRule):
    """cross_entropy before its reduction: each row's loss, and whether the row counts."""

    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        x, smoothing = inputs.x, function.label_smoothing
        normalize.check_tokens("cross_entropy", x, inputs.tokens)
        logits, targets = logits_of(function, inputs), per_row(inputs)
        top, log_sum, *mean_log = primitives.stats(
            ops.STATS_MEAN_LOG if smoothing else ops.STATS, logits, function.axes
        )
        if is_empty(x.shape):
            counted = _counted(xp, function, targets)
            loss = select(xp, counted, xp.full(targets.shape, math.nan, wide(xp.dtype(x)), x))
        else:
            loss, counted = primitives.pick_loss(logits, targets, top, log_sum, function.ignore_index)
        if smoothing:
            loss = select(xp, counted, (1 - smoothing) * loss - smoothing * mean_log[0])
        if function.z_loss:
            total = _logsumexp(function, top, log_sum)
            loss = select(xp, counted, loss + function.z_loss * total * total)
        return (loss.reshape(x.shape[:-1]), counted.reshape(x.shape[:-1])), (top, log_sum, counted)

    def weights(self, xp: Namespace, tape: Tape, grads: Arrays) -> Weights:
        function, targets, (top, log_sum, counted) = tape.function, per_row(tape.inputs), tape.state
        smoothing = function.label_smoothing
        grad = select(xp, counted, grads[0].reshape(tape.slices))
        weight = grad = xp.fill(grad, _spoils(xp, tape, targets, grad), math.nan)
        if function.z_loss:
            weight = select(
                xp, grad != 0, grad * (1 + 2 * function.z_loss * _logsumexp(function, top, log_sum))
            )
        offset = grad * -smoothing / tape.length if smoothing else None
        return {"token_weights": grad * (smoothing - 1), "weight": weight, "offset": offset}

    def support(self, xp: Namespace, tape: Tape) -> Array:
        return _counted(xp, tape.function, per_row(tape.inputs))

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        targets = per_row(tape.inputs)
        grad = _spoil(xp, tape, targets, select(xp, tape.inputs.mask, grads[0].reshape(tape.slices)))
        return across(xp, tape, grad) * self._slope(xp, tape)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        targets, dloss = per_row(tape.inputs), xp.sum(self._slope(xp, tape) * dz, tape.function.axes)
        return (select(xp, tape.inputs.mask, xp.lib.where(_in_range(xp, tape, targets), dloss, math.nan)),)

    def _slope(self, xp: Namespace, tape: Tape) -> Array:
        """The loss's derivative by each logit."""
        function, targets, log_p = tape.function, per_row(tape.inputs), distribution(xp, tape, "log_softmax")
        ones = xp.cast(_in_range(xp, tape, targets), tape.accumulator)
        one_hot = xp.scatter(ones, _clipped(xp, tape, targets), tape.length)
        slope = -less_share(xp, one_hot, log_p, 1)
        if function.label_smoothing:
            slope = slope + function.label_smoothing * (one_hot - 1 / tape.length)
        if function.z_loss:
            z = select(xp, tape.inputs.mask, xp.cast(tape.inputs.x, tape.accumulator))
            if function.softcap is not None:
                z = xp.lib.tanh(z / function.softcap) * function.softcap
            (total,) = xp.call(Function("logsumexp", function.axes, True), Inputs(z))
            slope = slope + xp.lib.exp(log_p) * across(xp, tape, 2 * function.z_loss * total)
        return slope


def per_row(inputs: Inputs) -> Array:
    """The tokens, with a last axis of k."""
    tokens = inputs.tokens
    return tokens if tokens.ndim == inputs.x.ndim else tokens.reshape((*tokens.shape, 1))


def _counted(xp: Namespace, function: Function, targets: Array) -> Array:
    return xp.cast(targets, INT64) != function.ignore_index


def _clipped(xp: Namespace, tape: Tape, tokens: Array) -> Array:
    return xp.lib.clip(xp.cast(tokens, INT64), 0, tape.length - 1)


def _in_range(xp: Namespace, tape: Tape, tokens: Array) -> Array:
    return _clipped(xp, tape, tokens) == xp.cast(tokens, INT64)


def _spoils(xp: Namespace, tape: Tape, tokens: Array, grad: Array) -> Array:
    """A token out of range gives its row a NaN gradient, unless the caller has dropped its result."""
    tokens = xp.cast(tokens, INT64)
    return xp.lib.logical_and(_clipped(xp, tape, tokens) != tokens, grad)


def _spoil(xp: Namespace, tape: Tape, tokens: Array, grad: Array) -> Array:
    return xp.lib.where(_spoils(xp, tape, tokens, grad != 0), math.nan, grad)


def _logsumexp(function: Function, top: Array, log_sum: Array) -> Array:
    return (top if function.softcap is None else top * function.softcap) + log_sum

"""Functions of split logits. `primitives.py` defines a slice's state, `top` and `log_sum`.

A shard's share is the log of the probability that it holds. Added to a log-probability within the shard, it
gives the one within the whole slice. Neither is positive, so nothing cancels.
"""

import math
from typing import NamedTuple

import torch

from .. import ops, primitives
from ..core.call import Array, Extras, Operands
from ..gradients.function import Arrays, Function, Inputs, wide
from ..gradients.rule import logits_of, result_dtype, select
from ..gradients.tokens import per_row
from ..gradients.torch_autograd import XP
from ..runtime import invariance
from .reductions import Forward
from .split import Split, fold, shard_length


class _Merged(NamedTuple):
    top: Array
    log_sum: Array
    total: Array  # logsumexp
    shares: Array  # of each rank
    own_top: Array
    third: Array  # the entropy or the mean log-probability, if the op has one
    picked: Array  # the tokens' log-probabilities, if there are tokens


def _merge(split: Split, op: ops.Op, function: Function, inputs: Inputs) -> _Merged:
    """One pass over the shard, and one exchange."""
    x, logits = inputs.x, logits_of(function, inputs)
    element = XP.dtype(x)
    accumulator = wide(element) if function.dtype is None else wide(element, result_dtype(XP, function, x))
    if not element.is_float:  # logsumexp takes integers, and the primitives do not
        own_top = primitives.launch(ops.LOGSUMEXP, Operands(*logits), function.axes, True, accumulator.name)
        fields = [own_top, torch.zeros_like(own_top)]
    else:
        fields = list(primitives.stats(op, logits, function.axes, accumulator.name))
        own_top = fields[0] = fields[0] if x.numel() else torch.full_like(fields[0], -math.inf)
    if op is ops.STATS_MEAN_LOG:
        fields.append(shard_length(x, function.axes))
    if inputs.tokens is not None:
        fields.append(_pick(split, function, inputs, *fields[:2]))
    tops, log_sums, *more = (field.double() for field in split.gather(*fields))

    gain, top, absent = _gain(function, inputs), tops.amax(0), tops == -math.inf
    masses = torch.where(absent, -math.inf, (tops - top) * gain + log_sums)
    log_sum = torch.where(top.isfinite(), fold(masses, _log_add_exp), math.nan)
    shares, third, picked = masses - log_sum, None, None
    if op is ops.STATS_ENTROPY:
        third = fold(torch.where(shares == -math.inf, 0, shares.exp() * (more[0] - shares)))
    elif op is ops.STATS_MEAN_LOG:
        means, counts = torch.where(absent, 0, more[0]) + shares, more[1]
        third = fold(torch.where(counts > 0, means * counts, 0)) / fold(counts)
    if inputs.tokens is not None:
        picked = fold(more[-1] + shares, torch.fmax)  # which skips the NaN of the ranks without the token
    total = torch.where(top.isfinite(), top * gain + log_sum, top)
    return _Merged(top, log_sum, total, shares, own_top, third, picked)


def _log_add_exp(a: Array, b: Array) -> Array:
    if not invariance.is_on():
        return torch.logaddexp(a, b)
    # On a CPU, torch's own rounds the last few elements of a tensor differently.
    top = torch.maximum(a, b)
    return torch.where(top.isinf(), top, top + (-(a - b).abs()).exp().log1p())


def _gain(function: Function, inputs: Inputs) -> Array | float:
    if function.softcap is not None:
        return function.softcap
    if inputs.scale is None:
        return abs(function.scale) or 1
    scale = inputs.scale.double()
    return torch.where(scale == 0, 1, scale.abs())


def _pick(split: Split, function: Function, inputs: Inputs, top: Array, log_sum: Array) -> Array:
    """Log-probabilities within the shard, and NaN for the tokens of other shards."""
    tokens = per_row(inputs).long() - split.starts[-1]
    picked = primitives.pick(logits_of(function, inputs), tokens, top, log_sum)
    held = (tokens >= 0) & (tokens < inputs.x.shape[-1])
    return torch.where(held & (top == -math.inf), -math.inf, picked)


def _logsumexp(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    merged = _merge(split, ops.STATS, function, inputs)
    return (merged.total,), merged[:2]


def _entropy(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    merged = _merge(split, ops.STATS_ENTROPY, function, inputs)
    return (merged.third,), (*merged[:2], merged.third)


def _softmax(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    x, axes, logits = inputs.x, function.axes, logits_of(function, inputs)
    merged, is_log = _merge(split, ops.STATS, function, inputs), function.name == "log_softmax"
    element, dtype = XP.dtype(x), result_dtype(XP, function, x)
    impossible = -math.inf if is_log else 0
    if dtype is element and function.scale == 1 and inputs.scale is None and function.softcap is None:
        top, log_sum = (XP.cast(field, wide(element)).contiguous() for field in merged[:2])
        one = torch.ones_like(top)
        if is_log:
            result = primitives.affine(x, axes, one, top, -log_sum)
        else:  # the offset carries a slice's NaN to its -inf slots too
            extras = Extras(top=top, log_sum=log_sum, weight=one, offset=log_sum * 0)
            result = primitives.logits_backward(logits, axes, extras)
    else:  # the elementwise primitives cannot write these, so the shard's own softmax is rescaled
        op, accumulator = ops.BY_KEY[function.name], wide(element, dtype)
        result = primitives.launch(op, Operands(*logits), axes, False, accumulator.name)
        result.masked_fill_(merged.own_top == -math.inf, impossible)
        share = merged.shares[split.position]
        result = result.add_(share.to(result.dtype)) if is_log else result.mul_(share.exp().to(result.dtype))
    if inputs.mask is not None:
        result.masked_fill_(~inputs.mask, impossible)
    return (result,), ()


def _token_logprobs(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    with_entropy = function.name == "token_logprobs_entropy"
    merged = _merge(split, ops.STATS_ENTROPY if with_entropy else ops.STATS, function, inputs)
    entropy = (merged.third,) if with_entropy else ()
    return (merged.picked, *entropy), (*merged[:2], *entropy)


def _token_losses(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    smoothing = function.label_smoothing
    merged = _merge(split, ops.STATS_MEAN_LOG if smoothing else ops.STATS, function, inputs)
    loss, counted = -merged.picked, per_row(inputs).long() != function.ignore_index
    if smoothing:
        loss = (1 - smoothing) * loss - smoothing * merged.third
    if function.z_loss:
        loss = loss + function.z_loss * merged.total.square()
    return (select(XP, counted, loss), counted), (*merged[:2], counted)


FORWARDS: dict[str, Forward] = {
    "logsumexp": _logsumexp,
    "entropy": _entropy,
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    **dict.fromkeys(("token_logprobs", "token_logprobs_entropy"), _token_logprobs),
    "token_losses": _token_losses,
}

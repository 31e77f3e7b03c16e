"""The logits and their distribution, as code on the traced arrays of a fused function."""

import math
from typing import Any, NamedTuple

from ...math import exp, indices, isinf, log1p, logaddexp, maximum, sign, tanh, where
from ...runtime.arguments import Arguments
from ...runtime.fused_words import log_sum
from ...trace.fused.derivatives import origin

Axes = tuple[int, ...]

COLDEST = 2.0**-100  # a temperature up to this is 0, since its inverse would soon overflow


def check_logits(function: str, **given: Any) -> None:
    for name, x in given.items():
        if not getattr(x, "is_array", False) or x.kind != "float":
            raise TypeError(f"{function} needs a floating-point {name}; got {getattr(x, 'dtype', x)}")


def scaled(x: Any, scale: Any, softcap: Any) -> Any:
    """An infinite logit adds nothing to the gradient of a scale."""
    if getattr(scale, "is_array", False):
        x = where(isinf(x), x * sign(scale).detached(), x * scale)
    elif scale is not None:
        x = x * scale
    return x if softcap is None else softcap * tanh(x / softcap)


def largest(z: Any, axes: Axes, mask: Any) -> Any:
    """To measure logits from. No distribution depends on that, so it passes no gradient."""
    return z.fold("max", axes, mask)[0].detached()


def inverse(temperature: Any) -> Any:
    """Finite at 0. A negative temperature that no check could see gives NaN."""
    return 1 / where(temperature < 0, math.nan, maximum(temperature, COLDEST))


def tempered(below: Any, temperature: Any) -> Any:
    """Of logits less their largest. At 0 the maxima share all probability, and no gradient passes."""
    gain = inverse(temperature)
    is_fixed = (gain == 1 / COLDEST) | (below == -math.inf)
    return where(is_fixed, where(below < 0, -math.inf, below).detached(), below * gain)


def centred(x: Any, scale: Any, softcap: Any, temperature: Any, axes: Axes, mask: Any) -> tuple[Any, Any]:
    """The logits less their largest, and that. It is subtracted first, so large logits lose no digits."""
    if softcap is None and scale is not None:
        direction = where(scale < 0, -1.0, 1.0)
        u, gain = x * direction, x.trace.value(scale) * direction
    else:
        u, gain = scaled(x, scale, softcap), None
    top = largest(u, axes, mask)
    below, top = scaled(u - top, gain, None), scaled(top, gain, None)
    return (below, top) if temperature is None else (tempered(below, temperature), top * inverse(temperature))


def logits(args: Arguments) -> Any:
    """Those of an op's call, but for a constant in each slice."""
    temperature = args.operands.get("temperature")
    if temperature is None and (args.scale is None or args.softcap is not None):
        return scaled(args.x, args.scale, args.softcap)
    return centred(args.x, args.scale, args.softcap, temperature, args.axes, args.mask)[0]


def log_probabilities(z: Any, axes: Axes, mask: Any = None) -> Any:
    top, rest = z.fold("logsumexp", axes, mask)
    log_p = z - origin(top) - log_sum(top, rest)
    return log_p if mask is None else where(mask, log_p, -math.inf)


def probabilities(z: Any, axes: Axes, mask: Any = None) -> Any:
    """A slice that is held computes each exponential once, for its fold and for this."""
    top, rest = z.fold("logsumexp", axes, mask)
    p = exp(z - origin(top)) * (1 / (1 + rest + top * 0.0))
    return p if mask is None else where(mask, p, 0.0)


def entropy_of(z: Any, axes: Axes, mask: Any) -> Any:
    log_p, top = log_probabilities(z, axes, mask), z.fold("logsumexp", axes, mask)[0]
    terms = where(log_p == -math.inf, 0.0, exp(log_p) * log_p)
    return (top * 0.0 - terms.total(axes)).guarded()


class Pick(NamedTuple):
    """One class of each slice, against the others."""

    is_picked: Any  # of each class
    loss: Any  # `-log p`; NaN for a class out of range
    top: Any
    log_sum: Any  # measured from `top`


def pick(z: Any, tokens: Any, axis: int, mask: Any) -> Pick:
    """The others are folded apart, so that a probability near 1 keeps its digits, in the gradient too."""
    axes, is_picked = (axis,), indices(z, axis) == tokens
    top, rest = z.fold("logsumexp", axes, ~is_picked if mask is None else ~is_picked & mask)
    own = (z if mask is None else where(mask, z, -math.inf)).total(axes, is_picked)
    whole_top, others = maximum(top, own).detached(), log1p(rest)
    nan = where((tokens >= 0) & (tokens < z.length(axes)), whole_top * 0.0, math.nan)
    loss = logaddexp(0.0, top - own + others + nan)
    return Pick(is_picked, loss, whole_top, logaddexp(top - whole_top + others, own - whole_top + nan))


def picked_log_probabilities(args: Arguments, with_entropy: bool) -> tuple[Any, ...]:
    """The results of `token_logprobs`."""
    x, tokens, ignored = args.x, args.tokens, args.operands.get("ignore_index")
    x.trace.meet(tokens.labels[: x.ndim - 1], x.labels[:-1])
    if tokens.labels not in (x.labels[:-1], (*x.labels[:-1], 1)):
        raise ValueError(
            "in a fused function, tokens must have x's shape without its last axis of classes, "
            f"{x.shape[:-1]}: one token for each row; got shape {tokens.shape}"
        )
    z, each = logits(args), tokens.viewed((*x.labels[:-1], 1))
    log_p = (0 - pick(z, each, -1, args.mask).loss).guarded()
    log_p = log_p if args.mask is None else where(log_p == -math.inf, -math.inf, log_p)  # passes no gradient
    log_p = log_p if ignored is None else where(each == ignored, 0.0, log_p)
    results = [
        log_p.viewed((*tokens.labels, 1)),
        *([entropy_of(z, args.axes, args.mask)] if with_entropy else []),
    ]
    return tuple(result.named(args.result_dtype) for result in results)

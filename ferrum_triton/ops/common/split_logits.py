"""The state of slices of logits that are split over ranks.

A shard's share is the log of the probability that it holds. Added to a log-probability within the shard, it
gives the one within the whole slice. Neither is positive, so nothing cancels.
"""

import functools
import math
from typing import Any, NamedTuple

from ...core.call import Array, Arrays
from ...core.primitive import Primitive
from ...runtime import invariance
from ...runtime.arguments import Arguments
from ...runtime.op import Namespace, Split
from .logits import logits_of
from .slices import over_ranks


class Merged(NamedTuple):
    """In float64."""

    top: Array
    log_sum: Array
    logsumexp: Array
    shares: Array  # of each rank
    absent: Array  # the ranks whose shard of a slice is all -inf
    fields: Arrays  # those after the state, of each rank


def shard_stats(xp: Namespace, primitive: Primitive, args: Arguments) -> Arrays:
    top, *others = xp.launch(primitive, args.axes, True, args.accumulator.name, **logits_of(args))
    return top if args.x.numel() else xp.lib.full_like(top, -math.inf), *others


def merge_stats(xp: Namespace, split: Split, args: Arguments, *fields: Array) -> Merged:
    """One exchange of this shard's `top`, its `log_sum` and any more fields."""
    torch = xp.lib
    tops, log_sums, *more = (field.double() for field in split.gather(*fields))
    gain, top, absent = _gain(torch, logits_of(args)), tops.amax(0), tops == -math.inf
    masses = torch.where(absent, -math.inf, (tops - top) * gain + log_sums)
    log_sum = torch.where(
        top.isfinite(), over_ranks(masses, functools.partial(_log_add_exp, torch)), math.nan
    )
    total = torch.where(top.isfinite(), top * gain + log_sum, top)
    return Merged(top, log_sum, total, masses - log_sum, absent, tuple(more))


def _log_add_exp(torch: Any, a: Array, b: Array) -> Array:
    if not invariance.is_on():
        return torch.logaddexp(a, b)
    # On a CPU, torch's own rounds the last few elements of a tensor differently.
    top = torch.maximum(a, b)
    return torch.where(top.isinf(), top, top + (-(a - b).abs()).exp().log1p())


def _gain(torch: Any, logits: dict[str, Any]) -> Array | float:
    scale, softcap = logits["scale"], logits["softcap"]
    if softcap is not None:
        return softcap
    if not hasattr(scale, "shape"):
        return abs(scale or 1)
    return torch.where(scale == 0, 1, scale.double().abs())

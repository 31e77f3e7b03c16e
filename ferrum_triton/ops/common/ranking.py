"""The primitives of a top-k, and the best of a slice that is split over ranks."""

import math
from typing import Any

from ...core.call import Array, Arrays
from ...core.dtypes import INT64
from ...core.operands import X
from ...core.primitive import Finish, Primitive
from ...runtime.arguments import Arguments
from ...runtime.op import Namespace, Split
from .logits import LOGITS, logits_of
from .split_logits import merge_stats


def ranking(order: Finish, k: int) -> Primitive:
    """The best k elements along one axis, best first, and their indices. NaN is best, and then the earlier.

    For "likeliest", logits rank by `x * sign(scale)`, and masked ones as -inf or, under a cap, after it. The
    values are as PICK gives them, and the results end with the state of each slice.
    """
    variant = f":{order}:{k}"
    if order != "likeliest":
        return Primitive("topk", "identity", "max", order, "same", 0, "topk", (X,), (None, INT64), variant, k)
    results = None, INT64, None, None
    return Primitive("topk", "identity", "logsumexp", order, "wide", 0, "topk", LOGITS, results, variant, k)


def merged_best(xp: Namespace, split: Split, args: Arguments, primitive: Primitive) -> Arrays:
    """Each rank sends its own best k, and all choose among those."""
    (axis,), signed = args.axes, _signed(xp.lib, args.x.dtype)
    values, index = _best_of_shard(xp, args, primitive)
    worst = xp.full(args.x, (), args.element.limits[primitive.finish == "smallest"], args.element)
    fields = (
        _whole(xp, split, args, index, primitive.k),
        _padded(xp, values.view(signed), axis, primitive.k, worst.view(signed)),
    )
    index, values = _in_order(xp, axis, *split.gather(*fields))
    values, place = xp.launch(primitive, args.axes, x=values.view(args.x.dtype))
    return values, index.gather(axis, place)


def merged_likeliest(xp: Namespace, split: Split, args: Arguments, primitive: Primitive) -> Arrays:
    """Likewise. Log-probabilities have been rounded, so the choice goes by x."""
    torch, logits, k = xp.lib, logits_of(args), primitive.k
    log_p, index, top, log_sum = _best_of_shard(xp, args, primitive)
    top = top if args.x.numel() else torch.full_like(top, -math.inf)
    keep = (
        torch.ones_like(index) if args.mask is None else args.mask.expand(args.shape).gather(-1, index).long()
    )
    fields = args.x.gather(-1, index), keep, torch.where(top == -math.inf, -math.inf, log_p)
    fields = _whole(xp, split, args, index, k), *(_padded(xp, each, -1, k, 0) for each in fields)
    merged = merge_stats(xp, split, args, top, log_sum, *fields)
    *others, log_p = merged.fields
    index, x, keep, log_p = _in_order(xp, -1, *others, log_p + merged.shares)
    place = xp.launch(primitive, args.axes, **logits | {"x": xp.cast(x, args.element), "mask": keep != 0})[1]
    return log_p.gather(-1, place), xp.cast(index.gather(-1, place), INT64), merged.top, merged.log_sum


def _best_of_shard(xp: Namespace, args: Arguments, primitive: Primitive) -> Arrays:
    return xp.launch(ranking(primitive.finish, min(primitive.k, args.length)), args.axes, **args.operands)


def _signed(torch: Any, dtype: Any) -> Any:
    """torch can move few unsigned types."""
    return getattr(torch, f"int{8 * dtype.itemsize}")


def _padded(xp: Namespace, field: Array, axis: int, k: int, fill: Any) -> Array:
    """A shard may have fewer than k elements."""
    shape = list(field.shape)
    shape[axis] = k - shape[axis]
    return xp.lib.cat([field, field.new_zeros(shape) + fill], axis)


def _whole(xp: Namespace, split: Split, args: Arguments, index: Array, k: int) -> Array:
    """The padding's index is past the slice's end, so it loses every tie."""
    return _padded(xp, index + split.start(args.axes[0]), args.axes[0], k, split.length(args.axes))


def _in_order(xp: Namespace, axis: int, *gathered: Array) -> Arrays:
    """The ranks' fields side by side, in the order of the first, which is the index."""
    fields = [xp.lib.cat(field.unbind(), axis) for field in gathered]
    order = fields[0].argsort(axis)
    return tuple(field.gather(axis, order) for field in fields)

"""All of cross_entropy as a fused program, for the calls that no primitive serves."""

import math
from typing import Any

from ...core.dtypes import wide
from ...core.operands import MASK
from ...math import where
from ...runtime.fused_calls import check_traced
from ...runtime.fused_words import log_sum
from ..fuse import fuse
from .fused_logits import centred, check_logits, pick, scaled
from .logits import SCALE


@fuse
def fused_cross_entropy(
    x: Any,
    targets: Any,
    weight: Any,
    mask: Any,
    scale: Any,
    softcap: float | None,
    temperature: Any,
    smoothing: float | None,
    z_loss: float | None,
    axis: int,
    ignore_index: int,
    reduction: str,
) -> Any:
    """An option that changes nothing is None."""
    check_logits("cross_entropy", x=x)
    axes, offset = x.axes(axis), 0.0
    check_traced(MASK, mask, x, axes)
    check_traced(SCALE, scale, x, axes)
    if not getattr(targets, "is_array", False):
        raise TypeError(f"targets must be an array; got {targets!r}")
    weight = _per_class(weight, x, axes[0])
    if scale is None and temperature is None:
        z = scaled(x, None, softcap)
    else:
        z, offset = centred(x, scale, softcap, temperature, axes, mask)

    if targets.kind == "float" and targets.ndim == x.ndim:
        _check_probabilities(targets, x, ignore_index)
        top, rest = z.fold("logsumexp", axes, mask)
        shares = (
            targets if smoothing is None else (1 - smoothing) * targets + _spread(smoothing, z, axes, mask)
        )
        total, counted, size = log_sum(top, rest), None, 1.0
        loss = _expected_loss(_weighted(shares, weight), z, top, total, axes, mask)
    else:
        targets = _per_slice(targets, x, axes[0])
        is_target, loss, top, total = pick(z, targets, axes[0], mask)
        counted = targets != ignore_index
        size = 1.0 if weight is None else weight.total(axes, is_target)
        loss = _weighted(loss, None if weight is None else size)
        if smoothing is not None:
            shares = _weighted(_spread(smoothing, z, axes, mask), weight)
            loss = where((loss == math.inf) & (smoothing == 1), loss, (1 - smoothing) * loss)
            loss = loss + _expected_loss(shares, z, top, total, axes, mask)

    if z_loss is not None:
        loss = loss + z_loss * (offset + top + total) ** 2
    return _reduced(loss.guarded(), counted, size, axes, reduction).named(wide(x.stored or x.result_type))


def _weighted(values: Any, weight: Any) -> Any:
    return values if weight is None else values * weight


def _spread(smoothing: Any, z: Any, axes: tuple[int, ...], mask: Any) -> Any:
    """Evenly, over the classes that the mask keeps."""
    if mask is None:
        return z.trace.value(smoothing) / z.length(axes)
    return where(mask, smoothing / mask.to("float").broadcast(z.labels).total(axes), 0.0)


def _expected_loss(shares: Any, z: Any, top: Any, total: Any, axes: tuple[int, ...], mask: Any) -> Any:
    """`-sum(shares * log p)`, from terms that are not negative. A share of 0 adds 0 even where p is 0."""
    gap = top - z if mask is None else where(mask, top - z, math.inf)
    terms = where((shares == 0) & (gap == math.inf), 0.0, shares * gap)
    return terms.total(axes) + shares.broadcast(z.labels).total(axes) * total


def _reduced(loss: Any, counted: Any, size: Any, axes: tuple[int, ...], reduction: str) -> Any:
    """`size` is what each row adds to the divisor of a mean."""
    loss = loss if counted is None else where(counted, loss, 0.0)
    if reduction == "none":
        return loss.without(axes, loss.ndim)
    every = loss.axes(None)
    total = loss.total(every)
    if reduction == "mean":
        total = total / (loss.length(every) if counted is None else where(counted, size, 0.0).total(every))
    return total.viewed(())


def _per_class(weight: Any, x: Any, axis: int) -> Any:
    if weight is None:
        return None
    if not getattr(weight, "is_array", False) or weight.kind == "bool":
        got = weight.dtype if getattr(weight, "is_array", False) else "a number"
        raise TypeError(f"weight must be an array of floats or integers, or None; got {got}")
    x.trace.meet(weight.labels, (x.labels[axis],))
    if weight.labels != (x.labels[axis],):
        raise ValueError(
            f"weight must have a value for each class, shape ({x.shape[axis]},); got shape {weight.shape}"
        )
    return weight.viewed((*weight.labels, *[1] * (-1 - axis))).to("float")


def _per_slice(targets: Any, x: Any, axis: int) -> Any:
    before, after = x.labels[:axis], x.labels[x.ndim + axis + 1 :]
    if targets.kind != "int":
        raise TypeError(
            "targets must be class indices, of an integer type, or float probabilities of x's shape; "
            f"got {targets.dtype} of shape {targets.shape} for x of shape {x.shape}"
        )
    x.trace.meet(targets.labels, before + after)
    if targets.labels != before + after:
        raise ValueError(
            f"targets must have x's shape without its axis of classes, axis {x.ndim + axis}; "
            f"got shape {targets.shape} for x of shape {x.shape}"
        )
    return targets.viewed((*before, 1, *after))


def _check_probabilities(targets: Any, x: Any, ignore_index: int) -> None:
    x.trace.meet(targets.labels, x.labels)
    if targets.labels != x.labels:
        raise ValueError(
            f"float targets are class probabilities, and must have x's shape, {x.shape}; got {targets.shape}"
        )
    if ignore_index >= 0:
        raise ValueError(f"ignore_index goes with integer targets, not probabilities; got {ignore_index}")

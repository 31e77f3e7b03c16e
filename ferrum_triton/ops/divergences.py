"""kl_divergence and js_divergence, written in `fuse`."""

import math
from typing import Any, NamedTuple

from ..core.dtypes import wide
from ..core.operands import MASK
from ..math import exp, log, minimum, where
from ..runtime import checks
from ..runtime.fused_calls import check_traced
from ..trace.tracer import apply
from .common.fused_entry import check_arrays, run_fused
from .common.fused_logits import Axes, check_logits, largest, scaled, tempered
from .common.hints import ArrayLike, Axis, Mask, Result, Temperature
from .common.spelling import FALSE, LAST, spelled
from .common.temperature import checked_temperature, folded, folds
from .fuse import built_on_fuse, fuse

_LEAST_MASS = 1e-30  # keeps a log and its derivatives finite where both rule a class out


@fuse
def _divergence(
    p: Any, q: Any, mask: Any, gain: float | None, temperature: Any, beta: Any, axis: Axis, keepdims: bool
) -> Any:
    """The KL has no `beta`. A temperature that is known to be positive comes as its inverse, `gain`."""
    check_logits("kl_divergence" if beta is None else "js_divergence", p=p, q=q)
    p.trace.meet(p.labels, q.labels)
    if p.labels != q.labels:
        raise ValueError(f"p and q must have one shape; got {p.shape} and {q.shape}")
    axes, dtype = p.axes(axis), wide(p.stored or p.result_type, q.stored or q.result_type)
    check_traced(MASK, mask, p, axes)
    of_p, of_q = (_Masses.of(x, gain, temperature, axes, mask) for x in (p, q))
    result = (_kl(of_p, of_q) if beta is None else _js(of_p, of_q, beta)).guarded().named(dtype)
    return result if keepdims else result.without(axes, p.ndim)


class _Masses(NamedTuple):
    """A distribution before it is normalised. Its largest mass is 1."""

    below: Any  # the logits less their largest, before the gain
    each: Any
    gain: Any
    axes: Axes
    mask: Any

    @classmethod
    def of(cls, x: Any, gain: float | None, temperature: Any, axes: Axes, mask: Any) -> "_Masses":
        below = x - largest(x, axes, mask)
        below = below if temperature is None else tempered(below, temperature)
        return cls(below, exp(scaled(below, gain, None)), gain, axes, mask)

    @property
    def total(self) -> Any:
        return self.each.total(self.axes, self.mask)

    def expected(self, logits: Any) -> Any:
        """Their mean after the gain. A class that is ruled out adds nothing, whatever they hold there."""
        possible = self.below != -math.inf
        terms = (self.each * logits).total(self.axes, possible if self.mask is None else possible & self.mask)
        return scaled(terms, self.gain, None) / self.total


def _kl(p: _Masses, q: _Masses) -> Any:
    """Equal inputs have equal totals, and so give exactly 0."""
    gap, normalisers = p.expected(p.below - q.below), log(q.total / p.total)
    kl = gap + normalisers
    # Where both have a distribution, a NaN is from a mass that underflowed, of a class that Q rules out.
    is_infinite = ~(gap < math.inf) & (normalisers == normalisers)
    return where(is_infinite, math.inf, _as(kl, where(kl < 0, 0.0, kl)))


def _js(p: _Masses, q: _Masses, beta: Any) -> Any:
    """The mixture's entropy less those of the two, with all three measured from P's total."""
    ratio = p.total / q.total
    mixture = beta * p.each + ((1 - beta) * ratio) * q.each + _LEAST_MASS
    of_mixture = apply("x_log_x", mixture).total(p.axes, p.mask) / p.total
    js = beta * p.expected(p.below) + (1 - beta) * (q.expected(q.below) + log(ratio)) - of_mixture
    bound = abs(p.each - ratio * q.each).total(p.axes, p.mask)  # which is exactly 0 for equal inputs
    return _as(js, minimum(where(js < 0, 0.0, js), bound))


def _as(value: Any, corrected: Any) -> Any:
    """It mends only rounding, so the derivatives stay: at equal inputs, the second is the Fisher matrix."""
    return corrected.detached() + (value - value.detached())


def _run(
    p: Any, q: Any, mask: Any, temperature: Any, beta: Any, axis: Any, keepdims: Any, group: object
) -> Any:
    check_arrays(p=p, q=q, mask=mask)
    axis, gain = checks.axis_spec(axis), None
    temperature = checked_temperature(temperature, p, axis)
    if folds(temperature, None):
        gain, temperature = folded(p, None, None, temperature)[0], None
    options = gain, temperature, beta, axis, checks.flag("keepdims", keepdims)
    return run_fused(_divergence, group, axis, (0, 1, 2), p, q, mask, *options)


@built_on_fuse
def kl_divergence(
    p: ArrayLike[Result],
    q: ArrayLike[Any],
    axis: Axis = LAST,
    *,
    temperature: Temperature = 1,
    mask: Mask = None,
    keepdims: bool = FALSE,
    group: object = None,
    dim: Axis = LAST,
    keepdim: bool = FALSE,
) -> Result:
    """KL(softmax(p) ‖ softmax(q)) of each slice, in nats, with no array of probabilities.

    Args:
        p: logits: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        q: logits of p's shape. Their type may differ.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        temperature: divides both: 0 or more, or an array with a value for each slice.
        mask: a bool array that broadcasts to p. False leaves a class out of both.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        group: a torch process group over which the last axis is split, in rank order, or None.

    Returns:
        An array of p's kind: float32, unless either is float64. It is infinite if q rules out what p allows.

    Example:
        >>> ft.kl_divergence(np.array([0, -np.inf]), np.zeros(2))
        array(0.69314718)
    """
    result: Result = _run(p, q, mask, temperature, None, *spelled(axis, dim, keepdims, keepdim), group)
    return result


@built_on_fuse
def js_divergence(
    p: ArrayLike[Result],
    q: ArrayLike[Any],
    axis: Axis = LAST,
    *,
    beta: float = 0.5,
    temperature: Temperature = 1,
    mask: Mask = None,
    keepdims: bool = FALSE,
    group: object = None,
    dim: Axis = LAST,
    keepdim: bool = FALSE,
) -> Result:
    """`beta * KL(P ‖ M) + (1 - beta) * KL(Q ‖ M)` of each slice, where `M = beta * P + (1 - beta) * Q`.

    Args:
        p: the logits of P: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        q: those of Q, of p's shape. Their type may differ.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        beta: strictly between 0 and 1.
        temperature: divides both: 0 or more, or an array with a value for each slice.
        mask: a bool array that broadcasts to p. False leaves a class out of both.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        group: a torch process group over which the last axis is split, in rank order, or None.

    Returns:
        An array of p's kind, in nats: float32, unless either is float64.

    Example:
        >>> ft.js_divergence(np.array([0, -np.inf]), np.array([-np.inf, 0]))
        array(0.69314718)
    """
    share = checks.number("beta", beta)
    if not checks.is_within(share, math.ulp(0), math.nextafter(1, 0)):
        raise ValueError(
            f"beta must be strictly between 0 and 1; got {beta!r}. At its ends, use kl_divergence"
        )
    result: Result = _run(p, q, mask, temperature, share, *spelled(axis, dim, keepdims, keepdim), group)
    return result

"""The derivatives of the reductions, but for logsumexp, which is among the logits' rules."""

import math
from typing import NamedTuple

from .. import ops, primitives
from ..core.call import Array, Operands
from ..core.dtypes import DType
from .function import Arrays, Function, Inputs, Namespace, Tape, wide
from .rule import Rule, across, as_result, for_kernel, per_slice, result_dtype, select, total_across


class Slope(NamedTuple):
    """A result's derivative by each element: `factor / divisor` where `support` holds, else exactly 0."""

    factor: Array | None = None
    divisor: Array | float | None = None  # per slice
    support: Array | None = None


class Reduction(Rule):
    """A result depends on its own slice alone, so one slope per result gives both vjp and jvp."""

    differentiable = True

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        raise NotImplementedError

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, to_scale: bool) -> tuple[Array, None]:
        terms = []
        for grad, (factor, divisor, support) in zip(grads, self.slopes(xp, tape), strict=True):
            term = per_slice(xp, tape, grad)
            term = across(xp, tape, term if divisor is None else term / divisor)
            terms.append(select(xp, support, term if factor is None else term * factor))
        return xp.broadcast(xp.cast(sum(terms[1:], terms[0]), tape.element), tape.shape), None

    def jvp(self, xp: Namespace, tape: Tape, dx: Array, dscale: None) -> Arrays:
        dx, tangents = xp.cast(dx, tape.accumulator), []
        for factor, divisor, support in self.slopes(xp, tape):
            total = xp.sum(select(xp, support, dx if factor is None else dx * factor), tape.function.axes)
            tangents.append(total if divisor is None else total / divisor)
        return tuple(tangents)


class Sum(Reduction):
    def reads_x(self, function: Function, inputs: Inputs) -> bool:
        return False

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (Slope(support=tape.inputs.mask),)


class Mean(Sum):
    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        mask = tape.inputs.mask
        return (Slope(divisor=tape.length) if mask is None else _shared_among(xp, tape, mask),)


class Prod(Reduction):
    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        x, mask, axes = xp.cast(tape.inputs.x, tape.accumulator), tape.inputs.mask, tape.function.axes
        x = x if mask is None else xp.lib.where(mask, x, 1)
        last = len(tape.shape) - 1
        for axis in reversed(axes):
            x, last = xp.lib.moveaxis(x, axis, last), last - 1
        others = xp.products_of_others(x.reshape((*x.shape[: last + 1], tape.length))).reshape(x.shape)
        for position, axis in enumerate(axes, last + 1):
            others = xp.lib.moveaxis(others, position, axis)
        return (Slope(others, support=mask),)


class Extreme(Reduction):
    """max and min."""

    reads_results = True

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        x, mask = tape.inputs.x, tape.inputs.mask
        ties = xp.lib.logical_or(x == tape.results[0].reshape(tape.slices), xp.lib.isnan(x))
        return (_shared_among(xp, tape, ties if mask is None else xp.lib.logical_and(ties, mask)),)


class Norm1(Reduction):
    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (Slope(xp.lib.sign(tape.inputs.x)),)


class NormInf(Reduction):
    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        x = tape.inputs.x
        largest = _again(xp, tape, "norm_inf")  # the result may have been rounded
        ties = xp.lib.logical_or(abs(x) == largest, xp.lib.isnan(x))
        return (_shared_among(xp, tape, ties)._replace(factor=xp.lib.sign(x)),)


class Norm2(Reduction):
    fused = True

    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        norm, dtype = _unrounded(xp, ops.NORM_2, function, inputs.x)
        return (as_result(xp, function, inputs.x, norm, dtype),), (norm,)

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        (norm,) = tape.state
        weight = xp.zero_at_zero(grads[0].reshape(tape.slices) / norm, norm)
        return primitives.affine(tape.inputs.x, tape.function.axes, **for_kernel(xp, tape, weight=weight))

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        return (_over_length(xp, xp.cast(tape.inputs.x, tape.accumulator), _again(xp, tape, "norm_2")),)


class Moments(Reduction):
    """var, std and var_mean."""

    fused = True

    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        (var, mean, residue), dtype = _unrounded(xp, ops.STATS_MOMENTS, function, inputs.x)
        spread = xp.lib.sqrt(var) if function.name == "std" else var
        results = (spread, mean) if function.name == "var_mean" else (spread,)
        rounded = tuple(as_result(xp, function, inputs.x, result, dtype) for result in results)
        return rounded, (spread, mean, residue)

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        (spread, mean, residue), grad, freedom = tape.state, per_slice(xp, tape, grads[0]), _freedom(tape)
        if tape.function.name == "std":
            weight = xp.zero_at_zero(grad / (spread * freedom), spread)
        else:
            weight = grad / (freedom / 2)
        offset = weight * residue
        offset = per_slice(xp, tape, grads[1]) / tape.length - offset if len(grads) > 1 else -offset
        small = for_kernel(xp, tape, weight=weight, centre=mean, offset=offset)
        return primitives.affine(tape.inputs.x, tape.function.axes, **small)

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        name, freedom = tape.function.name, _freedom(tape)
        # `mean` would overflow on large constant data. The second step removes what rounding left.
        centred = xp.cast(tape.inputs.x, tape.accumulator) - across(xp, tape, _again(xp, tape, "var_mean"))
        centred = centred - total_across(xp, tape, centred) / tape.length
        if name == "std":
            return (_over_length(xp, centred, _again(xp, tape, "std") * freedom),)
        var = Slope(centred, freedom / 2)
        return (var, Slope(divisor=tape.length)) if name == "var_mean" else (var,)


def _unrounded(xp: Namespace, op: ops.Op, function: Function, x: Array) -> tuple[Array, DType]:
    """The op's results in the accumulator's type, and the type that the caller is owed."""
    dtype = result_dtype(xp, function, x)
    operands = Operands(x, correction=function.correction)
    return primitives.launch(op, operands, function.axes, True, wide(xp.dtype(x), dtype).name), dtype


def _again(xp: Namespace, tape: Tape, name: str) -> Array:
    """The last result of a reduction of the tape's x, unrounded and differentiable."""
    function = tape.function._replace(name=name, keepdims=True, dtype=tape.accumulator.name)
    return xp.call(function, tape.inputs)[-1]


def _shared_among(xp: Namespace, tape: Tape, support: Array) -> Slope:
    counting = Function("sum", tape.function.axes, True, tape.accumulator.name)
    (count,) = xp.call(counting, Inputs(xp.broadcast(support, tape.shape)))
    return Slope(divisor=xp.lib.clip(count, 1, None), support=support)


def _over_length(xp: Namespace, vector: Array, length: Array) -> Slope:
    """Flat at a length of 0. The divisor is made safe too, or second derivatives would be NaN there."""
    return Slope(vector, xp.lib.where(length == 0, 1, length), length != 0)


def _freedom(tape: Tape) -> float:
    count, correction = tape.length, tape.function.correction
    return count - correction if count > correction else math.nan

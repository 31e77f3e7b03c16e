"""The derivatives of the softmaxes, logsumexp and entropy, and what the token functions share with them."""

import math

from .. import normalize, ops, primitives
from ..core.call import Array, Extras
from ..core.dtypes import FLOAT64
from .function import Arrays, Function, Inputs, Namespace, Tape, wide
from .rule import (
    Rule,
    across,
    as_result,
    for_kernel,
    logits_of,
    per_slice,
    result_dtype,
    result_shape,
    select,
    total_across,
)


class LogitsRule(Rule):
    """Subclasses differentiate by the logits z. This class chains that through the scale, cap and mask."""

    differentiable = True
    fused = True
    drops_unused = True  # as the fused backward does: an unused slice gets 0, even if its results are NaN

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        """The gradient of z."""
        raise NotImplementedError

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        """The results' tangents, given z's."""
        raise NotImplementedError

    def support(self, xp: Namespace, tape: Tape) -> Array | None:
        """The slots that the results depend on."""
        return tape.inputs.mask

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        """The slices whose upstream gradients are all 0."""
        return grads[0].reshape(tape.slices) == 0

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, to_scale: bool) -> tuple[Array, Array | None]:
        tape = self._masked(xp, tape)
        dz = _through_cap(xp, tape, select(xp, tape.inputs.mask, self.pull(xp, tape, grads)))
        dx, kept = _scaled(xp, tape, dz), None
        if to_scale or self.drops_unused:
            # Only the NaNs of an unused slice go: its zeros still have derivatives by the upstream gradient.
            kept = ~xp.lib.logical_and(self.unused(xp, tape, grads), xp.lib.isnan(dz))
        dx = xp.cast(select(xp, kept, dx) if self.drops_unused else dx, tape.element)
        if not to_scale:
            return dx, None
        scale = tape.inputs.scale
        shape = (1,) * (len(tape.shape) - len(scale.shape)) + tuple(scale.shape)
        terms = select(xp, kept, dz * _finite_x(xp, tape))
        total = xp.sum(terms, tuple(axis for axis, size in enumerate(shape) if size == 1))
        return dx, xp.cast(total, xp.dtype(scale)).reshape(scale.shape)

    def jvp(self, xp: Namespace, tape: Tape, dx: Array, dscale: Array | None) -> Arrays:
        tape = self._masked(xp, tape)
        dz = _scaled(xp, tape, xp.cast(dx, tape.accumulator))
        if dscale is not None:
            moved = _finite_x(xp, tape) * across(xp, tape, xp.cast(dscale, tape.accumulator))
            # A logit of `finfo.min` may overflow here, and its probability of 0 would then give NaN.
            largest = 1.79e308 if tape.accumulator is FLOAT64 else 3.4e38
            dz = dz + xp.lib.clip(moved, -largest, largest)
        return self.push(xp, tape, select(xp, tape.inputs.mask, _through_cap(xp, tape, dz)))

    def _masked(self, xp: Namespace, tape: Tape) -> Tape:
        return tape._replace(inputs=tape.inputs._replace(mask=self.support(xp, tape)))


class Softmax(LogitsRule):
    """softmax and log_softmax. As in torch, the result is all that they keep, where it is enough."""

    reads_results = True
    drops_unused = False

    def reads_x(self, function: Function, inputs: Inputs) -> bool:
        return function.softcap is not None or inputs.scale is not None

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        function = tape.function
        op = ops.SOFTMAX_BACKWARD if function.name == "softmax" else ops.LOG_SOFTMAX_BACKWARD
        logits = logits_of(function, tape.inputs)
        return primitives.softmax_backward(
            op, tape.results[0], grads[0], logits, function.axes, tape.element.name
        )

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        return xp.sum(abs(grads[0]), tape.function.axes) == 0

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        result = xp.cast(tape.results[0], tape.accumulator)
        grad = select(xp, tape.inputs.mask, xp.cast(grads[0], tape.accumulator))
        if tape.function.name == "softmax":
            return result * (grad - total_across(xp, tape, grad * result))
        return less_share(xp, grad, result, total_across(xp, tape, grad))

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        p = self._probabilities(xp, tape)
        dlog = log_softmax_tangent(xp, tape, p, dz)
        return (select(xp, tape.inputs.mask, p * dlog if tape.function.name == "softmax" else dlog),)

    def _probabilities(self, xp: Namespace, tape: Tape) -> Array:
        result = xp.cast(tape.results[0], tape.accumulator)
        return result if tape.function.name == "softmax" else xp.lib.exp(result)


class SliceRule(LogitsRule):
    """A function of logits with one value per slice."""

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        """The derivative by each logit."""
        raise NotImplementedError

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        return across(xp, tape, per_slice(xp, tape, grads[0])) * self.slope(xp, tape)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        return (xp.sum(self.slope(xp, tape) * dz, tape.function.axes),)


class LogSumExp(SliceRule):
    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        dtype, logits = result_dtype(xp, function, inputs.x), logits_of(function, inputs)
        accumulator = wide(xp.dtype(inputs.x), dtype).name
        top, log_sum, result = primitives.stats(ops.STATS_LOGSUMEXP, logits, function.axes, accumulator)
        return (as_result(xp, function, inputs.x, result, dtype),), (top, log_sum)

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        return fused_backward(xp, tape, weight=grads[0].reshape(tape.slices))

    def support(self, xp: Namespace, tape: Tape) -> Array:
        """Masked, a row of only -inf has probabilities of 0 rather than NaN."""
        possible, mask = tape.inputs.x != -math.inf, tape.inputs.mask
        return possible if mask is None else xp.lib.logical_and(possible, mask)

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        return distribution(xp, tape, "softmax")


class Entropy(SliceRule):
    def evaluate(self, xp: Namespace, function: Function, inputs: Inputs) -> Arrays:
        return self.forward(xp, function, inputs)[0]

    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        normalize.check_floating("entropy", xp.dtype(inputs.x))
        state = primitives.stats(ops.STATS_ENTROPY, logits_of(function, inputs), function.axes)
        return (state[2].reshape(result_shape(function, inputs.x.shape)),), state

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        weight, log_weight = entropy_weights(xp, tape, grads[0])
        return fused_backward(xp, tape, weight=weight, log_weight=log_weight)

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        return entropy_slope(xp, tape, distribution(xp, tape, "log_softmax"))


def fused_backward(xp: Namespace, tape: Tape, tokens: Array | None = None, **weights: Array | None) -> Array:
    """`logits_backward`, on a tape whose state begins with `top` and `log_sum`."""
    extras = Extras(
        tokens=tokens, **for_kernel(xp, tape, top=tape.state[0], log_sum=tape.state[1], **weights)
    )
    return primitives.logits_backward(logits_of(tape.function, tape.inputs), tape.function.axes, extras)


def distribution(xp: Namespace, tape: Tape, name: str) -> Array:
    """The softmax or log_softmax of the tape's logits, unrounded and differentiable."""
    axes, scale, softcap = tape.function.axes, tape.function.scale, tape.function.softcap
    function = Function(name, axes, False, tape.accumulator.name, scale, softcap)
    return xp.call(function, tape.inputs._replace(tokens=None))[0]


def entropy_weights(xp: Namespace, tape: Tape, grad: Array) -> tuple[Array, Array]:
    """`dz = -grad * p * (entropy + log p)`. An entropy that nothing uses may be NaN."""
    log_weight = -per_slice(xp, tape, grad)
    return select(xp, log_weight != 0, log_weight * tape.state[2]), log_weight


def entropy_slope(xp: Namespace, tape: Tape, log_p: Array) -> Array:
    p = xp.lib.exp(log_p)
    terms = p * select(xp, p != 0, log_p)
    return p * total_across(xp, tape, terms) - terms


def less_share(xp: Namespace, values: Array, log_p: Array, total: Array | int) -> Array:
    """`values - p * total`. Near p = 1 the two cancel, so there p is taken as 1 plus its shortfall."""
    near_one = (values - total) - xp.lib.expm1(log_p) * total
    return xp.lib.where(log_p > -ops.CONFIDENT, near_one, values - xp.lib.exp(log_p) * total)


def log_softmax_tangent(xp: Namespace, tape: Tape, p: Array, dz: Array) -> Array:
    """`dz - sum(p * dz)`, measured from the likely class if there is one, whose own term would cancel."""
    dz = dz - total_across(xp, tape, select(xp, p > math.exp(-ops.CONFIDENT), dz))
    return dz - total_across(xp, tape, p * dz)


def _capped(xp: Namespace, tape: Tape) -> Array:
    """`tanh(x * scale / softcap)`, but 0 where x is masked or infinite."""
    return xp.lib.tanh(_scaled(xp, tape, _finite_x(xp, tape)) / tape.function.softcap)


def _scaled(xp: Namespace, tape: Tape, values: Array) -> Array:
    if tape.inputs.scale is not None:
        return values * across(xp, tape, xp.cast(tape.inputs.scale, tape.accumulator))
    return values if tape.function.scale == 1 else values * tape.function.scale


def _through_cap(xp: Namespace, tape: Tape, values: Array) -> Array:
    if tape.function.softcap is None:
        return values
    u = _capped(xp, tape)
    return values * select(xp, ~xp.lib.isinf(tape.inputs.x), 1 - u * u)


def _finite_x(xp: Namespace, tape: Tape) -> Array:
    """x, with 0 where it is masked or infinite: no change of scale moves such a slot."""
    x, mask = xp.cast(tape.inputs.x, tape.accumulator), tape.inputs.mask
    finite = ~xp.lib.isinf(x)
    return select(xp, finite if mask is None else xp.lib.logical_and(finite, mask), x)

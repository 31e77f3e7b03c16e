"""The composite derivatives of a function of logits, from those by the logits z themselves."""

import math
from collections.abc import Collection

from ...arrays.plain import Slices
from ...core.call import Array, Arrays
from ...core.dtypes import FLOAT64
from ...core.primitive import CONFIDENT
from ...runtime.arguments import Arguments, Tape
from ...runtime.op import Gradients, Namespace, Op
from .logits import logits_of
from .slices import across, both, per_slice, select, total_across


class LogitsOp(Op):
    """Subclasses differentiate by z. This class chains that through the scale, the cap and the mask."""

    differentiable = True
    drops_unused = True  # as the fused backward does: an unused slice gets 0, even if its results are NaN

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        return tuple(abs(result) + 1 for result in results)

    def fused(self, args: Arguments) -> tuple[str, ...]:
        return ("x",)

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        """The derivative by each logit, of an op with one value per slice. Others give the next two."""
        raise NotImplementedError

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        """The gradient of z."""
        return across(xp, tape, per_slice(xp, tape, grads[0])) * self.slope(xp, tape)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        """The results' tangents, given z's."""
        return (xp.sum(self.slope(xp, tape) * dz, tape.axes),)

    def support(self, xp: Namespace, tape: Tape) -> Array | None:
        """The slots that the results depend on."""
        return tape.operands.get("mask")

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        """The slices whose upstream gradients are all 0."""
        return grads[0].reshape(tape.slices) == 0

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        tape = self._within_support(xp, tape)
        dz = _through_cap(xp, tape, select(xp, tape.mask, self.pull(xp, tape, grads)))
        dx, kept = _scaled(xp, tape, dz), None
        if "scale" in wanted or self.drops_unused:
            # Only the NaNs of an unused slice go: its zeros still have derivatives by the upstream gradient.
            kept = ~xp.lib.logical_and(self.unused(xp, tape, grads), xp.lib.isnan(dz))
        gradients = {"x": xp.cast(select(xp, kept, dx) if self.drops_unused else dx, tape.element)}
        if "scale" in wanted:
            shape = (1,) * (len(tape.shape) - tape.scale.ndim) + tuple(tape.scale.shape)
            terms = select(xp, kept, dz * _finite_x(xp, tape))
            total = xp.sum(terms, tuple(axis for axis, size in enumerate(shape) if size == 1))
            gradients["scale"] = xp.cast(total, xp.dtype(tape.scale)).reshape(tape.scale.shape)
        return gradients

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        tape = self._within_support(xp, tape)
        dz = _scaled(xp, tape, xp.cast(tangents["x"], tape.accumulator))
        if "scale" in tangents:
            moved = _finite_x(xp, tape) * across(xp, tape, xp.cast(tangents["scale"], tape.accumulator))
            # A logit of `finfo.min` may overflow here, and its probability of 0 would then give NaN.
            largest = 1.79e308 if tape.accumulator is FLOAT64 else 3.4e38
            dz = dz + xp.lib.clip(moved, -largest, largest)
        return self.push(xp, tape, select(xp, tape.mask, _through_cap(xp, tape, dz)))

    def _within_support(self, xp: Namespace, tape: Tape) -> Tape:
        return tape.with_operands(**{**logits_of(tape), "mask": self.support(xp, tape)})


def log_softmax_tangent(xp: Namespace, tape: Tape, p: Array, dz: Array) -> Array:
    """`dz - sum(p * dz)`, measured from the likely class if there is one, whose own term would cancel."""
    dz = dz - total_across(xp, tape, select(xp, p > math.exp(-CONFIDENT), dz))
    return dz - total_across(xp, tape, p * dz)


def _scaled(xp: Namespace, tape: Tape, values: Array) -> Array:
    if hasattr(tape.scale, "shape"):
        return values * across(xp, tape, xp.cast(tape.scale, tape.accumulator))
    return values if tape.scale is None else values * tape.scale


def _through_cap(xp: Namespace, tape: Tape, values: Array) -> Array:
    if tape.softcap is None:
        return values
    u = xp.lib.tanh(_scaled(xp, tape, _finite_x(xp, tape)) / tape.softcap)
    return values * select(xp, ~xp.lib.isinf(tape.x), 1 - u * u)


def _finite_x(xp: Namespace, tape: Tape) -> Array:
    """x, with 0 where it is masked or infinite: no change of scale moves such a slot."""
    x = xp.cast(tape.x, tape.accumulator)
    return select(xp, both(xp, ~xp.lib.isinf(x), tape.mask), x)

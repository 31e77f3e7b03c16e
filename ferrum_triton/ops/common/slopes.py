"""The derivatives of a reduction, from its slope."""

from collections.abc import Collection
from typing import NamedTuple

from ...core.call import Array, Arrays
from ...core.dtypes import INT64
from ...core.primitive import Primitive
from ...runtime.arguments import Arguments, Tape
from ...runtime.op import Gradients, Namespace, Op
from .slices import across, both, per_slice, select


class Slope(NamedTuple):
    """A result's derivative by each element: `factor / divisor` where `support` holds, else exactly 0."""

    factor: Array | None = None
    divisor: Array | float | None = None  # per slice
    support: Array | None = None


class SlopedOp(Op):
    """A result depends on its own slice alone, so one slope per result gives both vjp and jvp."""

    differentiable = True

    def slopes(self, xp: Namespace, tape: Tape) -> tuple[Slope, ...]:
        raise NotImplementedError

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        terms = []
        for grad, (factor, divisor, support) in zip(grads, self.slopes(xp, tape), strict=True):
            term = per_slice(xp, tape, grad)
            term = across(xp, tape, term if divisor is None else term / divisor)
            terms.append(select(xp, support, term if factor is None else term * factor))
        return {"x": xp.broadcast(xp.cast(sum(terms[1:], terms[0]), tape.element), tape.shape)}

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        dx, results = xp.cast(tangents["x"], tape.accumulator), []
        for factor, divisor, support in self.slopes(xp, tape):
            total = xp.sum(select(xp, support, dx if factor is None else dx * factor), tape.axes)
            results.append(total if divisor is None else total / divisor)
        return tuple(results)

    def again(self, xp: Namespace, tape: Tape) -> Arrays:
        """Our results, unrounded and differentiable."""
        return xp.call(self, tape.axes, True, tape.accumulator.name, **tape.operands)


def kept_x(xp: Namespace, tape: Tape) -> Array:
    """Widened, and 0 where it is masked."""
    return select(xp, tape.mask, xp.cast(tape.x, tape.accumulator))


def over_length(xp: Namespace, tape: Tape, vector: Array, length: Array) -> Slope:
    """Flat at a length of 0. The divisor is made safe too, or second derivatives would be NaN there."""
    return Slope(vector, xp.lib.where(length == 0, 1, length), both(xp, length != 0, tape.mask))


def of_shard(xp: Namespace, primitive: Primitive, args: Arguments) -> Array:
    """The primitive's result on this rank's shard, unrounded."""
    dtype = args.accumulator if args.result_dtype.is_float else INT64
    return xp.launch(primitive, args.axes, True, dtype.name, x=args.x, mask=args.mask)[0]

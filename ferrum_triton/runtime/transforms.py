"""The steps that a framework's transforms are built from, for any op. Empty inputs end here."""

from collections.abc import Collection, Sequence
from typing import Any

from ..core.call import Array, Arrays
from .arguments import Arguments, Tape
from .fused import FusedOp
from .op import Gradients, Namespace, Op


def vjp(xp: Namespace, op: Op, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
    """The framework can transform this further."""
    if not op.is_empty(tape):
        return op.vjp(xp, tape, grads, wanted)
    layouts = {
        name: (a.shape, xp.dtype(a)) for name, a in tape.operands.items() if name in wanted and name != "x"
    }
    layouts["x"] = tape.shape, tape.element
    # A sum of no terms, but in the graph: a rank with an empty shard must join a second backward too.
    read = [each for each in (tape.operands.get("x"), *tape.results, *grads) if each is not None]
    zero = sum(each.reshape(-1)[:0].sum() for each in read if xp.dtype(each).is_float)
    return {
        name: xp.full(grads[0], shape, 0, dtype) + xp.cast(zero, dtype)
        for name, (shape, dtype) in layouts.items()
    }


def jvp(xp: Namespace, op: Op, tape: Tape, tangents: Gradients) -> Arrays:
    """The tangents of the float results, which come first. The tape must hold x and the results."""
    results = [result for result in tape.results if xp.dtype(result).is_float]
    if op.is_empty(tape):
        return tuple(xp.full(tangents["x"], result.shape, 0, xp.dtype(result)) for result in results)
    pairs = zip(op.jvp(xp, tape, tangents), results, strict=True)
    return tuple(xp.cast(tangent, xp.dtype(result)).reshape(result.shape) for tangent, result in pairs)


def vmap(xp: Namespace, op: Op, args: Arguments, batch_axes: Sequence[int | None]) -> Arrays:
    """One call for a whole batch, which is the first axis of every result. Each operand has a batch axis."""
    if isinstance(op, FusedOp):
        return op.vmap(xp, list(args.operands.values()), batch_axes)
    operands = dict(zip(op.names, stacked(xp, op, args, batch_axes), strict=True))
    return op.batched(xp, tuple(axis + 1 for axis in args.axes), args.keepdims, args.dtype, **operands)


def stacked(xp: Namespace, op: Op, args: Arguments, batch_axes: Sequence[int | None]) -> list[Any]:
    """The operands, with the batch in front. Only those that cannot broadcast are expanded for it."""
    given = list(zip(op.operands, args.operands.values(), batch_axes, strict=True))
    size = next(array.shape[axis] for _, array, axis in given if axis is not None)
    values: list[Any] = []
    for operand, value, axis in given:
        if value is not None and (operand.name == "x" or operand.role == "token"):
            value = batch_first(xp, value, axis, size)
        elif axis is not None:
            value = batch_first(xp, value, axis, size)
            value = value[(slice(None), *[None] * (values[0].ndim - value.ndim))]
        values.append(value)
    return values


def batch_first(xp: Namespace, array: Array, axis: int | None, size: int) -> Array:
    return xp.broadcast(array, (size, *array.shape)) if axis is None else xp.lib.moveaxis(array, axis, 0)

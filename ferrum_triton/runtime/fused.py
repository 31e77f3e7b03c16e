"""A fused program as an op. Its derivatives are fused programs too, to any order."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

from ..core.call import Arrays, Shape
from ..core.dtypes import DTYPES
from ..core.operands import Operand
from ..core.primitive import Primitive
from ..trace.fused import derivatives
from ..trace.fused.program import NUMBER, Program
from .arguments import Arguments, Tape
from .op import Gradients, Namespace, Op, Steps
from .sweeps import has_short_slices, is_known, sizes_by_label

_PRIMITIVE = Primitive("fuse", "identity", "none", "value", "real", math.nan)


class FusedOp(Op):
    """Its `backward` gives the gradients of the arguments that are `wanted`, and computes no others."""

    differentiable = True

    def __init__(self, program: Program, wanted: tuple[int, ...] = ()) -> None:
        operands = tuple(
            Operand(
                f"a{place}" if place else "x", "free", or_number=dtype == NUMBER, spelled=f"array {place + 1}"
            )
            for place, dtype in enumerate(program.arguments)
        )
        super().__init__(_PRIMITIVE, key=f"{wanted} {program.text}", operands=operands)
        self.program, self.wanted = program, wanted

    def check(self, args: Arguments) -> None:
        """A saved program may be given other arrays than it was traced for."""
        values = list(args.operands.values())
        for labels, dtype, value in zip(self.program.shapes, self.program.arguments, values, strict=False):
            if dtype != NUMBER and (value.dtype is not DTYPES[dtype] or len(value.shape) != len(labels)):
                raise TypeError(f"this fused function was traced for {dtype} arrays of {len(labels)} axes")
        sizes = sizes_by_label(self.program, values)
        for labels, dtype, value in zip(self.program.shapes, self.program.arguments, values, strict=False):
            if dtype != NUMBER and value.shape != (expected := tuple(sizes[label] for label in labels)):
                raise ValueError(
                    f"this fused function was traced for shape {expected} here; got {value.shape}"
                )

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        sizes, shapes = sizes_by_label(self.program, list(args.operands.values())), self.program.shapes
        return tuple(tuple(sizes[label] for label in shapes[step]) for step, _ in self.program.results)

    def is_empty(self, args: Arguments) -> bool:
        return False  # an empty axis leaves other gradients that are not 0

    def has_derivatives(self, args: Arguments) -> bool:
        return bool(self.program.float_results)

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        return xp.fuse(self.program, list(args.operands.values()))

    def with_state(self, values: Sequence[Any]) -> tuple[Program, Program]:
        """The forward that saves values, and the backward that takes them. Short slices are folded again."""
        is_short = has_short_slices(self.program, sizes_by_label(self.program, values))
        return gradients(self.program, self.wanted, "single values" if is_short else "values of slices")

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        values = list(args.operands.values())
        outputs = xp.fuse(self.with_state(values)[0] if self.wanted else self.program, values)
        return outputs[: len(self.program.results)], outputs[len(self.program.results) :]

    def fused(self, args: Arguments) -> tuple[str, ...]:
        return tuple(self.names[place] for place in self.wanted)

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        # The state tells what the forward chose, though torch may have fixed a symbolic size since.
        is_single = all(is_known(size) and size == 1 for each in tape.state for size in each.shape)
        _, program = gradients(
            self.program, self.wanted, "single values" if is_single else "values of slices"
        )
        return xp.fuse(program, [*self._with_grads(tape, grads), *tape.state])

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        places, found = self._floats_among(wanted), dict[str, Any]()
        # A lazy framework asks for them all, and drops only the launches that nothing reads.
        for group in [(place,) for place in places] if xp.is_lazy else [places] * bool(places):
            pulled = _call(xp, without_state(self.program, group), self._with_grads(tape, grads))
            found.update(zip((self.names[place] for place in group), pulled, strict=True))
        return found

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        moved = self._floats_among(tangents)
        given = (xp.cast(tangents[self.names[each]], DTYPES[self.program.arguments[each]]) for each in moved)
        return _call(xp, _tangents(self.program, moved), [*tape.operands.values(), *given])

    def vmap(self, xp: Namespace, values: list[Any], batch_axes: Sequence[int | None]) -> Arrays:
        """One call for a whole batch, which is the first axis of every result."""
        batched = {place: axis for place, axis in enumerate(batch_axes) if axis is not None}
        program = _over_batch(self.program, tuple(batched))
        for place, axis in batched.items():
            value = xp.lib.moveaxis(values[place], axis, 0)
            values[place] = value[(slice(None), *[None] * (len(program.shapes[place]) - value.ndim))]
        size, results = values[min(batched)].shape[0], []
        for (step, _), result in zip(program.results, _call(xp, program, values), strict=True):
            shape = (size, *result.shape[result.ndim - len(self.program.shapes[step]) :])
            has_batch = program.shapes[step] != self.program.shapes[step]
            results.append(result.reshape(shape) if has_batch else xp.broadcast(result, shape))
        return tuple(results)

    def _with_grads(self, tape: Tape, grads: Arrays) -> list[Any]:
        return [*tape.operands.values(), *grads[: len(self.program.float_results)]]

    def _floats_among(self, names: Collection[str]) -> tuple[int, ...]:
        pairs = enumerate(zip(self.names, self.program.arguments, strict=True))
        return tuple(at for at, (name, dtype) in pairs if name in names and "float" in dtype)


fused_op = functools.lru_cache(maxsize=4096)(FusedOp)
program_from = functools.lru_cache(maxsize=4096)(Program.from_text)

gradients = functools.lru_cache(maxsize=2048)(derivatives.gradients)
_tangents = functools.lru_cache(maxsize=1024)(derivatives.tangents)
_over_batch = functools.lru_cache(maxsize=1024)(Program.over_batch)


def without_state(program: Program, wanted: tuple[int, ...]) -> Program:
    """The backward that folds the slices again, so that its own derivatives can go through their states."""
    return gradients(program, wanted, "nothing")[1]


def op_for(program: Program, values: Sequence[Any]) -> FusedOp:
    """The op whose backward serves those torch tensors that want a gradient."""
    tracked = (place for place, value in enumerate(values) if getattr(value, "requires_grad", False))
    return fused_op(program, tuple(place for place in tracked if program.arguments[place] != NUMBER))


def _call(xp: Namespace, program: Program, values: Sequence[Any]) -> Arrays:
    op = op_for(program, values)
    return xp.call(op, (), False, **dict(zip(op.names, values, strict=True)))

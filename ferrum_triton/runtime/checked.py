"""A call of an op that has passed its checks, and what its derivatives keep of it."""

from collections.abc import Sequence
from typing import Any

from ..core.call import ArrayInfo, Arrays
from .arguments import Arguments, Tape
from .op import Op


class Checked:
    """It holds no values, so it serves every call with its signature. Values go in the op's order."""

    def __init__(self, op: Op, described: Arguments, invariant: bool) -> None:
        self.op, self.described, self.invariant = op, described, invariant
        self.differentiable = op.has_derivatives(described)
        self.is_empty = op.is_empty(described)
        self.fused = op.fused(described) if self.differentiable and not self.is_empty else ()
        self.result_count = len(op.result_shapes(described))
        given = [(place, each) for place, each in enumerate(described.operands.values()) if each is not None]
        self.arrays = [place for place, each in given if isinstance(each, ArrayInfo)]
        self.numbers = [place for place, each in given if not isinstance(each, ArrayInfo)]
        self._kept = self.arrays if op.reads_x(described.operands) else self.arrays[1:]

    def arguments(self, values: Sequence[Any]) -> Arguments:
        return self.described.with_operands(**dict(zip(self.op.names, values, strict=True)))

    def to_save(self, values: Sequence[Any], results: Arrays, state: Arrays) -> list[Any]:
        """The arrays that the derivatives read."""
        kept = [values[place] for place in self._kept]
        return [*kept, *self.op.results_read(results), *state] if self.op.reads_results else [*kept, *state]

    def numbers_of(self, values: Sequence[Any]) -> list[Any]:
        return [values[place] for place in self.numbers]

    def tape(self, saved: Sequence[Any], numbers: Sequence[Any]) -> Tape:
        """From what `to_save` and `numbers_of` gave."""
        given = dict(zip(self.numbers, numbers, strict=True)) | dict(zip(self._kept, saved, strict=False))
        args = self.arguments([given.get(place) for place in range(len(self.op.names))])
        rest, count = tuple(saved[len(self._kept) :]), self.result_count * self.op.reads_results
        return args.tape(rest[:count], rest[count:])

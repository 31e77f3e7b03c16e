"""The portable path under batch invariance."""

import operator
from typing import Any

from ...arrays import halving
from ...core.call import Array, Call
from .library import Axes, Extreme, Library


def depends_on_order(call: Call) -> bool:
    """Integers, indexes and truths come out the same in any order."""
    op = call.primitive
    return bool(op.definition or op.fused) or (
        call.accumulator.is_float and op.result_rule not in ("index", "truth")
    )


class FixedOrder:
    """A `Library` that replaces each operation whose bits the framework lets depend on the layout."""

    has_fixed_order = True
    widens_half_sums = False

    def __init__(self, library: Library) -> None:
        self.library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self.library, name)

    def sum(self, x: Array, axes: Axes) -> Array:
        return halving.fold(self.library.xp, x, axes, operator.add)

    def prod(self, x: Array, axes: Axes) -> Array:
        return halving.fold(self.library.xp, x, axes, operator.mul)

    def extreme(self, which: Extreme, x: Array, axes: Axes) -> Array:
        return self.library.extreme(which, x, axes) + 0  # either zero may win a tie; this makes it 0.0

    def add_at(self, scratch: Array, index: Array, values: Array) -> Array:
        if str(getattr(index, "device", "cpu")) == "cpu":
            return self.library.add_at(scratch, index, values)
        for k in range(index.shape[-1]):  # a GPU would add a row's repeated tokens in any order
            scratch = self.library.add_at(scratch, index[..., k : k + 1], values[..., k : k + 1])
        return scratch

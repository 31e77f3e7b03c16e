"""A traced function: steps, each of which reads earlier ones."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

# "int" is int64. "float" is the call's accumulator, float32 or float64.
Kind = Literal["bool", "int", "float"]
KINDS: tuple[Kind, ...] = ("bool", "int", "float")  # each holds the values of those before it

Number = bool | int | float


class Step(NamedTuple):
    op: str
    operands: tuple[int, ...] = ()
    value: Number = 0  # of a "constant"; for an "argument", its position
    kind: Kind = "float"  # but for constants, it means nothing until `kinds.py` has set it


class Graph(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def result_kinds(self) -> tuple[Kind, ...]:
        return tuple(self.steps[result].kind for result in self.results)

    def reads(self, position: int) -> bool:
        return any(step.op == "argument" and step.value == position for step in self.steps)


def pruned(steps: Sequence[Step], results: Sequence[int]) -> Graph:
    """The graph of the steps that lead to the results."""
    needed = set(results)
    for number in reversed(range(len(steps))):
        if number in needed:
            needed.update(steps[number].operands)
    renumbered = {old: new for new, old in enumerate(sorted(needed))}
    kept = (
        steps[old]._replace(operands=tuple(renumbered[n] for n in steps[old].operands)) for old in renumbered
    )
    return Graph(tuple(kept), tuple(renumbered[result] for result in results))

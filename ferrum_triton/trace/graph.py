"""A traced function: steps, each of which reads earlier ones."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

# "int" is int64. "float" is the call's accumulator, float32 or float64.
Kind = Literal["bool", "int", "float"]
KINDS: tuple[Kind, ...] = ("bool", "int", "float")  # each holds the values of those before it

Number = bool | int | float


class Step(NamedTuple):
    op: str
    operands: tuple[int, ...] = ()
    value: Any = 0  # a "constant"'s number, an "argument"'s position, or as `fused/program.py` says
    kind: Kind = "float"  # but for constants, it means nothing until `kinds.py` has set it


class Graph(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def result_kinds(self) -> tuple[Kind, ...]:
        return tuple(self.steps[result].kind for result in self.results)

    def reads(self, position: int) -> bool:
        return any(step.op == "argument" and step.value == position for step in self.steps)

    def of_results(self, some: slice) -> "Graph":
        return pruned(self.steps, self.results[some])

    def last_reads(self) -> list[list[int]]:
        """For each step, the earlier ones whose values nothing needs once it has run."""
        last = {operand: number for number, step in enumerate(self.steps) for operand in step.operands}
        finished: list[list[int]] = [[] for _ in self.steps]
        for operand in last.keys() - self.results:
            finished[last[operand]].append(operand)
        return finished

    @property
    def width(self) -> int:
        """The most computed values that are needed at once."""
        held = most = 0
        for step, finished in zip(self.steps, self.last_reads(), strict=True):
            held += bool(step.operands)
            most = max(most, held)
            held -= sum(bool(self.steps[each].operands) for each in finished)
        return most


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


def as_tuples(item: Any) -> Any:
    """What JSON made lists of."""
    return tuple(map(as_tuples, item)) if isinstance(item, list) else item

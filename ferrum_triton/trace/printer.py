"""Prints a typed graph. A language is a table of spellings."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..core.dtypes import DTYPES
from .graph import Graph, Kind, Number

# What Triton and Metal spell alike. In a spelling, {0}, {1} and {2} are the operands.
OPERATORS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
}


class Language(NamedTuple):
    types: Mapping[Kind, str]
    spellings: Mapping[
        str, str
    ]  # by "kind op", or else by "op"; a constant's {literal} is its number, a cast's its type
    literal: Callable[[Number], str]
    assignment: str

    def lines(self, graph: Graph, arguments: Sequence[str], like: str = "") -> tuple[list[str], list[str]]:
        """The statements, and the names of the results. {like} is by default the first argument."""
        lines: list[str] = []
        names: list[str] = []
        like = like or "".join(arguments[:1])
        for step in graph.steps:
            if step.op == "argument":
                names.append(arguments[int(step.value)])
                continue
            spelling = self.spellings.get(f"{step.kind} {step.op}") or self.spellings[step.op]
            operands, type = (names[operand] for operand in step.operands), self.types[step.kind]
            literal = DTYPES[step.value].name if step.op == "cast" else self.literal(step.value)
            value = spelling.format(*operands, type=type, literal=literal, like=like)
            names.append(f"v{len(lines)}")
            lines.append(self.assignment.format(type=type, name=names[-1], value=value))
        return lines, [names[result] for result in graph.results]

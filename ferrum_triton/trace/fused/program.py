"""A fused function as plain data: steps that broadcast as NumPy's do, each with a kind and a shape.

A shape holds labels, not sizes, so one program serves many. The label 1 is the size 1, and axes with one
label have one size. Beside the steps of `trace/graph.py`, a program has these:

    view       its operand, with axes of length 1 added or dropped
    broadcast  its operand, repeated to the step's shape
    guard      its operand. Where that is not finite, a gradient of 0 passes exactly 0
    detach     its operand, which passes no gradient
    cast       its operand, rounded or wrapped to the type that the value names
    size       the product of the sizes whose labels are the value
    index      each element's row-major index over the step's shape
    reduce     one field of a fold of `(x,)` or `(x, mask)`. The value is a `Fold`, and the axes stay
"""

import functools
import itertools
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core.dtypes import DTYPES, DType
from ..definition import Definition
from ..graph import Kind, Step, as_tuples
from ..kinds import Builder

Labels = tuple[int, ...]

NUMBER = "number"  # the type of an argument that is a Python float

# The fields of each monoid's state, as the kernels hold them. None is the kind of the elements.
FIELDS: dict[str, tuple[Kind | None, ...]] = {
    **dict.fromkeys(("add", "multiply", "max", "min"), (None,)),
    **dict.fromkeys(("argmax", "argmin"), (None, "int")),  # where nothing is kept, the index is past the end
    "moments": ("float",) * 4,  # count, mean, what rounding took from the mean, sum of squared deviations
    "logsumexp": ("float",) * 2,  # the largest element, and `sum(exp(x - largest)) - 1`
}


class Fold(NamedTuple):
    monoid: str  # a key of FIELDS, or the text of a user's `Definition`
    axes: tuple[int, ...]  # counted from the end
    field: int

    @property
    def is_indexed_by_user(self) -> bool:
        return self.monoid not in FIELDS and Definition.from_text(self.monoid).indexed


def field_kinds(monoid: str, element: Kind) -> tuple[Kind, ...]:
    if monoid in FIELDS:
        return tuple(kind or element for kind in FIELDS[monoid])
    return Definition.from_text(monoid).of_kind(element).fields


def broadcast(*shapes: Labels) -> Labels:
    """Of shapes that are known to fit."""
    return tuple(map(max, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]


def padded(shape: Labels, rank: int) -> Labels:
    return (1,) * (rank - len(shape)) + shape


def squeezed(shape: Labels) -> Labels:
    return tuple(label for label in shape if label != 1)


def kind_of(dtype: DType) -> Kind:
    return "float" if dtype.is_float else "bool" if dtype.kind == "bool" else "int"


@dataclass(frozen=True, eq=False)
class Program:
    """Its first steps are its arguments, and the first of those is an array. Float results come first."""

    steps: tuple[Step, ...]
    shapes: tuple[Labels, ...]
    arguments: tuple[str, ...]  # the name of each one's type, or NUMBER
    results: tuple[tuple[int, str], ...]  # a step, and the name of the type that it is stored in
    floats: str  # the type that floats are computed in

    @functools.cached_property
    def text(self) -> str:
        """Saved torch programs hold this, so every later release must read it."""
        parts = self.steps, self.shapes, self.arguments, self.results, self.floats
        return json.dumps([1, *parts], separators=(",", ":"))

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.text == other.text

    @classmethod
    def from_text(cls, text: str) -> "Program":
        version, steps, *others = as_tuples(json.loads(text))
        if version != 1:
            raise ValueError("a newer version of ferrum_triton saved this fused function")
        read = (Step(*step) for step in steps)
        return cls(tuple(s._replace(value=Fold(*s.value)) if s.op == "reduce" else s for s in read), *others)

    @property
    def float_results(self) -> tuple[int, ...]:
        return tuple(step for step, dtype in self.results if DTYPES[dtype].is_float)

    @property
    def gives_single_values(self) -> bool:
        return not any(squeezed(self.shapes[step]) for step, _ in self.results)

    def stored_type(self, step: int) -> str:
        """In which a step's value loses nothing."""
        return {"float": self.floats, "int": "int64", "bool": "bool"}[self.steps[step].kind]

    def folded_shape(self, step: int) -> Labels:
        """Of the elements that a `reduce` folds."""
        return broadcast(*(self.shapes[each] for each in self.steps[step].operands))

    @functools.cached_property
    def main_fold(self) -> int | None:
        """The first `reduce` of those with the most axes."""
        folds = (n for n, step in enumerate(self.steps) if step.op == "reduce")
        return max(folds, key=lambda n: len(squeezed(self.folded_shape(n))), default=None)

    def slice_labels(self, step: int) -> tuple[Labels, Labels]:
        """Those that a `reduce` keeps, and those that it folds."""
        shape = self.folded_shape(step)
        return self.shapes[step], tuple(shape[axis] for axis in self.steps[step].value.axes)

    def leading_to(self, results: Iterable[int], known: Collection[int] = ()) -> list[int]:
        """The steps that must be computed for these, in order."""
        needed = set(results)
        for number in reversed(range(len(self.steps))):
            if number in needed and number not in known:
                needed.update(self.steps[number].operands)
        return sorted(needed.difference(known))

    def depending_on(self, arguments: Iterable[int]) -> set[int]:
        found = set(arguments)
        for number, step in enumerate(self.steps):
            if not found.isdisjoint(step.operands):
                found.add(number)
        return found

    def over_batch(self, arguments: Collection[int]) -> "Program":
        """Those arguments gain a first axis, and as many of length 1 after it as make all ranks equal."""
        label, rank = 1 + max(itertools.chain([1], *self.shapes)), max(map(len, self.shapes))
        batched = self.depending_on(arguments)
        shapes = ((label, *padded(s, rank)) if n in batched else s for n, s in enumerate(self.shapes))
        return replace(self, shapes=tuple(shapes))


class ProgramBuilder(Builder):
    """Equal steps are made once, so common work is shared."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: list[Labels] = []
        self.arguments: dict[int, str] = {}  # by step
        self._numbers: dict[str, int] = {}

    @classmethod
    def continuing(cls, program: Program) -> "ProgramBuilder":
        builder = cls()
        builder.steps, builder.shapes = list(program.steps), list(program.shapes)
        builder.arguments = dict(enumerate(program.arguments))
        builder._numbers = {
            repr(pair): n for n, pair in enumerate(zip(program.steps, program.shapes, strict=True))
        }
        return builder

    def add(self, step: Step, shape: Labels | None = None) -> int:
        if shape is None:
            shape = broadcast(*(self.shapes[each] for each in step.operands))
        key = repr((step, shape))  # which tells 0.0 from -0.0, and finds NaN
        if key not in self._numbers:
            self._numbers[key] = super().add(step)
            self.shapes.append(shape)
        return self._numbers[key]

    def argument(self, dtype: str, shape: Labels) -> int:
        kind = "float" if dtype == NUMBER else kind_of(DTYPES[dtype])
        number = self.add(Step("argument", value=len(self.arguments), kind=kind), shape)
        self.arguments[number] = dtype
        return number

    def whole(self, floats: str) -> Program:
        """All the steps so far, to be searched. It has no arguments or results."""
        return Program(tuple(self.steps), tuple(self.shapes), (), (), floats)

    def program(self, results: Sequence[tuple[int, str]], floats: str, known: Any = None) -> Program:
        """`known` gives steps with the names of their types. They become arguments, after the others."""
        arguments = {**self.arguments, **(known or {})}
        kept = [*arguments, *self.whole(floats).leading_to((step for step, _ in results), arguments)]
        place = {old: new for new, old in enumerate(kept)}

        def renumbered(old: int) -> Step:
            step = self.steps[old]
            if old in arguments:
                return Step("argument", value=place[old], kind=step.kind)
            return step._replace(operands=tuple(place[each] for each in step.operands))

        return Program(
            tuple(map(renumbered, kept)),
            tuple(self.shapes[old] for old in kept),
            tuple(arguments.values()),
            tuple((place[step], dtype) for step, dtype in results),
            floats,
        )

"""A pass: one sweep over a frame of elements, in stages that each fold its slices."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from ...core.dtypes import DTYPES
from ..definition import Definition
from ..evaluate import in_float64
from ..graph import Graph, Kind, Number
from .program import FIELDS, field_kinds

_LIGHT = ("add", "multiply", "max", "min")


class StageFold(NamedTuple):
    monoid: str  # as in `program.Fold`
    kind: Kind  # of the elements: "int" or "float"
    masked: bool

    @property
    def fields(self) -> tuple[Kind, ...]:
        return field_kinds(self.monoid, self.kind)

    @property
    def definition(self) -> Definition | None:
        return None if self.monoid in FIELDS else Definition.from_text(self.monoid)

    @property
    def identity(self) -> tuple[Number, ...]:
        if self.definition is not None:
            evaluate = in_float64()
            state = evaluate(self.definition.of_kind(self.kind).identity, (evaluate.constant(0, "float"),))
            return tuple(field.item() for field in state)
        low, high = (-float("inf"), float("inf")) if self.kind == "float" else (-(2**63), 2**63 - 1)
        firsts = {"multiply": 1, "max": low, "argmax": low, "logsumexp": low, "min": high, "argmin": high}
        rest = 2**63 - 1 if self.monoid.startswith("arg") else 0
        return firsts.get(self.monoid, 0), *[rest] * (len(self.fields) - 1)


class Stage(NamedTuple):
    graph: Graph  # gives the elements and the mask of each fold in turn
    folds: tuple[StageFold, ...]


@dataclass(frozen=True, eq=False)
class Pass:
    """All its graphs take the same arguments: `arrays`, `indexes`, `constants`, `slice_indexes`, and then the
    fields of each stage's states. Only the first two vary along a slice.

    Its results are those of `elements`, `totals`, `tallies` and `slices`, in that order.

    Attributes:
        arrays: how many have a value for each element. The first `whole` of them are not broadcast.
        indexes: for each, the axes over which it counts, in row-major order.
        constants: each is an array with a value for each slice, or a number of that kind.
        slice_indexes: as `indexes`, over axes that are all kept.
        elements: results with a value for each element.
        totals: results that are summed over all slices, for each place along a slice.
        tallies: results that are summed over all slices, from a value for each.
        slices: results with a value for each slice.
    """

    arrays: int
    whole: int
    indexes: tuple[tuple[int, ...], ...]
    constants: tuple[Literal["array", "float", "int"], ...]
    slice_indexes: tuple[tuple[int, ...], ...]
    stages: tuple[Stage, ...]
    elements: Graph
    totals: Graph
    tallies: Graph
    slices: Graph
    dtypes: tuple[str, ...]  # of the results
    floats: str

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pass) and self.digest == other.digest

    @property
    def names(self) -> list[str]:
        """Of the operands: the arrays, and then the constants."""
        return [f"input{place}" for place in range(self.arrays + len(self.constants))]

    @property
    def varying(self) -> int:
        """How many of a graph's arguments vary along a slice."""
        return self.arrays + len(self.indexes)

    @property
    def first_field(self) -> int:
        """The place of the states' first field among a graph's arguments."""
        return self.varying + len(self.constants) + len(self.slice_indexes)

    @property
    def folds(self) -> list[StageFold]:
        return [fold for stage in self.stages for fold in stage.folds]

    @property
    def most_fields(self) -> int:
        """In the states of any one stage."""
        return max((sum(len(fold.fields) for fold in stage.folds) for stage in self.stages), default=0)

    @property
    def field_size(self) -> int:
        """The bytes that hold any one field."""
        return 8 if any("int" in fold.fields for fold in self.folds) else DTYPES[self.floats].size

    @property
    def is_indexed(self) -> bool:
        """Whether a fold takes each element's row-major index in its slice."""
        return any(f.definition.indexed if f.definition else f.monoid.startswith("arg") for f in self.folds)

    @property
    def levels(self) -> list[Literal["element", "total", "tally", "slice"]]:
        """Of each result."""
        counts = {"element": self.elements, "total": self.totals, "tally": self.tallies, "slice": self.slices}
        return [level for level, graph in counts.items() for _ in graph.results]  # type: ignore[misc]

    @property
    def sums_slices(self) -> bool:
        return bool(self.totals.results or self.tallies.results)

    @property
    def heaviest_monoid(self) -> str:
        heavy = [fold.monoid if fold.monoid in FIELDS else "custom" for fold in self.folds]
        return next((monoid for monoid in heavy if monoid not in _LIGHT), "add")

    @property
    def writes_early(self) -> bool:
        """Whether the last stage can write the elements as it folds, since they do not need its states."""
        if not (self.stages and self.elements.results) or self.sums_slices:
            return False
        first = self.first_field + sum(len(fold.fields) for stage in self.stages[:-1] for fold in stage.folds)
        return all(step.value < first for step in self.elements.steps if step.op == "argument")

    @property
    def visits(self) -> list[list[Graph]]:
        """The graphs that each visit to the elements computes, where a slice is too long to be held."""
        visits, last = [[stage.graph] for stage in self.stages], [self.elements, self.totals]
        if self.writes_early:
            return [*visits[:-1], visits[-1] + last]
        return [*visits, last] if self.elements.results or self.totals.results else visits

    def reads(self, is_held: bool) -> list[int]:
        """How often each operand is read: once, or where slices are not held, in each visit that uses it."""
        uses = (
            [any(graph.reads(at) for graph in visit) for visit in self.visits] for at in range(self.arrays)
        )
        return [1 if is_held else sum(each) for each in uses] + [1] * len(self.constants)

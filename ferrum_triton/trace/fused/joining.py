"""Joins a pass's first two stages, so that a softmax and the means that it weighs take one visit.

The first stage finds each slice's largest element, its top, and the second measures elements from that. They
can as well be measured from the top of the elements seen so far, as long as the sums follow when the top
rises. A sum can follow if its term is an exponential of those distances times a line in them.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..graph import Graph, Kind, Number, Step, pruned
from .passes import Pass, Stage, StageFold

Slopes = tuple[tuple[int, int], ...]  # a top, and the derivative by an element's distance from it


@dataclass(frozen=True, eq=False)
class JoinedPass(Pass):
    """Its first stage has the folds that its graph gives, which *lead*, and then sums that follow them.

    Attributes:
        terms: gives the elements and the mask of each sum, from the leading states of those same elements.
        moved: gives the sums, from the whole stage's states and then leading states of more elements.
    """

    terms: Graph
    moved: Graph

    @property
    def leaders(self) -> int:
        return len(self.stages[0].graph.results) // 2

    @property
    def visits(self) -> list[list[Graph]]:
        first, *others = super().visits
        return [[*first, self.terms], *others]


@functools.lru_cache(maxsize=1024)
def joined(work: Pass) -> JoinedPass | None:
    """None where that cannot be done, or would spare no visit."""
    if len(work.stages) < 2 or any(fold[:2] != ("add", "float") for fold in work.stages[1].folds):
        return None
    try:
        found = _Joiner(work).joined()
    except _CannotFollow:
        return None
    return found if len(found.visits) < len(work.visits) else None


class _CannotFollow(Exception):
    pass


class _Term(NamedTuple):
    """`factor * weight * (line + offset)`. Only the factor and the offset wait for the final states."""

    factor: int | None = None
    weight: int | None = None
    rates: Slopes = ()  # of the weight's logarithm
    line: int | None = None
    slopes: Slopes = ()
    offset: int | None = None
    is_distance: bool = False  # the line is a multiple of one, so it is 0 at a top and has one sign

    @property
    def is_line(self) -> bool:
        return self.factor is None and self.weight is None


class _Joiner:
    """All the graphs of a pass share one list of steps, in which equal steps are one."""

    def __init__(self, work: Pass) -> None:
        self.work, self.steps, self._numbers = work, list[Step](), dict[str, int]()
        self._varies: list[bool] = []  # along a slice
        self._waits: list[bool] = []  # for a state
        leaders, given = work.stages[0].folds, self._copy(work.stages[0].graph)
        *places, self._first_sum = accumulate(
            (len(fold.fields) for fold in leaders), initial=work.first_field
        )
        self._tops = {  # the elements and the mask of each
            self._argument(place): (x, mask)
            for place, fold, x, mask in zip(places, leaders, given[::2], given[1::2], strict=True)
            if fold.kind == "float" and fold.monoid in ("max", "logsumexp")
        }
        self._sums: dict[tuple[int, int], tuple[Slopes, Slopes, int]] = {}  # by term and mask

    def _add(self, step: Step) -> int:
        if (key := repr(step)) not in self._numbers:
            self._numbers[key], place = len(self.steps), step.value if step.op == "argument" else None
            self.steps.append(step)
            for flags, own in (
                (self._varies, place is not None and place < self.work.varying),
                (self._waits, place is not None and place >= self.work.first_field),
            ):
                flags.append(own or any(flags[each] for each in step.operands))
        return self._numbers[key]

    def _op(self, op: str, *operands: int, kind: Kind = "float") -> int:
        return self._add(Step(op, operands, kind=kind))

    def _number(self, value: Number) -> int:
        return self._add(Step("constant", value=value, kind="bool" if type(value) is bool else "float"))

    def _argument(self, place: int, kind: Kind = "float") -> int:
        return self._add(Step("argument", value=place, kind=kind))

    def _copy(self, graph: Graph, given: Mapping[int, int] = {}) -> list[int]:
        """`given` has steps to stand for some of its arguments."""
        nodes: list[int] = []
        for step in graph.steps:
            is_given, operands = step.op == "argument" and step.value in given, step.operands
            own = step._replace(operands=tuple(nodes[each] for each in operands))
            nodes.append(given[step.value] if is_given else self._add(own))
        return [nodes[each] for each in graph.results]

    def _either(self, op: str, a: int | None, b: int | None) -> int | None:
        return b if a is None else a if b is None else self._op(op, a, b)

    def _if_equal(self, x: int, value: float, then: int, otherwise: int) -> int:
        return self._op("where", self._op("equal", x, self._number(value), kind="bool"), then, otherwise)

    def _origin(self, top: int) -> int:
        """As `derivatives.origin`."""
        return self._if_equal(top, -math.inf, self._number(0.0), top)

    def _scaled(self, slopes: Slopes, by: int) -> Slopes:
        return tuple((top, self._op("multiply", slope, by)) for top, slope in slopes)

    def _conditions(self, mask: int) -> list[int]:
        step = self.steps[mask]
        return [c for each in step.operands for c in self._conditions(each)] if step.op == "and" else [mask]

    def _term(self, node: int, mask: int) -> _Term:
        if not self._varies[node]:
            return _Term(factor=node) if self._waits[node] else _Term(weight=node)
        if not self._waits[node]:
            return _Term(weight=node)
        op, operands = self.steps[node][:2]
        if op == "subtract" and (distance := self._distance(operands[0], operands[1], mask)):
            return distance
        if op in ("add", "subtract"):
            return self._sum(op, *(self._line(each, mask) for each in operands))
        if op == "multiply":
            return self._product(*(self._term(each, mask) for each in operands))
        if op == "divide" and not self._varies[operands[1]]:
            return self._term(self._op("multiply", operands[0], self._inverse(operands[1])), mask)
        if op == "exp" and (power := self._line(operands[0], mask)).is_distance:
            assert power.line is not None
            factor = None if power.offset is None else self._op("exp", power.offset)
            return _Term(factor, self._op("exp", power.line), power.slopes)
        raise _CannotFollow

    def _inverse(self, node: int) -> int:
        return self._op("divide", self._number(1.0), node)

    def _distance(self, x: int, start: int, mask: int) -> _Term | None:
        """An element that its top leaves out could lie any way above it, so the sum must leave it out too."""
        kept = {self._number(True), *self._conditions(mask)}
        for top, (folded, own_mask) in self._tops.items():
            origin, as_max_gives = self._origin(top), self._op("add", top, self._number(0.0))
            if x == folded and start in (top, origin, as_max_gives) and kept >= {*self._conditions(own_mask)}:
                has_top = self._op("less", self._number(-math.inf), top, kind="bool")
                nan = self._op("where", has_top, self._number(0.0), self._number(math.nan))
                line, slopes = self._op("subtract", x, origin), ((top, self._number(1.0)),)
                return _Term(
                    line=line, slopes=slopes, offset=None if start == origin else nan, is_distance=True
                )
        return None

    def _line(self, node: int, mask: int) -> _Term:
        if not self._varies[node]:
            return _Term(offset=node)
        if not self._waits[node]:
            return _Term(line=node)
        if (term := self._term(node, mask)).is_line:
            return term
        raise _CannotFollow

    def _sum(self, op: str, a: _Term, b: _Term) -> _Term:
        def of_both(left: int | None, right: int | None) -> int | None:
            return left if right is None else self._op(op, self._number(0.0) if left is None else left, right)

        slopes = a.slopes + (b.slopes if op == "add" else self._scaled(b.slopes, self._number(-1.0)))
        if not slopes:  # as in `x - mean(x)`, whose two sums would cancel
            raise _CannotFollow
        is_distance = (a.is_distance and b.line is None) or (b.is_distance and a.line is None)
        return _Term(
            None, None, (), of_both(a.line, b.line), slopes, of_both(a.offset, b.offset), is_distance
        )

    def _product(self, a: _Term, b: _Term) -> _Term:
        a, b = (b, a) if a.line is None else (a, b)
        if b.line is not None:
            raise _CannotFollow
        if a.is_line and b.factor is None and b.weight is not None and not self._varies[b.weight]:
            offset = None if a.offset is None else self._op("multiply", a.offset, b.weight)
            line = self._either("multiply", a.line, b.weight)
            return a._replace(line=line, slopes=self._scaled(a.slopes, b.weight), offset=offset)
        factor, weight = (self._either("multiply", *pair) for pair in zip(a[:2], b[:2], strict=True))
        if factor is not None and not a.rates + b.rates:  # as in `x / max(x)`, which keeps a sum in range
            raise _CannotFollow
        return a._replace(factor=factor, weight=weight, rates=a.rates + b.rates, is_distance=False)

    def _early(self, condition: int, mask: int) -> int:
        """Whether a distance is -inf does not depend on the top, so a mask may ask that."""
        step = self.steps[condition]
        if not self._waits[condition]:
            return condition
        if step.op == "not_equal" and step.operands[1] == self._number(-math.inf):
            below = self._line(step.operands[0], mask)
            if below.is_distance and below.line is not None:
                return self._op("not_equal", below.line, step.operands[1], kind="bool")
        raise _CannotFollow

    def _field(self, term: int, mask: int, rates: Slopes, slopes: Slopes = (), of_weight: int = -1) -> int:
        self._sums.setdefault((term, mask), (rates, slopes, of_weight))
        return self._argument(self._first_sum + list(self._sums).index((term, mask)))

    def _total(self, node: int, given_mask: int, is_masked: bool) -> int:
        """What a fold of the second stage gives, from sums that follow."""
        term, one = self._term(node, given_mask), self._number(1.0)
        conditions = (self._early(each, given_mask) for each in self._conditions(given_mask))
        mask = functools.reduce(functools.partial(self._op, "and", kind="bool"), conditions)
        total = weights = self._field(one if term.weight is None else term.weight, mask, term.rates)
        if term.line is not None:
            weighted = term.line if term.weight is None else self._op("multiply", term.weight, term.line)
            total = self._field(weighted, mask, term.rates, term.slopes, weights)
            if term.offset is not None:
                total = self._op("add", total, self._op("multiply", term.offset, weights))
        if term.factor is not None:
            total = self._op("multiply", term.factor, total)
        # A sum of nothing is 0, even where its slice has no top.
        return (
            self._if_equal(self._field(one, mask, ()), 0.0, self._number(0.0), total) if is_masked else total
        )

    def _moved(self) -> list[int]:
        later = self._first_sum + len(self._sums) - self.work.first_field

        def change(slopes: Slopes) -> int:
            def part(top: int, slope: int) -> int:
                risen = self._argument(self.steps[top].value + later)
                return self._op(
                    "multiply", slope, self._op("subtract", self._origin(top), self._origin(risen))
                )

            return functools.reduce(functools.partial(self._op, "add"), (part(*each) for each in slopes))

        def times(total: int, factor: int) -> int:
            """With no elements yet, the factor may be anything."""
            return self._if_equal(total, 0.0, total, self._op("multiply", total, factor))

        moved: dict[int, int] = {}
        for place, (rates, slopes, weights) in enumerate(self._sums.values(), self._first_sum):
            total = field = self._argument(place)
            total = times(total, self._op("exp", change(rates))) if rates else total
            moved[field] = self._op("add", total, times(moved[weights], change(slopes))) if slopes else total
        return list(moved.values())

    def joined(self) -> JoinedPass:
        work, (first, second, *others) = self.work, self.work.stages
        folded = self._copy(second.graph)
        totals = list(map(self._total, folded[::2], folded[1::2], (fold.masked for fold in second.folds)))
        later = (kind for stage in others for fold in stage.folds for kind in fold.fields)
        shifted = (self._argument(*each) for each in enumerate(later, self._first_sum + len(self._sums)))
        given = dict(enumerate((*totals, *shifted), self._first_sum))

        def graph(results: Sequence[int]) -> Graph:
            return pruned(self.steps, results)

        sums = tuple(StageFold("add", "float", mask != self._number(True)) for _, mask in self._sums)
        stages = (Stage(graph(self._copy(stage.graph, given)), stage.folds) for stage in others)
        parts = ("elements", "totals", "tallies", "slices")
        changed = {name: graph(self._copy(getattr(work, name), given)) for name in parts}
        plain = replace(work, stages=(Stage(first.graph, first.folds + sums), *stages), **changed)  # type: ignore[arg-type]
        terms = graph([node for pair in self._sums for node in pair])
        fields = {name: getattr(plain, name) for name in Pass.__dataclass_fields__}
        return JoinedPass(**fields, terms=terms, moved=graph(self._moved()))

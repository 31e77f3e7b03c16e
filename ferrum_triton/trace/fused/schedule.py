"""Groups a program's reductions into passes. Only values that a reduction has made small go between them.

A pass has a frame: the labels of its axes, none of which is 1, and those that it reduces. A step is computed
in a frame at a span, which says along which of the frame's axes its own lie. A reduction joins the pass of
its own frame, or as a total the one that reduces all its other axes.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...core.dtypes import DTYPES
from ..graph import Graph, Step, pruned
from .passes import Pass, Stage, StageFold
from .program import NUMBER, Labels, Program, padded, squeezed

Span = tuple[int, ...]

_UNCHANGED = ("view", "broadcast", "guard", "detach")


class Placed(NamedTuple):
    step: int
    span: Span


class Frame(NamedTuple):
    labels: Labels
    axes: Span

    @property
    def whole(self) -> Span:
        return tuple(range(len(self.labels)))

    @property
    def kept(self) -> Span:
        return tuple(axis for axis in self.whole if axis not in self.axes)

    def at(self, span: Span) -> Labels:
        return tuple(self.labels[axis] for axis in span)


class Output(NamedTuple):
    step: int | None  # None for a field that the program does not use
    result: int | None = None  # its place among the program's results; or else it is kept for later passes


class Sweep(NamedTuple):
    """A pass in a program. Its inputs are arguments, sizes and outputs of earlier sweeps."""

    work: Pass
    frame: Frame
    anchor: Placed  # the array whose layout it follows
    inputs: tuple[Placed, ...]
    outputs: tuple[Output, ...]
    is_partial: bool  # its outputs are whole states of one stage, which may still be merged with others


@functools.lru_cache(maxsize=1024)
def schedule(program: Program, carries_totals: bool, partial: frozenset[int] = frozenset()) -> list[Sweep]:
    """Reductions over the `partial` labels get passes that end with their states."""
    known = dict(enumerate(program.arguments))
    wanted, sweeps = dict(enumerate(step for step, _ in program.results)), []
    while wanted:
        pending = program.leading_to(wanted.values(), known)
        frames = dict.fromkeys(_frame_of(program, n) for n in pending if program.steps[n].op == "reduce")
        drafts = [_Draft(program, frame, known, wanted, carries_totals, partial) for frame in frames]
        drafts = [draft for draft in drafts if draft.folds]
        drafts = [each for each in drafts if not any(each.reductions < other.reductions for other in drafts)]
        # Small passes go first, since a large one may be waiting for them.
        draft = min(drafts, key=_Draft.rank) if drafts else _without_folds(program, known, wanted)
        sweeps.append(draft.sweep())
        for step, result in sweeps[-1].outputs:
            if result is not None:
                del wanted[result]
            elif step is not None:
                known[step] = program.stored_type(step)
    return sweeps


def _frame_of(program: Program, reduction: int) -> Frame:
    shape = program.folded_shape(reduction)
    axes = [axis for axis, label in enumerate(shape, -len(shape)) if label != 1]
    reduced = program.steps[reduction].value.axes
    return Frame(squeezed(shape), tuple(place for place, axis in enumerate(axes) if axis in reduced))


def _without_folds(program: Program, known: Mapping[int, str], wanted: Mapping[int, int]) -> "_Draft":
    """Its slices lie along the axes that its last broadcast input lacks, so they share the work on it."""
    frame = Frame(squeezed(program.shapes[next(iter(wanted.values()))]), ())
    spans = [span for step, span in _Draft(program, frame, known, wanted).used() if step in known]
    kept = next((span for span in reversed(spans) if span and span != frame.whole), ())
    frame = frame._replace(axes=tuple(axis for axis in frame.whole if axis not in kept))
    return _Draft(program, frame, known, wanted)


class _Draft:
    """All that one frame can compute of what is still wanted."""

    def __init__(
        self,
        program: Program,
        frame: Frame,
        known: Mapping[int, str],
        wanted: Mapping[int, int],
        carries_totals: bool = False,
        partial: frozenset[int] = frozenset(),
    ) -> None:
        self.program, self.frame, self.known, self.partial = program, frame, known, partial
        self.is_partial = not partial.isdisjoint(frame.at(frame.axes))
        self._pending = program.leading_to(wanted.values(), known)
        self._has_stages = any(program.steps[n].op == "reduce" for n in self._pending)
        self._carries_totals = (
            carries_totals and partial.isdisjoint(frame.labels) and all((frame.kept, frame.axes))
        )
        self._needs = self._reductions_needed()
        self.elements: dict[Output, Placed] = {}
        self.slices: dict[Output, Placed] = {}
        self.totals: dict[Output, int] = {}
        self.states: list[int] = []
        self._choose_outputs(wanted)
        self.folds = {step for step, _ in self.used() if self._is_fold(step)}
        self.reductions = self.folds | set(self.totals.values())

    def rank(self) -> tuple[int, ...]:
        finished = sum(output.result is not None for output in (*self.elements, *self.slices, *self.totals))
        return len(self.frame.labels), -finished, -max(self.frame.axes, default=0)

    def _is_fold(self, step: int) -> bool:
        return step not in self.known and self.program.steps[step].op == "reduce"

    def _operands(self, step: int, span: Span) -> list[Placed] | None:
        """None for a reduction that does not fit the frame there."""
        program, frame = self.program, self.frame
        if step in self.known:
            return []
        if program.steps[step].op == "view":
            return [Placed(program.steps[step].operands[0], span)]
        if not self._is_fold(step):
            return self._within(step, program.shapes[step], span)
        fits = span == frame.kept and _frame_of(program, step) == frame
        return self._within(step, program.folded_shape(step), frame.whole) if fits else None

    def _within(self, step: int, shape: Labels, span: Span) -> list[Placed]:
        """The operands of a step, which meet in that shape."""
        axes = [axis for axis, label in enumerate(shape) if label != 1]

        def span_of(operand: int) -> Span:
            own = padded(self.program.shapes[operand], len(shape))
            return tuple(place for axis, place in zip(axes, span, strict=True) if own[axis] != 1)

        return [Placed(each, span_of(each)) for each in self.program.steps[step].operands]

    def _below(self, roots: list[Placed]) -> list[Placed]:
        """They and all that they read, in the program's order."""
        found, waiting = set(roots), list(roots)
        while waiting:
            new = set(self._operands(*waiting.pop()) or ()) - found
            found |= new
            waiting += new
        return sorted(found)

    def _reductions_needed(self) -> dict[Placed, bool]:
        """For each step that the frame can compute, whether that takes a reduction."""
        frame, shapes = self.frame, self.program.shapes
        spans = frame.kept, frame.whole
        roots = [
            Placed(n, span) for n in self._pending for span in spans if squeezed(shapes[n]) == frame.at(span)
        ]
        roots += [
            Placed(n, span) for n in self.known for span in spans if squeezed(shapes[n]) == frame.at(span)
        ]
        roots += [each for n in self._pending for each in self._of_total(n) or ()]
        needs: dict[Placed, bool] = {}
        for placed in self._below(roots):
            operands, is_fold = self._operands(*placed), self._is_fold(placed.step)
            if (
                operands is not None
                and all(each in needs for each in operands)
                and not (is_fold and self.is_partial)
            ):
                needs[placed] = is_fold or any(needs[each] for each in operands)
        return needs

    def _of_total(self, step: int) -> list[Placed] | None:
        """The operands of a sum over the frame's kept axes."""
        if not (self._carries_totals and self._is_fold(step)):
            return None
        own, frame = self.program.steps[step], self.frame
        if (own.value.monoid, own.kind, _frame_of(self.program, step)) != (
            "add",
            "float",
            (frame.labels, frame.kept),
        ):
            return None
        return self._within(step, self.program.folded_shape(step), frame.whole)

    def _can(self, operands: list[Placed] | None) -> bool:
        return operands is not None and all(each in self._needs for each in operands)

    def _choose_outputs(self, wanted: Mapping[int, int]) -> None:
        program, frame, needed = self.program, self.frame, set()

        def placed(step: int, span: Span) -> Placed | None:
            fits = squeezed(program.shapes[step]) == frame.at(span) and Placed(step, span) in self._needs
            return Placed(step, span) if fits and not self.is_partial else None

        for result, step in wanted.items():
            inner, output = step, Output(step, result)
            while inner not in self.known and program.steps[inner].op == "view":
                inner = program.steps[inner].operands[0]
            if self._has_stages and (found := placed(step, frame.kept)):
                self.slices[output] = found
            elif found := placed(step, frame.whole):
                self.elements[output] = found
            elif self._can(self._of_total(inner)):
                self.totals[output] = inner
            else:
                needed.add(step)
        for step in reversed(self._pending):
            if step not in needed:
                continue
            if (found := placed(step, frame.kept)) and self._needs[found]:
                self.slices[Output(step)] = found
            elif self._can(self._of_total(step)):
                self.totals[Output(step)] = step
            elif self.is_partial and self._is_fold(step) and self._can(self._operands(step, frame.kept)):
                self.states.append(step)
            else:
                needed.update(program.steps[step].operands)

    def used(self) -> list[Placed]:
        summed = [each for step in self.totals.values() for each in self._of_total(step) or ()]
        states = [Placed(step, self.frame.kept) for step in self.states]
        return self._below([*self.elements.values(), *self.slices.values(), *summed, *states])

    def sweep(self) -> Sweep:
        return _Writer(self).sweep()


class _Writer:
    """Writes a draft as the graphs of a pass, which share one list of steps."""

    def __init__(self, draft: _Draft) -> None:
        self.draft, self.program, self.frame, self.used = draft, draft.program, draft.frame, draft.used()
        self.steps: list[Step] = []
        self.nodes: dict[Placed, int] = {}
        self.folds: dict[tuple[int, StageFold, int, int], list[int]] = {}  # by stage, fold, elements and mask
        self._depths: list[int] = []  # how many stages each step waits for

    def _add(self, step: Step, depth: int = 0) -> int:
        self.steps.append(step)
        self._depths.append(max([depth, *(self._depths[each] for each in step.operands)]))
        return len(self.steps) - 1

    def _fields(self, step: Step, operands: list[int]) -> list[int]:
        x, mask = (*operands, self._true)[:2]
        depth = max(self._depths[x], self._depths[mask])
        fold = StageFold(step.value.monoid, self.steps[x].kind, len(operands) > 1)
        if (key := (depth, fold, x, mask)) not in self.folds:
            self.folds[key] = [self._add(Step("argument", kind=kind), depth + 1) for kind in fold.fields]
        return self.folds[key]

    def _write_steps(self) -> None:
        self._true = self._add(Step("constant", value=True, kind="bool"))
        for placed in self.used:
            step = self.program.steps[placed.step]
            operands = [self.nodes[each] for each in self.draft._operands(*placed) or ()]
            if placed.step in self.draft.known or step.op in ("size", "index"):
                self.nodes[placed] = self._add(Step("argument", kind=step.kind))
            elif step.op == "reduce":
                self.nodes[placed] = self._fields(step, operands)[step.value.field]
            elif step.op in _UNCHANGED:
                self.nodes[placed] = operands[0]
            else:
                self.nodes[placed] = self._add(step._replace(operands=tuple(operands)))

    def _summand(self, total: int) -> int:
        x, *mask = (self.nodes[each] for each in self.draft._of_total(total) or ())
        return self._add(Step("where", (mask[0], x, self._add(Step("constant", value=0.0))))) if mask else x

    def _slice_outputs(self) -> Iterator[tuple[Output, int, str]]:
        draft, program = self.draft, self.program
        for output, placed in draft.slices.items():
            yield output, self.nodes[placed], self._dtype(output)
        steps = {self.nodes[Placed(step, self.frame.kept)]: step for step in draft.states}
        for fields in self.folds.values() if draft.is_partial else ():
            for node in fields:
                yield (
                    Output(steps.get(node)),
                    node,
                    {"float": program.floats, "int": "int64"}[self.steps[node].kind],
                )

    def _dtype(self, output: Output) -> str:
        assert output.step is not None
        if output.result is None:
            return self.program.stored_type(output.step)
        return self.program.results[output.result][1]

    def _anchor(self, inputs: list[Placed]) -> Placed:
        """The largest array that it reads, or else any that broadcasts to the frame."""
        arrays = {step: DTYPES[dtype] for step, dtype in self.draft.known.items() if dtype != NUMBER}
        read = [each for each in inputs if each.step in arrays]
        for step in () if read else arrays:
            axes = iter(self.frame.whole)
            own = squeezed(self.program.shapes[step])
            span = tuple(
                next((axis for axis in axes if self.frame.labels[axis] == label), -1) for label in own
            )
            read += [Placed(step, span)] * (-1 not in span)
        if not read:
            raise ValueError("each result of a fused function must depend on one of its arrays")
        return max(
            read, key=lambda each: (len(each.span), arrays[each.step].is_float, arrays[each.step].size)
        )

    def sweep(self) -> Sweep:
        draft, frame, program = self.draft, self.frame, self.program
        self._write_steps()
        read = [
            each for each in self.used if each.step in draft.known or program.steps[each.step].op == "size"
        ]
        arrays = sorted((each for each in read if {*each.span} & {*frame.axes}), key=lambda e: -len(e.span))
        constants = [each for each in read if each not in arrays]
        indexes = [each for each in self.used if each not in read and program.steps[each.step].op == "index"]
        along = [each for each in indexes if {*each.span} & {*frame.axes}]
        folds = sorted(self.folds, key=lambda key: key[0])
        ordered = [self.nodes[each] for each in (*arrays, *along, *constants)]
        ordered += [self.nodes[each] for each in indexes if each not in along]
        for place, node in enumerate([*ordered, *(node for key in folds for node in self.folds[key])]):
            self.steps[node] = self.steps[node]._replace(value=place)

        def graph(results: list[int]) -> Graph:
            return pruned(self.steps, results)

        def stage(depth: int) -> Stage:
            own = [key for key in folds if key[0] == depth]
            return Stage(graph([node for key in own for node in key[2:]]), tuple(key[1] for key in own))

        def constant(step: int) -> Any:
            is_number = draft.known.get(step, NUMBER) == NUMBER
            return program.steps[step].kind if is_number else "array"

        per_slice = list(self._slice_outputs())
        work = Pass(
            len(arrays),
            sum(each.span == frame.whole for each in arrays),
            tuple(each.span for each in along),
            tuple(constant(each.step) for each in constants),
            tuple(each.span for each in indexes if each not in along),
            tuple(stage(depth) for depth in dict.fromkeys(key[0] for key in folds)),
            graph([self.nodes[each] for each in draft.elements.values()]),
            graph([self._summand(each) for each in draft.totals.values()]),
            graph([node for _, node, _ in per_slice]),
            (*map(self._dtype, (*draft.elements, *draft.totals)), *(dtype for *_, dtype in per_slice)),
            program.floats,
        )
        outputs = *draft.elements, *draft.totals, *(output for output, *_ in per_slice)
        return Sweep(work, frame, self._anchor(read), (*arrays, *constants), outputs, draft.is_partial)

"""What one pass can compute of a program.

A pass has a frame: the labels of its axes, none of which is 1, and those that it reduces. A step is computed
in a frame at a span, which says along which of the frame's axes its own lie. A reduction joins the pass of
its own frame, or as a total the one that reduces all its other axes. A sum of one value for each of a frame's
slices may join it as a tally.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from .program import Labels, Program, padded, squeezed

Span = tuple[int, ...]
Carried = Literal["nothing", "totals", "totals and tallies"]  # the sums across slices that a pass may keep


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


def frame_of(program: Program, reduction: int) -> Frame:
    shape = program.folded_shape(reduction)
    axes = [axis for axis, label in enumerate(shape, -len(shape)) if label != 1]
    reduced = program.steps[reduction].value.axes
    return Frame(squeezed(shape), tuple(place for place, axis in enumerate(axes) if axis in reduced))


class Draft:
    """All that one frame can compute of what is still wanted."""

    def __init__(
        self,
        program: Program,
        frame: Frame,
        known: Mapping[int, str],
        wanted: Mapping[int, int],
        carried: Carried = "nothing",
        partial: frozenset[int] = frozenset(),
    ) -> None:
        self.program, self.frame, self.known = program, frame, known
        self.is_partial = not partial.isdisjoint(frame.at(frame.axes))
        self._pending = program.leading_to(wanted.values(), known)
        self._has_stages = any(program.steps[n].op == "reduce" for n in self._pending)
        self._carried = (
            carried if partial.isdisjoint(frame.labels) and frame.kept and frame.axes else "nothing"
        )
        self._needs = self._reductions_needed()
        self.elements: dict[Output, Placed] = {}
        self.slices: dict[Output, Placed] = {}
        self.totals: dict[Output, int] = {}
        self.tallies: dict[Output, int] = {}
        self.states: list[int] = []
        self._choose_outputs(wanted)
        self.folds = {step for step, _ in self.used() if self._is_fold(step)}
        self.reductions = {*self.folds, *self.sums.values()}

    @property
    def sums(self) -> dict[Output, int]:
        return self.totals | self.tallies

    def rank(self) -> tuple[int, ...]:
        finished = sum(output.result is not None for output in (*self.elements, *self.slices, *self.sums))
        return len(self.frame.labels), -finished, -max(self.frame.axes, default=0)

    def _is_fold(self, step: int) -> bool:
        return step not in self.known and self.program.steps[step].op == "reduce"

    def operands(self, step: int, span: Span) -> list[Placed] | None:
        """None for a reduction that does not fit the frame there."""
        program, frame = self.program, self.frame
        if step in self.known:
            return []
        if program.steps[step].op == "view":
            return [Placed(program.steps[step].operands[0], span)]
        if not self._is_fold(step):
            return self._within(step, program.shapes[step], span)
        fits = span == frame.kept and frame_of(program, step) == frame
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
            new = set(self.operands(*waiting.pop()) or ()) - found
            found |= new
            waiting += new
        return sorted(found)

    def _reductions_needed(self) -> dict[Placed, bool]:
        """For each step that the frame can compute, whether that takes a reduction."""
        frame, shapes = self.frame, self.program.shapes
        spans = frame.kept, frame.whole
        steps = *self.known, *self._pending
        roots = [Placed(n, span) for n in steps for span in spans if squeezed(shapes[n]) == frame.at(span)]
        roots += [each for n in self._pending for each in self.of_sum(n) or ()]
        needs: dict[Placed, bool] = {}
        for placed in self._below(roots):
            operands, is_fold = self.operands(*placed), self._is_fold(placed.step)
            if (
                operands is not None
                and all(each in needs for each in operands)
                and not (is_fold and self.is_partial)
            ):
                needs[placed] = is_fold or any(needs[each] for each in operands)
        return needs

    def of_sum(self, step: int) -> list[Placed] | None:
        """The operands of a total or a tally."""
        own, frame = self.program.steps[step], self.frame
        if self._carried == "nothing" or not self._is_fold(step):
            return None
        spans = {frame._replace(axes=frame.kept): frame.whole}
        if self._carried == "totals and tallies":
            spans[Frame(frame.at(frame.kept), tuple(range(len(frame.kept))))] = frame.kept
        span = spans.get(frame_of(self.program, step))
        is_sum = own.value.monoid == "add" and own.kind == "float"
        return self._within(step, self.program.folded_shape(step), span) if span and is_sum else None

    def _add_sum(self, output: Output, step: int) -> None:
        is_total = frame_of(self.program, step).labels == self.frame.labels
        (self.totals if is_total else self.tallies)[output] = step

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
            elif self._can(self.of_sum(inner)):
                self._add_sum(output, inner)
            else:
                needed.add(step)
        for step in reversed(self._pending):
            if step not in needed:
                continue
            if (found := placed(step, frame.kept)) and self._needs[found]:
                self.slices[Output(step)] = found
            elif self._can(self.of_sum(step)):
                self._add_sum(Output(step), step)
            elif self.is_partial and self._is_fold(step) and self._can(self.operands(step, frame.kept)):
                self.states.append(step)
            else:
                needed.update(program.steps[step].operands)

    def used(self) -> list[Placed]:
        summed = [each for step in self.sums.values() for each in self.of_sum(step) or ()]
        states = [Placed(step, self.frame.kept) for step in self.states]
        return self._below([*self.elements.values(), *self.slices.values(), *summed, *states])

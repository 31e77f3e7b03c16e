"""A draft, written out as a pass and its place in the program."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...core.dtypes import DTYPES
from ..graph import Graph, Step, pruned
from .draft import Draft, Frame, Output, Placed
from .passes import Pass, Stage, StageFold
from .program import NUMBER, squeezed

_UNCHANGED = ("view", "broadcast", "guard", "detach")


class Sweep(NamedTuple):
    """A pass in a program. Its inputs are arguments, sizes and outputs of earlier sweeps."""

    work: Pass
    frame: Frame
    anchor: Placed  # the array whose layout it follows
    inputs: tuple[Placed, ...]
    outputs: tuple[Output, ...]
    is_partial: bool  # its outputs are whole states of one stage, which may still be merged with others


def written(draft: Draft) -> Sweep:
    return _Writer(draft).sweep()


class _Writer:
    """Writes a draft as the graphs of a pass, which share one list of steps."""

    def __init__(self, draft: Draft) -> None:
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
            operands = [self.nodes[each] for each in self.draft.operands(*placed) or ()]
            if placed.step in self.draft.known or step.op in ("size", "index"):
                self.nodes[placed] = self._add(Step("argument", kind=step.kind))
            elif step.op == "reduce":
                self.nodes[placed] = self._fields(step, operands)[step.value.field]
            elif step.op in _UNCHANGED:
                self.nodes[placed] = operands[0]
            else:
                self.nodes[placed] = self._add(step._replace(operands=tuple(operands)))

    def _summand(self, total: int) -> int:
        x, *mask = (self.nodes[each] for each in self.draft.of_sum(total) or ())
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
            graph([self._summand(each) for each in draft.tallies.values()]),
            graph([node for _, node, _ in per_slice]),
            (*map(self._dtype, (*draft.elements, *draft.sums)), *(dtype for *_, dtype in per_slice)),
            program.floats,
        )
        outputs = *draft.elements, *draft.sums, *(output for output, *_ in per_slice)
        return Sweep(work, frame, self._anchor(read), (*arrays, *constants), outputs, draft.is_partial)

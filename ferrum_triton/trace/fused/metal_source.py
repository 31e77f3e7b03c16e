"""A pass as the Metal function `fused_pass`, on the pieces of metal_mlx/kernels/fused.h.

Its parameters are the thread's place; the scratch, if it folds; the arguments of the graphs, but for the
states; the results that it writes; and in a split, the states that it takes and those that it hands on.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..graph import Graph, Step
from ..metal_source import METAL, in_namespace, monoid_source, state_words
from .passes import Pass, StageFold

_INDEX_WORDS = 2
_EACH_STEP = "FERRUM_ROLLED for (Index skip = 0; skip < place.left; skip += place.stride())"


class _Monoid(NamedTuple):
    type: str
    words: int  # of its state
    element: str = "{0}"
    fields: tuple[str, ...] = ("{0}",)  # in the order of `program.FIELDS`


class Dispatch(NamedTuple):
    """The function of one kernel."""

    source: str
    results: tuple[int, ...]  # those of the pass that it writes
    visits: bool  # whether it goes through the elements
    widest: tuple[str, int] | None  # the monoid that needs the most scratch, and its words
    hands_on: tuple[int, int] | None  # in a split: the words of each slice, and of each part


def _monoid(fold: StageFold, number: int) -> _Monoid:
    if fold.definition is not None:
        fields = tuple(f"{{0}}.field{place}" for place in range(len(fold.fields)))
        return _Monoid(f"Custom{number}", state_words(fold.definition.of_kind(fold.kind)), fields=fields)
    if fold.monoid == "moments":
        return _Monoid("Moments<float>", 4, fields=("{0}.count", "{0}.high", "{0}.low", "{0}.squares"))
    if fold.monoid == "logsumexp":
        return _Monoid("LogSumExp", 3, "{{{0}, 1.0f}}", ("is_nan({0}.rest) ? NAN : {0}.top", "{0}.rest"))
    type, words = ("float", 1) if fold.kind == "float" else ("int64_t", 2)
    name = fold.monoid.removeprefix("arg").title()
    if fold.monoid.startswith("arg"):
        index = "int64_t(uint64_t({0}.index.get()) << 1 >> 1)"  # the identity's stays past the end
        return _Monoid(f"Arg<{name}<{type}>>", words + _INDEX_WORDS, fields=("{0}.value", index))
    if fold.kind == "int" and name in ("Add", "Multiply"):  # only unsigned arithmetic wraps by definition
        return _Monoid(f"{name}<uint64_t>", words, "uint64_t({0})", ("int64_t({0})",))
    return _Monoid(f"{name}<{type}>", words)


def _arguments(*graphs: Graph) -> dict[int, str]:
    """The type of each that is read."""
    steps = (step for graph in graphs for step in graph.steps if step.op == "argument")
    return dict(sorted((step.value, METAL.types[step.kind]) for step in steps))


def arrays_read_again(work: Pass) -> list[int]:
    """The arrays of full size that several visits read, which is what a resident kernel holds."""
    read = [_arguments(*graphs) for graphs in work.visits]
    return [place for place in range(work.whole) if sum(place in each for each in read) > 1]


def _side_by_side(graphs: Sequence[Graph]) -> Graph:
    steps: list[Step] = []
    results: list[int] = []
    for graph in graphs:
        first = len(steps)
        steps += (step._replace(operands=tuple(first + n for n in step.operands)) for step in graph.steps)
        results += (first + result for result in graph.results)
    return Graph(tuple(steps), tuple(results))


def _varying(graph: Graph, arguments: int) -> list[bool]:
    """For each step that is printed, whether it depends on one of the first arguments."""
    varies: list[bool] = []
    for step in graph.steps:
        varies.append(
            step.value < arguments if step.op == "argument" else any(varies[n] for n in step.operands)
        )
    return [own for step, own in zip(graph.steps, varies, strict=True) if step.op != "argument"]


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


class _Printer:
    """`a0`, `a1` and so on are the arguments of the graphs. Folds are numbered through all stages."""

    def __init__(self, work: Pass) -> None:
        assert not work.sums_slices, "Metal's kernels keep no sums across slices"
        self.work = work
        self.monoids = [_monoid(fold, number) for number, fold in enumerate(work.folds)]
        self.stage_of = [place for place, stage in enumerate(work.stages) for _ in stage.folds]
        self.given = work.varying + len(work.constants) + len(work.slice_indexes)
        self.names = [f"a{n}" for n in range(self.given + sum(len(fold.fields) for fold in work.folds))]

    def folds_of(self, stage: int) -> list[int]:
        return [fold for fold, own in enumerate(self.stage_of) if own == stage]

    def words_before(self, fold: int, last_stage: int) -> tuple[int, int]:
        """For `run_start`, in the states that the dispatch which folds that stage hands on."""
        before = list(zip(self.monoids[:fold], self.stage_of, strict=False))
        whole = sum(monoid.words for monoid, stage in before if stage < last_stage)
        return whole, sum(monoid.words for monoid, stage in before if stage == last_stage)

    def run_of(self, fold: int, last_stage: int) -> str:
        return "run_start(place, {}, {})".format(*self.words_before(fold, last_stage))

    def state(self, fold: int, value: str) -> Iterator[str]:
        folds = self.work.folds
        first = self.given + sum(len(each.fields) for each in folds[:fold])
        yield f"const auto state{fold} = {value};"
        for place, (kind, field) in enumerate(
            zip(folds[fold].fields, self.monoids[fold].fields, strict=True)
        ):
            yield f"const {METAL.types[kind]} a{first + place} = {field.format(f'state{fold}.of[0]')};"

    def visit(self, stage: int) -> list[str]:
        """It folds that stage, and the last visit writes the elements."""
        work, folds = self.work, self.folds_of(stage)
        graph = _side_by_side(work.visits[stage])
        lines, values = METAL.lines(graph, self.names)
        varies = _varying(graph, work.varying)
        once = [line for line, own in zip(lines, varies, strict=True) if not own]
        read = {place: type for place, type in _arguments(graph).items() if place < work.varying}
        before = [f"const auto four{place} = four_at(input{place}, place, step);" for place in read]
        each = [f"const {type} a{n} = static_cast<{type}>(four{n}.at[j]);" for n, type in read.items()]
        each += itertools.compress(lines, varies)
        after = []
        for fold, element, mask in zip(folds, values[::2], values[1::2], strict=False):
            before.append(f"Batch<{self.monoids[fold].type}::Value> batch{fold};")
            each.append(f"batch{fold}.value.at[j] = {self.monoids[fold].element.format(element)};")
            each.append(f"batch{fold}.keep.at[j] = step.span.has(j) && {mask};")
            after.append(f"fold{fold}.add(batch{fold}, place, step);")
        for result, value in enumerate(values[2 * len(folds) :]):
            before.append(f"Four<{METAL.types[work.elements.result_kinds[result]]}> values{result};")
            each.append(f"values{result}.at[j] = {value};")
            after.append(f"result{result}.put(values{result}, place, step);")
        step = ["const Step step = place.step_at(skip);", *before, *_block("FERRUM_FOR(j, 4)", each), *after]
        return [
            f"// stage {stage + 1}" if folds else "// each element",
            *(f"Running<{self.monoids[n].type}, held> fold{n}; fold{n}.start();" for n in folds),
            *_block("", [*once, *_block(_EACH_STEP, step)]),
        ]

    def ending(self) -> list[str]:
        work, lines = self.work, []
        if len(work.visits) > len(work.stages):
            lines += self.visit(len(work.stages))
        if work.slices.results:
            computed, values = METAL.lines(work.slices, self.names)
            numbered = enumerate(values, len(work.elements.results))
            computed += [f"put_for_slice(result{n}, {value}, place);" for n, value in numbered]
            lines += ["// each slice", *_block("if (leads_slice(place))", computed)]
        return lines

    def whole(self) -> Dispatch:
        lines = []
        for stage in range(len(self.work.stages)):
            lines += self.visit(stage)
            for fold in self.folds_of(stage):
                lines += self.state(fold, f"fold{fold}.joined(place, scratch)")
        return self.dispatch(lines + self.ending(), range(len(self.work.dtypes)))

    def part(self, stage: int) -> Dispatch:
        """It merges the parts of the stage before. Then it folds its own, or past the last one ends."""
        work, lines = self.work, list[str]()
        earlier = [fold for fold, own in enumerate(self.stage_of) if own < stage]
        for fold in earlier:
            type, run = self.monoids[fold].type, f"earlier + {self.run_of(fold, stage - 1)}"
            merged = f"fold_partials<Rows, {type}>({run}, place, scratch)"
            is_merged = self.stage_of[fold] < stage - 1
            lines += self.state(fold, f"carried<{type}>({run}, place)" if is_merged else merged)
        states = ["const device uint* earlier"] * bool(earlier)
        early = len(work.elements.results) * work.writes_early
        if stage == len(work.stages):
            ending = self.dispatch(lines + self.ending(), range(early, len(work.dtypes)), states)
            return ending._replace(visits=len(work.visits) > stage)
        lines += [f"carry(state{n}, place, later + {self.run_of(n, stage)});" for n in earlier]
        lines += self.visit(stage)
        for n in self.folds_of(stage):
            joined = f"fold{n}.joined(place, scratch)"
            lines.append(f"store_partials({joined}, place, later + {self.run_of(n, stage)});")
        results = range(early if stage == len(work.stages) - 1 else 0)
        folding = self.dispatch(lines, results, [*states, "device uint* later"])
        return folding._replace(hands_on=self.words_before(len(self.monoids), stage))

    def dispatch(self, lines: list[str], results: Sequence[int], states: Sequence[str] = ()) -> Dispatch:
        work = self.work
        operands = [*(f"input{n}" for n in range(self.given)), *(f"result{n}" for n in results)]
        types = ["bool held", *(f"typename {name.title()}" for name in operands)]
        parameters = ["thread const Place& place", *["threadgroup uint* scratch"] * bool(work.stages)]
        parameters += [*(f"{name.title()} {name}" for name in operands), *states]
        read = _arguments(*(stage.graph for stage in work.stages), work.elements, work.slices)
        constants = {place: type for place, type in read.items() if work.varying <= place < self.given}
        body = [
            "// A value that a backward computes again must have the same bits, so no multiply joins an add.",
            '_Pragma("clang fp contract(off)")',
            *(f"const {type} a{n} = static_cast<{type}>(input{n});" for n, type in constants.items()),
            *lines,
        ]
        text = [
            *(
                monoid_source(monoid.type, fold.definition.of_kind(fold.kind), fold.kind)
                for fold, monoid in zip(work.folds, self.monoids, strict=True)
                if fold.definition is not None
            ),
            f"template <{', '.join(types)}>",
            *_block(f"METAL_FUNC void fused_pass({', '.join(parameters)})", body),
        ]
        widest = max(((each.type, each.words) for each in self.monoids), key=lambda m: m[1], default=None)
        return Dispatch(in_namespace("\n".join(text) + "\n"), tuple(results), True, widest, None)


def metal_dispatches(work: Pass, split: bool) -> list[Dispatch]:
    """A split has one for each stage, and one more for any results that wait for the last."""
    printer = _Printer(work)
    if not split:
        return [printer.whole()]
    parts = map(printer.part, range(len(work.stages) + 1))
    return [each for each in parts if each.results or each.hands_on]


def metal_source(work: Pass) -> str:
    return _Printer(work).whole().source

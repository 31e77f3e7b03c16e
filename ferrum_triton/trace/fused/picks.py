"""Spells more cheaply what picks one element of each slice, as a loss picks its target."""

from ..graph import Graph, Step, pruned
from .passes import Pass, Stage

_ZERO, _TRUE = Step("constant", value=0.0), Step("constant", value=True, kind="bool")


def with_cheap_picks(graph: Graph, work: Pass) -> Graph:
    """It adds `is_at`, a step whose value is the argument with an index, and whose operand is the pick."""
    steps, varies, renumbered = list[Step](), list[bool](), list[int]()

    def add(step: Step) -> int:
        own = step.op == "is_at" or (step.op == "argument" and step.value < work.varying)
        steps.append(step)
        varies.append(own or any(varies[each] for each in step.operands))
        return len(steps) - 1

    def as_pick(index: int, other: int) -> Step | None:
        """The index need not become an int64 for this."""
        op, _, place, _ = steps[index]
        is_index = op == "argument" and work.arrays <= place < work.varying
        return Step("is_at", (other,), place, "bool") if is_index and not varies[other] else None

    def supports(node: int) -> dict[int, Step]:
        """For a value that is 0 unless two conditions hold: by each, the value where that one does."""
        op, operands = steps[node][:2]
        if op != "where" or steps[operands[2]] != _ZERO or steps[operands[0]].op != "and":
            return {}
        a, b = steps[operands[0]].operands
        return {own: Step("where", (other, *operands[1:])) for own, other in ((a, b), (b, a))}

    def as_choice(a: int, b: int) -> Step | None:
        """The gradient of the picked element plus that of the others."""
        for unless, otherwise in supports(b).items():
            op, operands = steps[unless][:2]
            if op == "xor" and steps[operands[1]] == _TRUE and (then := supports(a).get(operands[0])):
                return Step("where", (operands[0], add(then), add(otherwise)))
        return None

    for step in graph.steps:
        operands = tuple(renumbered[each] for each in step.operands)
        rule = {"equal": as_pick, "add": as_choice}.get(step.op)
        found = rule and (rule(*operands) or rule(*operands[::-1]))
        renumbered.append(add(found or step._replace(operands=operands)))
    return pruned(steps, [renumbered[each] for each in graph.results])


def picked_by(work: Pass, stage: Stage) -> list[int | None]:
    """For each fold that sums just the element at an index, which of the constants holds that index."""
    steps, results = with_cheap_picks(stage.graph, work)

    def constant(mask: Step) -> int | None:
        pick = steps[mask.operands[0]] if mask.op == "is_at" else _ZERO
        place = pick.value - work.varying if pick.op == "argument" else -1
        return place if work.constants[place : place + 1] == ("array",) and pick.kind == "int" else None

    pairs = zip(stage.folds, results[1::2], strict=True)
    return [constant(steps[mask]) if fold.monoid == "add" else None for fold, mask in pairs]

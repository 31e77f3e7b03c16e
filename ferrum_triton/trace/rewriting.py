"""A user's reduction, changed to serve a mask or a shard."""

from collections.abc import Sequence

from .definition import Definition
from .graph import Graph
from .tracer import Traced, arguments, record, traced


def counting(definition: Definition) -> Definition:
    """For a mask: one more field counts the elements kept, and `finish` takes that as its count.

    The field also tells the kernels that no element may be folded unless it counts.
    """
    identity, map, combine, finish = definition.functions
    fields = len(definition.functions.fields)
    element, pair, last = arguments(2), arguments(2 * fields + 2), arguments(fields + 2)
    (*a, count_a), (*b, count_b) = pair[: fields + 1], pair[fields + 1 :]
    functions = definition.functions._replace(
        identity=record((), (*replay(identity, ()), traced(0.0))),
        map=record(element, (*replay(map, element), traced(1.0))),
        combine=record(pair, (*replay(combine, (*a, *b)), count_a + count_b)),
        finish=record(last, replay(finish, last[:-1])),
    )
    return Definition.of(functions)


def unfinished(definition: Definition) -> Definition:
    """Its results are the state."""
    last = arguments(len(definition.functions.fields) + 1)
    return Definition.of(definition.functions._replace(finish=record(last, last[:-1])))


def placed(definition: Definition, to_whole: Graph) -> Definition:
    """`to_whole` takes an element and its index in a shard, and gives it with its index in the slice."""
    element = arguments(2)
    mapped = replay(definition.functions.map, replay(to_whole, element))
    return Definition.of(definition.functions._replace(map=record(element, mapped)))


def replay(graph: Graph, given: Sequence[Traced]) -> tuple[Traced, ...]:
    """The results of a graph that has no types yet, as part of another trace."""
    values: list[Traced] = []
    for step in graph.steps:
        operands = tuple(values[operand] for operand in step.operands)
        values.append(given[int(step.value)] if step.op == "argument" else Traced(step, operands))
    return tuple(values[result] for result in graph.results)

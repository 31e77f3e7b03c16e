"""A user's reduction of split slices. A shard's state comes from the same definition without its finish."""

import functools

import torch

from .. import ops
from ..arrays.torch_tensors import torch_dtype
from ..core.call import Array, Call, Operands
from ..gradients.function import Arrays, Axes
from ..runtime.pipeline import run
from ..trace.definition import Definition
from ..trace.evaluate import Evaluator
from ..trace.graph import Graph, Kind, Number, pruned
from ..trace.tracer import arguments, record
from .split import Split


def reduce_split(split: Split, call: Call, x: Array) -> Arrays:
    """`call` describes the whole tensor, and x is this rank's shard. The reduced axes are kept."""
    definition, axes = call.op.definition, call.axes
    assert definition is not None
    place = (split._replace(groups=()), tuple(x.shape), axes) if definition.indexed and x.numel() else None
    state = run(_state_op(definition, place), Operands(x), axes, True, call.accumulator.name)
    states = split.gather(*(state if isinstance(state, tuple) else (state,)))

    dtypes = {"bool": torch.bool, "int": torch.int64, "float": torch_dtype(call.accumulator)}

    def constant(value: Number, kind: Kind) -> Array:
        return x.new_full((), value, dtype=dtypes[kind])

    evaluate = Evaluator(torch, constant, lambda value, kind: value.to(dtypes[kind]))
    functions = definition.typed(call.x.dtype)
    merged, *others = zip(*states, strict=True)
    for other in others:
        merged = evaluate(functions.combine, merged + other)
    results = evaluate(functions.finish, (*merged, constant(float(call.reduced_count), "float")))
    return tuple(r.to(torch_dtype(dtype)) for r, dtype in zip(results, call.result_dtypes, strict=True))


@functools.lru_cache(maxsize=1024)
def _state_op(definition: Definition, place: tuple[Split, tuple[int, ...], Axes] | None) -> ops.Op:
    last = arguments(len(definition.functions.fields) + 1)
    functions = definition.functions._replace(finish=record(last, last[:-1]))
    if place is not None:
        (split, shape, axes), (x, index) = place, arguments(2)
        to_whole = record((x, index), (x, split.whole_index(index, shape, axes)))
        functions = functions._replace(map=_composed(to_whole, functions.map))
    return ops.custom(Definition.of(functions))


def _composed(first: Graph, second: Graph) -> Graph:
    """The results of the first are the arguments of the second."""
    steps = list(first.steps)
    numbers: list[int] = []
    for step in second.steps:
        if step.op == "argument":
            numbers.append(first.results[int(step.value)])
        else:
            numbers.append(len(steps))
            steps.append(step._replace(operands=tuple(numbers[operand] for operand in step.operands)))
    return pruned(steps, [numbers[result] for result in second.results])

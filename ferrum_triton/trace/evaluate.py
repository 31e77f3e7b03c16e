"""Runs a typed graph on arrays."""

import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from .definition import Functions
from .graph import Graph, Kind, Number

Arrays = tuple[Any, ...]

# Every other step is a function that NumPy, torch and MLX have under its name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "quotient": operator.floordiv,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


class Evaluator(NamedTuple):
    xp: ModuleType
    constant: Callable[[Number, Kind], Any]
    convert: Callable[[Any, Kind], Any]

    def __call__(self, graph: Graph, arguments: Sequence[Any]) -> Arrays:
        """The results, with the shape of the first argument."""
        values: list[Any] = []
        for step, finished in zip(graph.steps, graph.last_reads(), strict=True):
            operands = [values[operand] for operand in step.operands]
            if step.op == "argument":
                values.append(arguments[int(step.value)])
            elif step.op == "constant":
                values.append(self.constant(step.value, step.kind))
            elif step.op == "convert":
                values.append(self.convert(operands[0], step.kind))
            else:
                values.append((_OPERATORS.get(step.op) or getattr(self.xp, step.op))(*operands))
            for each in finished:
                values[each] = None  # frees the array
        shape, results = arguments[0].shape, (values[result] for result in graph.results)
        return tuple(each if each.shape == shape else self.xp.broadcast_to(each, shape) for each in results)


def in_float64() -> Evaluator:
    import numpy as np

    dtypes = {"bool": np.bool_, "int": np.int64, "float": np.float64}

    def convert(value: Any, kind: Kind) -> Any:
        return np.asarray(value).astype(dtypes[kind])

    return Evaluator(np, convert, convert)


def results_of_nothing(functions: Functions) -> tuple[Number, ...]:
    """`finish(identity, 0)`."""
    evaluate = in_float64()
    zero = evaluate.constant(0, "float")
    with evaluate.xp.errstate(all="ignore"):
        results = evaluate(functions.finish, (*evaluate(functions.identity, (zero,)), zero))
    return tuple(result.item() for result in results)

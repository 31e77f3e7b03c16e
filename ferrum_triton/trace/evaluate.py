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
    "power": operator.pow,
    "quotient": operator.floordiv,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def _sigmoid(xp: ModuleType, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


def _logaddexp(xp: ModuleType, a: Any, b: Any) -> Any:
    """The frameworks' own give other bits in the last few elements of a row."""
    gap = xp.where(a == b, xp.zeros_like(a), -abs(a - b))
    return xp.maximum(a, b) + xp.log1p(xp.exp(gap))


_COMPOSED: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "sigmoid": _sigmoid,
    "logaddexp": _logaddexp,
    "rough_log": lambda xp, x: xp.log(x),
    "x_log_x": lambda xp, x: x * xp.log(x),
}


class Evaluator(NamedTuple):
    xp: ModuleType
    constant: Callable[[Number, Kind], Any]
    convert: Callable[[Any, Any], Any]  # to a kind; or, in a fused function, to the type of that name

    def __call__(self, graph: Graph, arguments: Sequence[Any]) -> Arrays:
        """The results, with the shape of the first argument."""
        shape, results = arguments[0].shape, self.results(graph, arguments.__getitem__)
        return tuple(each if each.shape == shape else self.xp.broadcast_to(each, shape) for each in results)

    def results(self, graph: Graph, argument: Callable[[int], Any]) -> Arrays:
        values: list[Any] = []
        for step, finished in zip(graph.steps, graph.last_reads(), strict=True):
            operands = [values[operand] for operand in step.operands]
            if step.op == "argument":
                values.append(argument(step.value))
            elif step.op == "constant":
                values.append(self.constant(step.value, step.kind))
            elif step.op == "convert":
                values.append(self.convert(operands[0], step.kind))
            elif step.op == "cast":
                values.append(self.convert(self.convert(operands[0], step.value), step.kind))
            elif step.op in _COMPOSED:
                values.append(_COMPOSED[step.op](self.xp, *operands))
            else:
                values.append((_OPERATORS.get(step.op) or getattr(self.xp, step.op))(*operands))
            for each in finished:
                values[each] = None  # frees the array
        return tuple(values[result] for result in graph.results)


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

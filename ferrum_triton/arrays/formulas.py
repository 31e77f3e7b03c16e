"""A formula is arithmetic on small arrays: a function `(lib, *values) -> results`, of arrays and numbers.

It uses Python's operators, and `where`, `sqrt`, `logical_and` and `logical_or` of `lib`. It may branch on
which values are None, and on nothing else. Here it runs on a framework's arrays; Triton traces it instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..core.call import Arrays
from ..core.dtypes import BOOL, INT64, DType, wide
from .interface import Framework

Formula = Callable[..., Arrays]


def evaluate(
    framework: Framework, formula: Formula, values: Sequence[Any], dtypes: Sequence[DType]
) -> Arrays:
    """Floats are computed in float32, or in float64 if any array or result is, and integers in int64.

    The results are new and row-major, and have the shape of the first value, to which the others broadcast.
    """
    x = values[0]
    floats = wide(*(framework.dtype(value) for value in values if hasattr(value, "dtype")), *dtypes)

    def widened(value: Any) -> Any:
        if not hasattr(value, "dtype"):
            return (
                value
                if value is None
                else framework.full(x, (), value, floats if type(value) is float else INT64)
            )
        dtype = framework.dtype(value)
        return value if dtype is BOOL else framework.cast(value, floats if dtype.is_float else INT64)

    results = formula(framework.lib, *map(widened, values))
    return tuple(
        framework.copy(result if result.shape == x.shape else framework.broadcast(result, x.shape), dtype)
        for result, dtype in zip(results, dtypes, strict=True)
    )


def unchanged(lib: Any, array: Any) -> Arrays:
    return (array,)

"""`reduction`: a reduction of the caller's own, for every backend."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import ops
from ..arrays.interface import element_type
from ..core.call import Array
from ..core.dtypes import FLOAT32, FLOAT64
from ..gradients.custom import apply_custom
from ..trace import laws
from ..trace.definition import Definition, element_kind, trace
from ..trace.metal_source import metal_source
from ..trace.triton_source import triton_source
from .spelling import FALSE, NONE, Axis, axis_and_keepdims


class Reduction:
    """What `reduction` returns. It is called as `ft.sum` is, and can be pickled."""

    def __init__(self, definition: Definition) -> None:
        self._definition, self._op = definition, ops.custom(definition)
        self.__name__ = self._op.name

    def __call__(
        self,
        x: Array,
        axis: Axis = NONE,
        *,
        keepdims: bool = FALSE,
        dtype: object = None,
        dim: Axis = NONE,
        keepdim: bool = FALSE,
    ) -> Any:
        """The result over `axis`, or a tuple of several. `dtype` is the type of those that are floats."""
        return apply_custom(self._op, x, *axis_and_keepdims(axis, dim, keepdims, keepdim), dtype)

    def source(self, language: str, dtype: str = "float32") -> str:
        """The code that the kernels run for elements of the type named, in `"triton"` or `"metal"`."""
        if language not in ("triton", "metal"):
            raise ValueError(f"language must be 'triton' or 'metal'; got {language!r}")
        element = element_type(str(dtype).rpartition(".")[2], "the source")
        functions = self._definition.typed(element)
        if language == "triton":
            return triton_source(functions, FLOAT64 if element is FLOAT64 else FLOAT32)
        if element is FLOAT64:
            raise ValueError("Metal has no float64; such an array takes the portable path")
        return metal_source(functions, element_kind(element))

    def __repr__(self) -> str:
        return f"<ferrum_triton.Reduction {self._definition.digest}>"


def reduction(
    *,
    identity: float | Sequence[float],
    combine: Callable[..., Any],
    map: Callable[..., Any] | None = None,
    finish: Callable[..., Any] | None = None,
) -> Reduction:
    """Defines a reduction. Each function runs once, here, over Python's operators and `ft.math`.

    Args:
        identity: the state of no elements: a number, or a tuple of numbers.
        combine: `(a, b) -> state`, commutative and associative.
        map: `(x) -> state` or `(x, index) -> state`, of one element. By default the element is the state.
        finish: `(state)` or `(state, count)` to a result or a tuple of results. By default it is the state.
    """
    definition = trace(identity, map, combine, finish)
    laws.check(definition)
    return Reduction(definition)

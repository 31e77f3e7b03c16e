"""The `Namespace` of real arrays. Under batch invariance, it fixes the order of the framework's sums too."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import formulas, halving
from ..arrays.interface import Framework
from ..core.call import Array, Arrays, Axes, Shape, is_empty, reduced_shape
from ..core.dtypes import DType
from ..core.primitive import Primitive
from ..trace.fused.program import Program
from . import invariance, pipeline
from .fused import fused_op
from .op import Op

# How a framework runs an op so that its transforms can follow: (op, values, axis, keepdims, dtype).
Route = Callable[[Op, Sequence[Any], Any, Any, Any], Arrays]


class ArrayNamespace:
    def __init__(self, framework: Framework, route: Route) -> None:
        self.framework, self.lib, self._route = framework, framework.lib, route
        self.is_lazy = framework.name == "mlx"

    def launch(
        self,
        primitive: Primitive,
        axes: Axes,
        keepdims: bool = True,
        dtype: str | None = None,
        **operands: Any,
    ) -> Arrays:
        return pipeline.launch(primitive, axes, keepdims, dtype, **operands)

    def call(
        self, op: Op, axes: Axes, keepdims: bool = True, dtype: str | None = None, **operands: Any
    ) -> Arrays:
        return self._route(op, op.values(operands), axes, keepdims, dtype)

    def formula(self, formula: formulas.Formula, *values: Any, dtypes: Sequence[DType]) -> Arrays:
        return formulas.evaluate(self.framework, formula, values, dtypes)

    def fuse(self, program: Program, values: Sequence[Any]) -> Arrays:
        return pipeline.prepare(fused_op(program), values, ()).evaluate(values)

    def dtype(self, array: Array) -> DType:
        return self.framework.dtype(array)

    def cast(self, array: Array, dtype: DType) -> Array:
        return self.framework.cast(array, dtype)

    def dense(self, array: Array, dtype: DType) -> Array:
        return self.framework.dense(self.cast(array, dtype))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return self.framework.broadcast(array, shape)

    def full(self, like: Array, shape: Shape, value: float, dtype: DType) -> Array:
        return self.framework.full(like, shape, value, dtype)

    def sum(self, array: Array, axes: Axes) -> Array:
        if axes and invariance.is_on() and not is_empty(array.shape):
            return halving.fold(self.lib, array, axes, operator.add)
        return self.framework.sum(array, axes) if axes else array

    def spread(self, values: Array, shape: Shape, axes: Axes) -> Array:
        """The gradient of a plain broadcast would be the framework's sum."""
        if not (axes and self.framework.may_differentiate() and invariance.is_on()):
            return values
        return halving.spread(self.lib, self.broadcast(values, reduced_shape(shape, axes, True)), shape, axes)

    def take(self, array: Array, index: Array) -> Array:
        return self.framework.take(array, index)

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        if not invariance.is_on() or index.shape[-1] < 2:
            return self.framework.scatter(values, index, length)
        # A GPU would add a row's repeated indexes in any order.
        columns = ((Ellipsis, slice(k, k + 1)) for k in range(index.shape[-1]))
        return functools.reduce(operator.add, (self.scatter(values[k], index[k], length) for k in columns))

    def products_of_others(self, array: Array) -> Array:
        if invariance.is_on():  # on a GPU, the order of torch's cumprod follows the number of rows
            return halving.products_of_others(self.lib, array)
        return self.framework.products_of_others(array)

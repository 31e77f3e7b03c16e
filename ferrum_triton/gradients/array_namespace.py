"""The part of a `Namespace` that NumPy and MLX spell alike."""

from collections.abc import Sequence
from types import ModuleType

from ..arrays import halving
from ..arrays.adapters import framework_of
from ..arrays.interface import element_type
from ..core.call import Array
from ..core.dtypes import DType
from ..runtime import invariance
from .function import Axes


class ArrayNamespace:
    lib: ModuleType

    def dtype(self, array: Array) -> DType:
        return element_type(framework_of(array, "x").dtype_name(array.dtype) or "", "x")

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(getattr(self.lib, dtype.name))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return self.lib.broadcast_to(array, shape)

    def may_differentiate(self) -> bool:
        return True  # an array does not show whether a transform is tracing it

    def dense(self, array: Array) -> Array:
        return array  # MLX hides its strides, and NumPy has no backward

    def full(self, shape: Sequence[int], value: float, dtype: DType, like: Array) -> Array:
        return framework_of(like, "x").full(like, tuple(shape), value, dtype)

    def fill(self, scratch: Array, where: Array, value: float) -> Array:
        return self.lib.where(where, value, scratch)

    def zero_at_zero(self, values: Array, length: Array) -> Array:
        return self.lib.where(length == 0, 0, values)

    def sum(self, array: Array, axes: Axes) -> Array:
        if axes and invariance.is_on() and array.size:
            return halving.fold(self.lib, array, axes, self.lib.add)
        return array.sum(axes, keepdims=True) if axes else array

    def take(self, array: Array, index: Array) -> Array:
        return self.lib.take_along_axis(array, index, -1)

"""MLX, for the portable path. It only builds a graph: nothing here evaluates an array."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType

import mlx.core as mx

from ...arrays.mlx_arrays import mlx_dtype
from ...core.call import Array
from ...core.dtypes import DType
from .array_methods import ArrayMethods
from .library import Axes
from .summation import axis_by_axis, staged_sum


class MLXLibrary(ArrayMethods):
    xp: ModuleType = mx
    is_immutable = True

    def tile_elements(self) -> int:
        return 2**18

    def scope(self) -> AbstractContextManager[object]:
        return mx.stream(mx.cpu)  # Metal has no float64, and memory is shared, so nothing moves

    def plain(self, array: Array) -> Array:
        return array

    def after(self, x: Array, earlier: Sequence[Array]) -> Array:
        return mx.depends(x, list(earlier))

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Array:
        return mx.zeros(shape, mlx_dtype(dtype))

    def constant(self, values: float | Sequence[float], like: Array) -> Array:
        if like.dtype == mx.uint64 and isinstance(values, int) and values >= 2**63:
            return mx.array(values - 2**64, mx.int64).astype(mx.uint64)  # MLX reads integers as int64
        return mx.array(values if isinstance(values, (int, float)) else list(values), like.dtype)

    def convert(self, x: Array, dtype: DType) -> Array:
        return x.astype(mlx_dtype(dtype))

    def store(self, target: Array, index: tuple[slice, ...], values: Array) -> None:
        target[index] = values.astype(target.dtype)

    def exp_in_place(self, scratch: Array) -> Array:
        return mx.exp(scratch)

    def sum(self, x: Array, axes: Axes) -> Array:
        if mx.issubdtype(x.dtype, mx.floating):
            return axis_by_axis(x, axes, staged_sum)
        return x.sum(axes, keepdims=True)

    def argsort(self, x: Array) -> Array:
        return mx.argsort(x).astype(mx.int64)

    def add_at(self, scratch: Array, index: Array, values: Array) -> Array:
        return scratch.at[self._rows_and(index)].add(values)

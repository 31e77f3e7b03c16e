"""MLX, for the portable path. It only builds a graph: nothing here evaluates an array."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType

import mlx.core as mx

from ...call import Array
from ...dtypes import DType
from ...frameworks.mlx_arrays import mlx_dtype
from .library import Axes, Extreme, Library
from .summation import axis_by_axis, staged_sum


class MLXLibrary:
    xp: ModuleType = mx
    has_float64 = True
    widens_half_sums = False
    is_immutable = True

    def tile_elements(self) -> int:
        return 2**18

    def scope(self) -> AbstractContextManager[object]:
        return mx.stream(mx.cpu)  # Metal has no float64, and memory is shared, so nothing moves

    def plain(self, array: Array) -> Array:
        return array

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

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        return mx.where(condition, chosen, other)

    def exp_in_place(self, scratch: Array) -> Array:
        return mx.exp(scratch)

    def sum(self, x: Array, axes: Axes) -> Array:
        if mx.issubdtype(x.dtype, mx.floating):
            return axis_by_axis(x, axes, staged_sum)
        return x.sum(axes, keepdims=True)

    def prod(self, x: Array, axes: Axes) -> Array:
        return x.prod(axes, keepdims=True)

    def any(self, x: Array, axes: Axes) -> Array:
        return x.any(axes, keepdims=True)

    def all(self, x: Array, axes: Axes) -> Array:
        return x.all(axes, keepdims=True)

    def extreme(self, which: Extreme, x: Array, axes: Axes) -> Array:
        return getattr(x, which)(axes, keepdims=True)

    def arg_extreme(self, which: Extreme, x: Array, axis: int) -> Array:
        return getattr(x, f"arg{which}")(axis, keepdims=True).astype(mx.int64)

    def take(self, x: Array, index: Array, axis: int) -> Array:
        return mx.take_along_axis(x, index, axis)


def library_for(device: str) -> Library:
    return MLXLibrary()

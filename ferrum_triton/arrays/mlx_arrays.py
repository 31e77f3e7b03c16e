"""MLX arrays. They are lazy and immutable, and show neither strides nor a device."""

from collections.abc import Hashable

import mlx.core as mx

from ..core.call import Array, ArrayInfo, Shape
from ..core.dtypes import BOOL, DType
from ..layout.strides import dense_strides
from .interface import Framework, element_type

LONGEST_AXIS = 2**31 - 1


def mlx_dtype(dtype: DType) -> mx.Dtype:
    return mx.bool_ if dtype is BOOL else getattr(mx, dtype.name)


class MLXArrays(Framework):
    name, lib = "mlx", mx

    def signature(self, array: Array) -> Hashable:
        return array.shape, (), mx.array, array.dtype, mx.default_device().type

    def describe(self, array: Array, argument: str) -> ArrayInfo:
        dtype, device = element_type(self.dtype_name(array.dtype) or "", argument), mx.default_device()
        return ArrayInfo(self.name, device.type.name, dtype, array.shape, dense_strides(array.shape))

    def dtype_name(self, dtype: object) -> str | None:
        return str(dtype).removeprefix("mlx.core.") if isinstance(dtype, (str, mx.Dtype)) else None

    def full(self, like: Array, shape: Shape, value: float, dtype: DType) -> Array:
        device = mx.cpu if dtype.name == "float64" else None  # Metal has no float64
        return mx.full(shape, value, mlx_dtype(dtype), stream=device)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(mlx_dtype(dtype))

    def take(self, array: Array, index: Array) -> Array:
        """The indices of a top-k follow from x, so MLX would ask for their derivatives."""
        return super().take(array, mx.stop_gradient(index))

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        """MLX's scatter along an axis has every transform, but Python reaches it only as this gradient."""
        zeros = mx.zeros((*index.shape[:-1], length), values.dtype)
        return mx.vjp(lambda array: self.take(array, index), [zeros], [values])[1][0]


MLX = MLXArrays()

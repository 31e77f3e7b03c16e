"""MLX arrays. They are lazy and immutable, and show neither strides nor a device."""

from collections.abc import Hashable

import mlx.core as mx

from ..core.call import Array, ArrayInfo
from ..core.dtypes import BOOL, DType
from ..layout.strides import dense_strides
from .interface import element_type

LONGEST_AXIS = 2**31 - 1


def mlx_dtype(dtype: DType) -> mx.Dtype:
    return mx.bool_ if dtype is BOOL else getattr(mx, dtype.name)


class MLX:
    name = "mlx"

    def signature(self, array: Array, argument: str) -> Hashable:
        return self.name, array.shape, self.dtype_name(array.dtype), mx.default_device().type.name

    def describe(self, array: Array, argument: str) -> ArrayInfo:
        dtype = element_type(self.dtype_name(array.dtype) or "", argument)
        return ArrayInfo(
            self.name, mx.default_device().type.name, dtype, array.shape, dense_strides(array.shape)
        )

    def dtype_name(self, dtype: object) -> str | None:
        return str(dtype).removeprefix("mlx.core.") if isinstance(dtype, (str, mx.Dtype)) else None

    def has_dtype(self, dtype: DType) -> bool:
        return True

    def same_view(self, a: Array, b: Array) -> bool:
        return a is b

    def may_overlap(self, a: Array, b: Array) -> bool:
        return False

    def memory(self, array: Array) -> None:
        return None

    def full(self, like: Array, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        device = mx.cpu if dtype.name == "float64" else None  # Metal has no float64
        return mx.full(shape, value, mlx_dtype(dtype), stream=device)


FRAMEWORK = MLX()

"""NumPy arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..core.call import Array, ArrayInfo
from ..core.dtypes import DType
from ..layout.overlap import Memory
from .interface import element_type


class NumPy:
    name = "numpy"

    def signature(self, array: Array, argument: str) -> Hashable:
        if argument == "out" and not array.flags.writeable:
            raise ValueError("out must be writeable; got a read-only array")
        kind: type = type(array)
        return kind, array.shape, array.strides, array.dtype

    def describe(self, array: Array, argument: str) -> ArrayInfo:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(
                f"{argument} must be a plain array; got a masked array (pass its data, and mask=)"
            )
        dtype = element_type(array.dtype.name, argument)
        # Rounded up: a field of a packed record has strides that are no multiple of its size.
        strides = tuple(-(-stride // dtype.size) for stride in array.strides)
        return ArrayInfo(self.name, "cpu", dtype, array.shape, strides)

    def dtype_name(self, dtype: Any) -> str | None:
        if isinstance(dtype, str):
            return dtype
        try:
            return str(np.dtype(dtype).name)
        except (TypeError, ValueError):
            return None

    def has_dtype(self, dtype: DType) -> bool:
        return dtype.name in np.sctypeDict  # bfloat16 appears once ml_dtypes is imported

    def same_view(self, a: Array, b: Array) -> bool:
        return a is b or self.memory(a) == self.memory(b)

    def may_overlap(self, a: Array, b: Array) -> bool:
        return np.may_share_memory(np.asarray(a), np.asarray(b))

    def memory(self, array: Array) -> Memory:
        array = np.asarray(array)
        return Memory.of(array.__array_interface__["data"][0], array.itemsize, array.shape, array.strides)

    def full(self, like: Array, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return np.full(shape, value, dtype.name)


FRAMEWORK = NumPy()

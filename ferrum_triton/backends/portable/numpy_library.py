"""NumPy, for the portable path."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType

import numpy as np

from ...core.call import Array
from ...core.dtypes import DType
from .array_methods import ArrayMethods
from .library import Axes
from .summation import axis_by_axis, contiguous_run, staged_sum


class NumPyLibrary(ArrayMethods):
    xp: ModuleType = np
    is_immutable = False

    def tile_elements(self) -> int:
        return 2**17

    def scope(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")  # the contract gives every special value a result

    def plain(self, array: Array) -> Array:
        return np.asarray(array)

    def after(self, x: Array, earlier: Sequence[Array]) -> Array:
        return x

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Array:
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        dense = np.empty([shape[axis] for axis in order], dtype.name)
        return dense.transpose([order.index(axis) for axis in range(len(shape))])

    def constant(self, values: float | Sequence[float], like: Array) -> Array:
        return np.array(values, like.dtype)

    def convert(self, x: Array, dtype: DType) -> Array:
        # NumPy would sum an unaligned array a buffer at a time, and not pairwise.
        return x.astype(dtype.name, copy=not x.flags.aligned)

    def store(self, target: Array, index: tuple[slice, ...], values: Array) -> None:
        target[index] = values

    def exp_in_place(self, scratch: Array) -> Array:
        return np.exp(scratch, out=scratch)

    def sum(self, x: Array, axes: Axes) -> Array:
        if x.dtype.kind != "f":
            return x.sum(axes, keepdims=True)
        # NumPy sums pairwise along its inner loop alone. A broadcast axis could take that place.
        broadcast = any(size > 1 and not stride for size, stride in zip(x.shape, x.strides, strict=True))
        run = () if broadcast else contiguous_run(x.shape, x.strides, axes, x.itemsize)
        return axis_by_axis(x.sum(run, keepdims=True) if run else x, axes, staged_sum)

    def argsort(self, x: Array) -> Array:
        return x.argsort(kind="stable").astype(np.int64, copy=False)

    def add_at(self, scratch: Array, index: Array, values: Array) -> Array:
        np.add.at(scratch, self._rows_and(index), values)
        return scratch

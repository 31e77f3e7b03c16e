"""MLX's operations for the rules."""

import functools
from collections.abc import Callable
from types import ModuleType

import mlx.core as mx

from ..arrays import halving
from ..core.call import Array
from ..runtime import invariance
from .array_namespace import ArrayNamespace
from .function import Arrays, Function, Inputs


class MLXNamespace(ArrayNamespace):
    lib: ModuleType = mx

    def __init__(self, call: Callable[[Function, Inputs], Arrays]) -> None:
        self._call = call

    def call(self, function: Function, inputs: Inputs) -> Arrays:
        return self._call(function, inputs)

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        """MLX's scatter along an axis has every transform, but Python reaches it only as this gradient."""
        if index.shape[-1] > 1 and invariance.is_on():  # a GPU would add repeated indexes in any order
            each = (
                self.scatter(values[..., k, None], index[..., k, None], length)
                for k in range(index.shape[-1])
            )
            return functools.reduce(mx.add, each)
        zeros = mx.zeros((*index.shape[:-1], length), values.dtype)
        return mx.vjp(lambda array: self.take(array, index), [zeros], [values])[1][0]

    def products_of_others(self, array: Array) -> Array:
        return halving.products_of_others(mx, array)  # MLX's cumprod lacks some derivatives

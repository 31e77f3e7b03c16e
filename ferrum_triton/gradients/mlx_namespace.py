"""MLX's operations for the rules."""

from collections.abc import Callable
from types import ModuleType

import mlx.core as mx

from ..call import Array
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
        zeros = mx.zeros((*index.shape[:-1], length), values.dtype)
        return mx.vjp(lambda array: self.take(array, index), [zeros], [values])[1][0]

    def products_of_others(self, array: Array) -> Array:
        """A tree of pairs, since MLX's cumprod lacks some derivatives."""
        length = array.shape[-1]
        if length == 1:
            return mx.ones_like(array)
        padded = mx.concatenate([array, mx.ones_like(array[..., : length % 2])], -1)
        left, right = mx.split(padded, 2, -1)
        outside = self.products_of_others(left * right)
        return mx.concatenate([outside * right, outside * left], -1)[..., :length]

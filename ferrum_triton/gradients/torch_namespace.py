"""torch's operations for the rules, but for `call`, which `torch_autograd.py` adds."""

from collections.abc import Sequence
from types import ModuleType

import torch

from ..call import Array
from ..dtypes import DTYPES, DType
from ..frameworks import element_type
from ..frameworks.torch_tensors import torch_dtype
from .function import Axes

_OURS = {torch_dtype(dtype): dtype for dtype in DTYPES.values()}


class TorchOperations:
    lib: ModuleType = torch

    def dtype(self, array: Array) -> DType:
        return _OURS.get(array.dtype) or element_type(str(array.dtype).removeprefix("torch."), "x")

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if _OURS[array.dtype] is dtype else array.to(torch_dtype(dtype))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return array.expand(shape)  # `is_grads_batched` has no rule for broadcast_to

    def dense(self, array: Array) -> Array:
        return array.contiguous()

    def full(self, shape: Sequence[int], value: float, dtype: DType, like: Array) -> Array:
        return like.new_full(shape, value, dtype=torch_dtype(dtype))

    def sum(self, array: Array, axes: Axes) -> Array:
        return array.sum(axes, keepdim=True) if axes else array

    def take(self, array: Array, index: Array) -> Array:
        return array.gather(-1, index)

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        return values.new_zeros((*values.shape[:-1], length)).scatter_add(-1, index, values)

    def products_of_others(self, array: Array) -> Array:
        def before(values: Array) -> Array:
            return torch.nn.functional.pad(values, (1, -1), value=1).cumprod(-1)

        return before(array) * before(array.flip(-1)).flip(-1)

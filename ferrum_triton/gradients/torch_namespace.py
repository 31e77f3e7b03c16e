"""torch's operations for the rules, but for `call`, which `torch_autograd.py` adds."""

from collections.abc import Sequence
from types import ModuleType

import torch

from ..arrays import halving
from ..arrays.interface import element_type
from ..arrays.torch_tensors import torch_dtype
from ..core.call import Array
from ..core.dtypes import DTYPES, DType
from ..runtime import invariance
from .function import Axes, is_empty

_OURS = {torch_dtype(dtype): dtype for dtype in DTYPES.values()}


class TorchOperations:
    lib: ModuleType = torch

    def dtype(self, array: Array) -> DType:
        return _OURS.get(array.dtype) or element_type(str(array.dtype).removeprefix("torch."), "x")

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if _OURS[array.dtype] is dtype else array.to(torch_dtype(dtype))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return array.expand(shape)  # `is_grads_batched` has no rule for broadcast_to

    def may_differentiate(self) -> bool:
        return torch.is_grad_enabled()

    def dense(self, array: Array) -> Array:
        return array.contiguous()

    def full(self, shape: Sequence[int], value: float, dtype: DType, like: Array) -> Array:
        return like.new_full(shape, value, dtype=torch_dtype(dtype))

    def fill(self, scratch: Array, where: Array, value: float) -> Array:
        return scratch.masked_fill_(where, value)  # one launch; `where` takes another to make its scalar

    def zero_at_zero(self, values: Array, length: Array) -> Array:
        return torch.ops.aten.threshold_backward(values, length, 0)  # one launch, where `where` takes three

    def sum(self, array: Array, axes: Axes) -> Array:
        if axes and invariance.is_on() and not is_empty(array.shape):
            return halving.fold(torch, array, axes, torch.add)
        return array.sum(axes, keepdim=True) if axes else array

    def take(self, array: Array, index: Array) -> Array:
        return array.gather(-1, index)

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        total = values.new_zeros((*values.shape[:-1], length))
        if not invariance.is_on():
            return total.scatter_add(-1, index, values)
        for k in range(index.shape[-1]):  # a GPU would add a row's repeated indexes in any order
            total = total.scatter_add(-1, index.narrow(-1, k, 1), values.narrow(-1, k, 1))
        return total

    def products_of_others(self, array: Array) -> Array:
        if invariance.is_on():  # on a GPU, the order of cumprod follows the number of rows
            return halving.products_of_others(torch, array)

        def before(values: Array) -> Array:
            return torch.nn.functional.pad(values, (1, -1), value=1).cumprod(-1)

        return before(array) * before(array.flip(-1)).flip(-1)

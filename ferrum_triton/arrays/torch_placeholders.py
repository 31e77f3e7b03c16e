"""The tensors that torch traces with. They have a shape, which may be symbolic, and no values."""

from collections.abc import Hashable

from ..core.call import Array, ArrayInfo
from .interface import element_type, type_name
from .torch_tensors import Torch


class TorchPlaceholders(Torch):
    def signature(self, array: Array, argument: str) -> Hashable:
        raise TypeError(f"{argument} must be a tensor with storage of its own; got {type_name(array)}")

    def describe(self, array: Array, argument: str) -> ArrayInfo:
        dtype = element_type(self.dtype_name(array.dtype) or "", argument)
        return ArrayInfo(self.name, str(array.device), dtype, tuple(array.shape), array.stride())


FRAMEWORK = TorchPlaceholders()

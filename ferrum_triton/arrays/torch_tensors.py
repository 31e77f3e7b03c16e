"""torch tensors."""

from collections.abc import Hashable

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ..core.call import Array, ArrayInfo
from ..core.dtypes import DType
from ..layout.alignment import VECTOR_BYTES
from ..layout.overlap import Memory
from .interface import element_type, type_name

_modes = torch._C._len_torch_dispatch_stack
in_jit_trace = torch._C._is_tracing


def torch_dtype(dtype: DType) -> torch.dtype:
    result: torch.dtype = getattr(torch, dtype.name)
    return result


class Torch:
    name = "torch"

    def signature(self, array: Array, argument: str) -> Hashable:
        if argument == "out" and array.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("out is an inference tensor, which only torch.inference_mode() may write to")
        try:
            shape, strides, misalignment = array.shape, array.stride(), array.data_ptr() % VECTOR_BYTES
        except RuntimeError:
            raise _not_plain(array, argument) from None
        kind: type = type(array)
        return kind, array.dtype, array.device, shape, strides, misalignment, array.is_neg()

    def describe(self, array: Array, argument: str) -> ArrayInfo:
        wrapper = type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wrapper or array.layout is not torch.strided or array.is_nested:
            raise _not_plain(array, argument)
        dtype = element_type(self.dtype_name(array.dtype) or "", argument)
        misalignment = array.data_ptr() % VECTOR_BYTES
        return ArrayInfo(
            self.name,
            str(array.device),
            dtype,
            tuple(array.shape),
            array.stride(),
            misalignment,
            array.is_neg(),
        )

    def dtype_name(self, dtype: object) -> str | None:
        return str(dtype).removeprefix("torch.") if isinstance(dtype, (str, torch.dtype)) else None

    def has_dtype(self, dtype: DType) -> bool:
        return True

    def same_view(self, a: Array, b: Array) -> bool:
        return a is b or ((a.data_ptr() == b.data_ptr() or a.is_meta) and self.memory(a) == self.memory(b))

    def may_overlap(self, a: Array, b: Array) -> bool:
        """Two storages can hold the same bytes, as after DLPack, so their addresses are compared."""
        first, second = a.untyped_storage(), b.untyped_storage()
        return bool(-second.nbytes() < second.data_ptr() - first.data_ptr() < first.nbytes())

    def memory(self, array: Array) -> Memory | None:
        if array.is_meta:
            return None
        size = array.element_size()
        return Memory.of(array.data_ptr(), size, array.shape, [stride * size for stride in array.stride()])

    def full(self, like: Array, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return torch.full(shape, value, dtype=torch_dtype(dtype), device=like.device)


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether a tracer or a dispatch mode must see our launches, which it would otherwise miss."""
    return _modes() > 0 or type(tensor) is FakeTensor or in_jit_trace()


def _not_plain(tensor: torch.Tensor, argument: str) -> TypeError:
    if tensor.is_nested:
        given = "a nested tensor"
    elif tensor.layout is not torch.strided:
        given = f"layout {tensor.layout}"
    elif type(tensor) is torch.Tensor:
        given = "a tensor without storage"
    else:
        given = type_name(tensor)
    return TypeError(f"{argument} must be a dense, strided tensor with storage of its own; got {given}")


FRAMEWORK = Torch()

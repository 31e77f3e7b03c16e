"""torch tensors."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch

from ..core.call import Array, ArrayInfo, Axes, Shape
from ..core.dtypes import DTYPES, DType
from ..layout.alignment import VECTOR_BYTES
from ..layout.overlap import Memory
from .interface import Framework, element_type, type_name


def torch_dtype(dtype: DType) -> torch.dtype:
    result: torch.dtype = getattr(torch, dtype.name)
    return result


_OURS = {torch_dtype(dtype): dtype for dtype in DTYPES.values()}


class TorchTensors(Framework):
    name, lib = "torch", torch

    def signature(self, array: Array) -> Hashable:
        kind: type = type(array)
        misalignment = array.data_ptr() % VECTOR_BYTES
        return array.shape, array.stride(), kind, array.dtype, array.device, misalignment, array.is_neg()

    def describe(self, array: Array, argument: str) -> ArrayInfo:
        if array.is_nested or array.layout is not torch.strided:
            raise _not_plain(argument, "a nested tensor" if array.is_nested else f"layout {array.layout}")
        dtype = element_type(self.dtype_name(array.dtype) or "", argument)
        return ArrayInfo(self.name, str(array.device), dtype, tuple(array.shape), array.stride())

    def locate(self, array: Array, argument: str) -> ArrayInfo:
        info = self.describe(array, argument)
        if is_wrapper(array):
            raise _not_plain(argument, type_name(array))
        try:
            return replace(info, misalignment=array.data_ptr() % VECTOR_BYTES, negated=array.is_neg())
        except RuntimeError:
            raise _not_plain(argument, "a tensor without storage") from None

    def dtype_name(self, dtype: object) -> str | None:
        return str(dtype).removeprefix("torch.") if isinstance(dtype, (str, torch.dtype)) else None

    def dtype(self, array: Array) -> DType:
        return _OURS.get(array.dtype) or super().dtype(array)

    def check_writable(self, out: Array) -> None:
        if out.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("out is an inference tensor, which only torch.inference_mode() may write to")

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

    def full(self, like: Array, shape: Shape, value: float, dtype: DType) -> Array:
        return like.new_full(shape, value, dtype=torch_dtype(dtype))

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if _OURS[array.dtype] is dtype else array.to(torch_dtype(dtype))

    def copy(self, array: Array, dtype: DType) -> Array:
        return array.to(torch_dtype(dtype), copy=True, memory_format=torch.contiguous_format)

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return array.expand(shape)  # `is_grads_batched` has no rule for broadcast_to

    def dense(self, array: Array) -> Array:
        return array.contiguous()

    def may_differentiate(self) -> bool:
        return torch.is_grad_enabled()

    def sum(self, array: Array, axes: Axes) -> Array:
        return array.sum(axes, keepdim=True)

    def take(self, array: Array, index: Array) -> Array:
        return array.gather(-1, index)

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        return values.new_zeros(()).expand(*values.shape[:-1], length).scatter_add(-1, index, values)

    def products_of_others(self, array: Array) -> Array:
        def before(values: Array) -> Array:
            return torch.nn.functional.pad(values, (1, -1), value=1).cumprod(-1)

        return before(array) * before(array.flip(-1)).flip(-1)


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that gives torch's ops a meaning of its own, and has no memory to read."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def arrived(tensor: Array) -> Array:
    """The result of a collective that may still be running is a wrapper. This waits, and takes it off."""
    return tensor.wait() if hasattr(tensor, "wait") else tensor


def _not_plain(argument: str, given: str) -> TypeError:
    return TypeError(f"{argument} must be a dense, strided tensor with storage of its own; got {given}")


TORCH = TorchTensors()

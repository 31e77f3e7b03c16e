"""torch, for the portable path. Nothing here reads a value, so it runs on any device, meta included."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import torch

from ...arrays.torch_tensors import torch_dtype
from ...core.call import Array
from ...core.dtypes import FLOAT64, DType
from .library import Axes, Extreme
from .summation import axis_by_axis, contiguous_run

# torch stores these types but cannot compare them.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class TorchLibrary:
    xp: ModuleType = torch
    is_immutable = False
    has_fixed_order = False

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self.has_float64 = self.device.type != "mps"
        self.widens_half_sums = self.device.type == "cpu"

    def tile_elements(self) -> int:
        if self.device.type == "cpu":
            return 2**18 * torch.get_num_threads()
        return 2**62 if self.device.type == "meta" else 2**24

    def scope(self) -> AbstractContextManager[object]:
        return nullcontext()

    def plain(self, array: Array) -> Array:
        return array

    def after(self, x: Array, earlier: Sequence[Array]) -> Array:
        return x

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Array:
        return torch.empty_strided(shape, strides, dtype=torch_dtype(dtype), device=self.device)

    def constant(self, values: float | Sequence[float], like: Array) -> Array:
        return torch.tensor(values, dtype=like.dtype, device=like.device)

    def convert(self, x: Array, dtype: DType) -> Array:
        if dtype is FLOAT64 and not self.has_float64:
            x = x.cpu()  # for the variance of wide integers, which float32 would round away
        return x.to(torch_dtype(dtype))

    def store(self, target: Array, index: tuple[slice, ...], values: Array) -> None:
        target[index].copy_(values if values.device == target.device else values.to(target.dtype))

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        if chosen.dtype not in _SIGNED:
            return torch.where(condition, chosen, other)
        signed = _SIGNED[chosen.dtype]
        return torch.where(condition, chosen.view(signed), other.view(signed)).view(chosen.dtype)

    def exp_in_place(self, scratch: Array) -> Array:
        return scratch.exp_()

    def sum(self, x: Array, axes: Axes) -> Array:
        # torch's cascade covers one loop, and it chains the loops of axes that do not merge.
        run = contiguous_run(x.shape, x.stride(), axes, 1)
        return axis_by_axis(x.sum(run, True) if run else x, axes, lambda x, axis: x.sum(axis, True))

    def prod(self, x: Array, axes: Axes) -> Array:
        return axis_by_axis(x, axes, lambda x, axis: x.prod(axis, True))

    def any(self, x: Array, axes: Axes) -> Array:
        return _ordered(x.bool()).amax(axes, True).bool()

    def all(self, x: Array, axes: Axes) -> Array:
        return _ordered(x.bool()).amin(axes, True).bool()

    def extreme(self, which: Extreme, x: Array, axes: Axes) -> Array:
        result = getattr(_ordered(x), f"a{which}")(axes, True)
        return _flip_top_bit(result).view(x.dtype) if x.dtype in _SIGNED else result.view(x.dtype)

    def arg_extreme(self, which: Extreme, x: Array, axis: int) -> Array:
        return getattr(_ordered(x), f"arg{which}")(axis, True)

    def arange(self, start: int, stop: int) -> Array:
        return torch.arange(start, stop, device=self.device)

    def argsort(self, x: Array) -> Array:
        return x.argsort(stable=True)

    def take(self, x: Array, index: Array, axis: int) -> Array:
        if x.dtype in _SIGNED:
            return x.view(_SIGNED[x.dtype]).gather(axis, index).view(x.dtype)
        return x.gather(axis, index)

    def add_at(self, scratch: Array, index: Array, values: Array) -> Array:
        return scratch.scatter_add_(-1, index, values)


def _ordered(x: Array) -> Array:
    """Values in the same order as x's, of a type that torch compares."""
    if x.dtype in _SIGNED:
        return _flip_top_bit(x.view(_SIGNED[x.dtype]))
    return x.view(torch.uint8) if x.dtype is torch.bool else x


def _flip_top_bit(signed: Array) -> Array:
    return signed ^ torch.iinfo(signed.dtype).min

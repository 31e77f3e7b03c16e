"""Moves host arrays into each framework, keeping their layout, and back."""

import importlib.util
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .. import host


def installed(package):
    return importlib.util.find_spec(package) is not None


class Arrays(Protocol):
    framework: str
    dtypes: tuple[str, ...]

    def from_host(self, values): ...

    def to_host(self, array):
        """Also asserts that `array` is of this framework, and on its device."""

    def dtype(self, name):
        """The framework's object for a dtype."""


if installed("ml_dtypes"):
    importlib.import_module("ml_dtypes")  # only then does NumPy know the name bfloat16


class NumPyArrays:
    framework = "numpy"
    dtypes = tuple(name for name in host.DTYPES if name != "bfloat16" or installed("ml_dtypes"))

    def dtype(self, name):
        return np.dtype(name)

    def from_host(self, values):
        buffer, offset, strides = host.storage(values)
        buffer = buffer.astype(self.dtype(host.dtype_name(values)))
        size = buffer.itemsize
        bits = np.lib.stride_tricks.as_strided(
            buffer.view(f"u{size}")[offset:], values.shape, [stride * size for stride in strides]
        )
        return bits.view(buffer.dtype)

    def to_host(self, array):
        assert type(array) is np.ndarray
        return host.array(array, array.dtype.name)


@dataclass(frozen=True)
class TorchArrays:
    device: str = "cpu"
    framework = "torch"
    dtypes = host.DTYPES

    def dtype(self, name):
        return getattr(importlib.import_module("torch"), name)

    def from_host(self, values):
        import torch

        if any(stride < 0 for stride in values.strides):  # torch has no negative strides
            values = values.copy(order="K")
        buffer, offset, strides = host.storage(values)
        tensor = torch.from_numpy(buffer.copy()).to(self.dtype(host.dtype_name(values)), copy=True)
        return tensor.to(self.device).as_strided(values.shape, strides, offset)

    def to_host(self, array):
        import torch

        assert type(array) is torch.Tensor
        assert array.device.type == torch.device(self.device).type
        name, array = str(array.dtype).removeprefix("torch."), array.detach().cpu().resolve_neg()
        return host.array((array.float() if name == "bfloat16" else array).numpy(), name)


class MLXArrays:
    framework = "mlx"
    dtypes = host.DTYPES

    def dtype(self, name):
        return getattr(importlib.import_module("mlx.core"), "bool_" if name == "bool" else name)

    def from_host(self, values):
        import mlx.core as mx

        dtype = self.dtype(host.dtype_name(values))
        if values.size == 0:
            return mx.zeros(values.shape, dtype, stream=mx.cpu)
        flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in values.strides)
        buffer, offset, strides = host.storage(values[(*flips, ...)])
        with mx.stream(mx.cpu):  # Metal has no float64
            view = mx.as_strided(mx.array(buffer, dtype), values.shape, strides, offset)
            return view[flips] if any(stride < 0 for stride in values.strides) else view

    def to_host(self, array):
        import mlx.core as mx

        assert type(array) is mx.array
        name = str(array.dtype).removeprefix("mlx.core.")
        return host.array(array.astype(mx.float32) if name == "bfloat16" else array, name)

"""Runs a routine's launches. All that can be is packed once: a call adds addresses and numbers."""

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from itertools import starmap
from typing import Any, TypeVar

import torch

from ...arrays import torch_private
from ...arrays.torch_private import in_function_mode
from ...arrays.torch_tensors import torch_dtype
from ...core.call import Arrays
from ...core.dtypes import INT64
from ..interface import Routine
from . import driver
from .launch import Kernel, compile_together
from .placeholders import Fixed, Fresh, Given, Leaf, Number, Pointer, leaves
from .tiling import WARP

_Kind = TypeVar("_Kind")

# `struct` codes. In its native mode, a number too large for float32 becomes infinite, as in C.
_CODES = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}
_CELL = 8  # bytes that hold any one parameter

# Triton ends every kernel's parameters with two pointers to scratch memory, which ours do not use.
_NO_SCRATCH = Fixed(INT64, 0)

_address = torch.Tensor.data_ptr


def parameters(kernel: Kernel) -> list[Leaf]:
    """What the compiled kernel takes: tuples are flattened, and constexprs are gone."""
    return [*leaves(kernel.arguments), _NO_SCRATCH, _NO_SCRATCH]


def code(leaf: Leaf) -> str:
    return "Q" if isinstance(leaf, Pointer) else _CODES[leaf.dtype.name]


def _cells(held: Sequence[Leaf]) -> struct.Struct:
    return struct.Struct("".join(f"{code(leaf)}0q" for leaf in held))  # "0q" pads to a cell


class Launcher:
    """Making one compiles and loads the kernels."""

    def __init__(self, kernels: Sequence[Kernel], results: Sequence[Fresh], place: torch.device) -> None:
        device = place.index
        self._kernels, self._place, self._device = kernels, place, device
        self._has_other_devices = torch.cuda.device_count() > 1
        compile_together(kernels)
        with torch.cuda.device(device):
            self._handles = [kernel.handle(device) for kernel in kernels]

        used = dict.fromkeys([*results, *(leaf for kernel in kernels for leaf in parameters(kernel))])

        def each(kind: type[_Kind]) -> list[_Kind]:
            return [leaf for leaf in used if isinstance(leaf, kind)]

        fresh, given, self._numbers, self._fixed = each(Fresh), each(Given), each(Number), each(Fixed)
        self._layouts = [(tuple(leaf.shape), tuple(leaf.strides), torch_dtype(leaf.dtype)) for leaf in fresh]
        self._zeroed = [position for position, leaf in enumerate(fresh) if leaf.zeroed]
        self._given, self._result_count = [leaf.field for leaf in given], len(results)
        self._varying: list[Leaf] = [*fresh, *given, *self._numbers]
        self._fill = _cells(self._varying).pack_into
        self._idle = [self._pack()]

        self._launch = driver.library().cuLaunchKernelEx
        self._current_stream, self._allocate = (
            torch_private.cuda_stream_reader(),
            torch_private.cuda_allocator(),
        )

    def routine(self) -> Routine:
        return self.run

    def _allocate_visibly(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Any:
        """For a `TorchFunctionMode`, such as the one that poisons the outputs of a config under test."""
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._place)

    def _pack(self) -> tuple[Any, list[Any]]:
        """A cell for each value, the varying ones first, and the driver's arguments, which point at them."""
        held = [*self._varying, *self._fixed]
        cells = ctypes.create_string_buffer(_CELL * len(held))
        values = [leaf.value for leaf in self._fixed]
        _cells(self._fixed).pack_into(cells, _CELL * len(self._varying), *values)
        addresses = {leaf: ctypes.addressof(cells) + _CELL * cell for cell, leaf in enumerate(held)}
        launches = []
        for kernel, handle in zip(self._kernels, self._handles, strict=True):
            shared_bytes = kernel.binary().shared_bytes
            sizes = kernel.programs, WARP * kernel.warps, shared_bytes
            config = driver.launch_config(*sizes, kernel.overlaps, kernel.cluster)
            taken = [addresses[leaf] for leaf in parameters(kernel)]
            table = (ctypes.c_void_p * len(taken))(*taken)
            function = ctypes.c_void_p.from_param(handle.value)  # or each launch would convert it
            launches.append(
                (kernel.name, config, (ctypes.byref(config), function, ctypes.byref(table), None))
            )
        return cells, launches

    def run(self, values: Any) -> Arrays:
        device = self._device
        # Kernels launch on the current device, whichever device their tensors are on.
        if self._has_other_devices and torch_private.cuda_device() != device:
            with torch.cuda.device(device):
                return self.run(values)

        # The driver has copied the cells by the time it returns. Until then, no other thread may have them.
        try:
            packed = self._idle.pop()
        except IndexError:
            packed = self._pack()
        cells, launches = packed
        # This holds the workspaces until they are launched.
        fresh = tuple(
            starmap(self._allocate_visibly if in_function_mode() else self._allocate, self._layouts)
        )
        for position in self._zeroed:
            fresh[position].zero_()
        varying: list[float] = [*map(_address, fresh)]
        for slot in self._given:
            varying.append(values[slot].data_ptr())
        for number in self._numbers:
            varying.append(number.of(values[number.field]))
        self._fill(cells, 0, *varying)
        stream = self._current_stream(device)
        for name, config, arguments in launches:
            config.stream = stream
            if status := self._launch(*arguments):
                driver.recover(status, arguments, name, device)
        self._idle.append(packed)
        return fresh[: self._result_count]


def interpret(
    kernels: Sequence[Kernel], results: Sequence[Fresh], place: torch.device, values: Any
) -> Arrays:
    """What a `Launcher` does, in Triton's interpreter."""

    @cache
    def value_of(leaf: Leaf) -> Any:
        if isinstance(leaf, Given):
            return values[leaf.field]
        if isinstance(leaf, Fresh):
            array = torch.empty_strided(leaf.shape, leaf.strides, dtype=torch_dtype(leaf.dtype), device=place)
            return array.zero_() if leaf.zeroed else array
        number = leaf.of(values[leaf.field]) if isinstance(leaf, Number) else leaf.value
        return float(number) if leaf.dtype.is_float else number

    for kernel in kernels:
        kernel.interpret(value_of)
    return tuple(map(value_of, results))

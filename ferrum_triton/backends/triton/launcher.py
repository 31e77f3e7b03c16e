"""Runs a blueprint on a GPU. All that can be is packed once: a call adds addresses and numbers."""

import ctypes
import struct
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch

from ...arrays import torch_private
from ...arrays.torch_private import in_function_mode
from ...arrays.torch_tensors import torch_dtype
from ...core.call import Arrays
from ...core.dtypes import DType
from ..interface import Routine
from . import driver
from .blueprint import Blueprint, left_of
from .torch_views import around

# `struct` codes. In its native mode, a number too large for float32 becomes infinite, as in C.
CODES = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}
_CELL = 8  # bytes that hold any one parameter

SCRATCH_POINTERS = 2  # Triton ends every kernel's parameters with so many, which ours do not use

_address = torch.Tensor.data_ptr


class Launcher:
    """It serves every size, and every device of the kind that it was compiled for."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.may_be_refused = any(launch.cluster > 1 for launch in blueprint.launches)
        self._loaded: dict[str, _Loaded] = {}

    def routine(self, sizes: Any, device: str) -> Routine:
        if not self.blueprint.launches:
            return around(self.blueprint, sizes, lambda values: ())
        loaded = self._loaded.get(device)
        if loaded is None:
            loaded = self._loaded[device] = _Loaded(self.blueprint, torch.device(device))
        return around(self.blueprint, sizes, partial(loaded.run, sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        return Launcher, (self.blueprint,)


def _cells(pointers: int, dtypes: Iterable[DType]) -> struct.Struct:
    return struct.Struct("Q" * pointers + "".join(f"{CODES[dtype.name]}0q" for dtype in dtypes))  # "0q" pads


class _Packed:
    """The cells, and the driver's arguments, which point at them."""

    def __init__(self, blueprint: Blueprint, handles: Sequence[ctypes.c_void_p], cell_count: int) -> None:
        self.cells = ctypes.create_string_buffer(_CELL * (cell_count + 1))  # the last stays 0
        self.sizes: Any = None  # those that it holds
        self.stream: int | None = None
        self.configs, self.launches = [], []
        for launch, handle in zip(blueprint.launches, handles, strict=True):
            config = driver.launch_config(
                launch.threads, launch.kernel.shared_bytes, launch.overlaps, launch.cluster
            )
            taken = [
                ctypes.addressof(self.cells) + _CELL * cell
                for cell in (*launch.cells, *[cell_count] * SCRATCH_POINTERS)
            ]
            table = (ctypes.c_void_p * len(taken))(*taken)
            function = ctypes.c_void_p.from_param(handle.value)  # or each launch would convert it
            self.configs.append(config)
            self.launches.append((ctypes.byref(config), function, ctypes.byref(table), None))


class _Loaded:
    """A blueprint's kernels on one device."""

    def __init__(self, blueprint: Blueprint, place: torch.device) -> None:
        self._blueprint, self._place, self._device = blueprint, place, place.index or 0
        self._has_other_devices = torch.cuda.device_count() > 1
        with torch.cuda.device(self._device):
            self._handles = [
                driver.load(each.kernel, self._device, each.cluster) for each in blueprint.launches
            ]
        self._dtypes = [torch_dtype(dtype) for dtype in blueprint.allocated]
        self._zeroed, self._given, self._results = blueprint.zeroed, blueprint.given, blueprint.results
        self._numbers = [slot for slot, _ in blueprint.numbers]
        pointers = len(blueprint.allocated) + len(blueprint.pooled) + len(blueprint.given)
        self._one_in_one_out = (len(self._given), pointers, self._zeroed, self._numbers) == (1, 2, (), [])
        varying, fixed = (
            _cells(pointers, (dtype for _, dtype in blueprint.numbers)),
            _cells(0, blueprint.fixed),
        )
        self._fill, self._fill_fixed, self._fixed_start = varying.pack_into, fixed.pack_into, varying.size
        self._pack = partial(_Packed, blueprint, self._handles, (varying.size + fixed.size) // _CELL)
        self._idle = [self._pack()]
        self._launch = driver.library().cuLaunchKernelEx
        self._current_stream, self._allocate = (
            torch_private.cuda_stream_reader(),
            torch_private.cuda_allocator(),
        )

    def _allocate_visibly(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Any:
        """For a `TorchFunctionMode`, such as the one that poisons the outputs of a config under test."""
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._place)

    def run(self, sizes: Any, values: Any) -> Arrays:
        device = self._device
        # Kernels launch on the current device, whichever device their tensors are on.
        if self._has_other_devices and torch_private.cuda_device() != device:
            with torch.cuda.device(device):
                return self.run(sizes, values)

        shapes, strides, offsets, taken_from, fixed, programs, _ = sizes
        allocate = self._allocate_visibly if in_function_mode() else self._allocate
        if self._one_in_one_out:  # most calls, for which the loops below would cost a tenth more
            result = allocate(shapes[0], strides[0], self._dtypes[0])
            allocated: Arrays = (result,)
            varying: Any = result.data_ptr(), values[self._given[0]].data_ptr()
        else:
            allocated = (*map(allocate, shapes, strides, self._dtypes),)  # held until they are launched
            for place in self._zeroed:
                allocated[place].zero_()
            varying = [*map(_address, allocated)]
            if offsets:
                varying += map(varying[-1].__add__, offsets)
            for slot in self._given:
                varying.append(values[slot].data_ptr())
            if taken_from:
                varying += map(left_of, taken_from, map(values.__getitem__, self._numbers))

        # The driver has copied the cells by the time it returns. Until then, no other thread may have them.
        try:
            packed = self._idle.pop()
        except IndexError:
            packed = self._pack()
        self._fill(packed.cells, 0, *varying)
        stream = self._current_stream(device)
        if packed.sizes is not sizes or packed.stream != stream:
            self._fill_fixed(packed.cells, self._fixed_start, *fixed)
            for config, count in zip(packed.configs, programs, strict=True):
                config.programs, config.stream = count, stream
            packed.sizes, packed.stream = sizes, stream
        for arguments in packed.launches:
            if status := self._launch(*arguments):
                name = self._blueprint.launches[packed.launches.index(arguments)].kernel.name
                driver.recover(status, arguments, name, device)
        self._idle.append(packed)
        return allocated[: self._results]

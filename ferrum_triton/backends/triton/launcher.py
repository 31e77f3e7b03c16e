"""Runs a program's launches on a GPU. All that can be is packed once: a call adds addresses and numbers."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import torch

from ...arrays.torch_tensors import torch_dtype
from ...core.call import Operands
from ...core.dtypes import INT64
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

_in_function_mode = torch._C._is_torch_function_mode_enabled


def parameters(kernel: Kernel) -> list[Leaf]:
    """What the compiled kernel takes: tuples are flattened, and constexprs are gone."""
    return [*leaves(kernel.arguments), _NO_SCRATCH, _NO_SCRATCH]


def code(leaf: Leaf) -> str:
    return "Q" if isinstance(leaf, Pointer) else _CODES[leaf.dtype.name]


def _cells(held: Sequence[Leaf]) -> struct.Struct:
    return struct.Struct("".join(f"{code(leaf)}0q" for leaf in held))  # "0q" pads to a cell


class Launcher:
    """Making one compiles and loads the kernels."""

    def __init__(self, kernels: Sequence[Kernel], results: Sequence[Pointer], place: torch.device) -> None:
        device = place.index
        self._kernels, self._place, self._device = kernels, place, device
        self._has_other_devices = torch.cuda.device_count() > 1
        compile_together(kernels)
        with torch.cuda.device(device):
            self._handles = [kernel.handle(device) for kernel in kernels]

        used = dict.fromkeys([*results, *(leaf for kernel in kernels for leaf in parameters(kernel))])

        def each(kind: type[_Kind]) -> list[_Kind]:
            return [leaf for leaf in used if isinstance(leaf, kind)]

        fresh, given, numbers = each(Fresh), each(Given), each(Number)
        self._layouts = [(tuple(leaf.shape), tuple(leaf.strides), torch_dtype(leaf.dtype)) for leaf in fresh]
        self._zeroed = [position for position, leaf in enumerate(fresh) if leaf.zeroed]
        self._arrays = [attrgetter(leaf.field) for leaf in given]
        self._numbers = [leaf.read for leaf in numbers]
        self._result_count = sum(isinstance(leaf, Fresh) for leaf in results)
        self._varying: list[Leaf] = [*fresh, *given, *numbers]
        # The usual program makes one result from x, and its calls skip the loops that gather anything else.
        reads_x_alone = [leaf.field for leaf in given] == ["x"] and not numbers
        self._is_simple = reads_x_alone and len(fresh) == self._result_count == 1 and not self._zeroed
        self._fixed = each(Fixed)
        self._fill = _cells(self._varying).pack_into
        self._idle = [self._pack()]

        self._launch = driver.library().cuLaunchKernelEx
        self._current_stream = torch._C._cuda_getCurrentRawStream
        # What Inductor's code allocates with. It skips torch's dispatcher, and takes the current device.
        self._allocate = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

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

    def run(self, operands: Operands) -> Any:
        device = self._device
        # Kernels launch on the current device, whichever device their tensors are on.
        if self._has_other_devices and torch._C._cuda_getDevice() != device:
            with torch.cuda.device(device):
                return self.run(operands)

        # The driver has copied the cells by the time it returns. Until then, no other thread may have them.
        try:
            packed = self._idle.pop()
        except IndexError:
            packed = self._pack()
        cells, launches = packed
        allocate = self._allocate_visibly if _in_function_mode() else self._allocate
        if self._is_simple:
            result = allocate(*self._layouts[0])
            self._fill(cells, 0, result.data_ptr(), operands.x.data_ptr())
        else:
            fresh = self._gather(operands, allocate, cells)  # holds the workspaces until they are launched
            result = fresh[0] if self._result_count == 1 else tuple(fresh[: self._result_count])
        stream = self._current_stream(device)
        for name, config, arguments in launches:
            config.stream = stream
            if status := self._launch(*arguments):
                driver.recover(status, arguments, name, device)
        self._idle.append(packed)
        return result

    def _gather(self, operands: Operands, allocate: Callable[..., Any], cells: Any) -> list[Any]:
        """Fills the cells that vary, and gives the fresh arrays."""
        # Plain loops: each comprehension would cost as much as the work in it.
        fresh, values = [], []
        for layout in self._layouts:
            array = allocate(*layout)
            fresh.append(array)
            values.append(array.data_ptr())
        for position in self._zeroed:
            fresh[position].zero_()
        for read in self._arrays:
            values.append(read(operands).data_ptr())
        for read_number in self._numbers:
            values.append(read_number(operands))
        self._fill(cells, 0, *values)
        return fresh

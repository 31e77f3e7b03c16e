"""Runs one dispatch on the runtime, over the very memory of its MLX inputs."""

import ctypes
import math
from ctypes import c_char, c_char_p, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.lib.stride_tricks import as_strided

from ferrum_triton.layout.strides import offset_range

from . import toolchain
from .accesses import RECORD, Accesses
from .kernel_source import translate

_INPUT, _OUTPUT = range(2)
_MAX_DECLARATIONS = 16
_MAX_THREADS = 1024
_MAX_BUFFERS = 31
_MAX_NUMPY_RANK = 32
_LOG_CAPACITY = 1 << 24

# Optimising a kernel takes about as long as running it unoptimised over this many elements or threads.
_WORTH_OPTIMISING = 1 << 21


class KernelFault(AssertionError):
    """A kernel did something that is undefined on a GPU."""


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("start", c_void_p),
        ("bytes", c_uint64),
        ("element_size", c_uint32),
        ("space", c_uint32),
        ("in_view", c_void_p),
        ("history", c_void_p),
    )


class _Counts(ctypes.Structure):
    _fields_ = (("exponentials", c_uint64), ("shuffles", c_uint64), ("simd_reductions", c_uint64))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arguments", ctypes.POINTER(c_uint64)),
        ("buffers", ctypes.POINTER(_Buffer)),
        ("buffer_count", c_uint32),
        ("grid", c_uint32 * 3),
        ("threadgroup", c_uint32 * 3),
        ("flushes", c_uint32),
        ("counts", _Counts),
        ("log", c_void_p),
        ("log_capacity", c_uint64),
        ("log_length", c_uint64),
        ("fault", c_char * 256),
    )


class _Memory(NamedTuple):
    """A view's extent, and which elements of it belong to the view where not all do."""

    view: np.ndarray
    low: int
    length: int
    in_view: np.ndarray | None

    @classmethod
    def of(cls, view):
        strides = _element_strides(view)
        low, high = offset_range(view.shape, strides)
        moving = [(size, stride) for size, stride in zip(view.shape, strides, strict=True) if stride]
        in_view = None
        if not view.flags.forc:
            in_view = np.zeros(high - low + 1, np.uint8)
            as_strided(in_view[-low:], [size for size, _ in moving], [stride for _, stride in moving])[
                ...
            ] = 1
        return cls(view, low, high - low + 1, in_view)

    def buffer(self, name, space):
        size = self.view.itemsize
        gaps = None if self.in_view is None else self.in_view.ctypes.data
        return _Buffer(
            name.encode(), self.view.ctypes.data + self.low * size, self.length * size, size, space, gaps
        )


def _element_strides(view):
    return [stride // view.itemsize for stride in view.strides]


class _BufferView(ctypes.Structure):
    """The start of CPython's Py_buffer, with room for the rest."""

    _fields_ = (("address", c_void_p), ("rest", c_uint64 * 15))


def _bits(array):
    """An MLX array's memory as unsigned integers, with its true strides. NumPy alone cannot view bfloat16."""
    view, exported = memoryview(array), _BufferView()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), ctypes.byref(exported), 0x11C)  # FULL_RO
    first = np.frombuffer((c_char * view.itemsize).from_address(exported.address), f"u{view.itemsize}")
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(exported))
    return as_strided(first, view.shape, view.strides)


def run(dispatch, inputs, outputs, record, ieee):
    """The output arrays, and the `Accesses` if they were recorded.

    `inputs` maps names to MLX arrays, and `outputs` names to a shape and a dtype.
    """
    kernel = translate(dispatch.source)
    if math.prod(dispatch.threadgroup) > _MAX_THREADS or not all(dispatch.grid):
        raise KernelFault(f"{dispatch.name}: Metal cannot launch {dispatch.grid} in {dispatch.threadgroup}")
    if len(kernel.buffers) > _MAX_BUFFERS:
        raise KernelFault(f"{dispatch.name}: too many buffers; Metal binds {_MAX_BUFFERS}")

    views = {name: np.empty(math.prod(shape), f"u{dtype.size}") for name, (shape, dtype) in outputs.items()}
    for name, array in inputs.items():
        shown = [axis for axis, size in enumerate(array.shape) if size > 1 or array.ndim <= _MAX_NUMPY_RANK]
        view = views[name] = _bits(array if len(shown) == array.ndim else array.squeeze())
        views[f"{name}_shape"] = np.array(array.shape, np.int32)
        views[f"{name}_strides"] = np.zeros(array.ndim, np.int64)
        views[f"{name}_strides"][shown] = _element_strides(view)
        views[f"{name}_ndim"] = np.array(array.ndim, np.int32)
    memories = {name: _Memory.of(views[name]) for name in kernel.buffers}
    buffers = [
        memory.buffer(name, _OUTPUT if name in outputs else _INPUT) for name, memory in memories.items()
    ]

    work = max(*(view.size for view in views.values()), 8 * math.prod(dispatch.grid))
    entry = toolchain.compile_kernel(kernel.with_entry(), work >= _WORTH_OPTIMISING and not record, ieee)
    log = np.empty(_LOG_CAPACITY if record else 0, RECORD)
    launch = _Launch(
        ctypes.cast(entry, c_void_p),
        (c_uint64 * len(buffers))(*(views[name].ctypes.data for name in kernel.buffers)),
        (_Buffer * (len(buffers) + _MAX_DECLARATIONS))(*buffers),
        len(buffers),
        dispatch.grid,
        tuple(map(min, dispatch.threadgroup, dispatch.grid)),
        not ieee,
        _Counts(),
        log.ctypes.data if record else None,
        len(log),
    )
    toolchain.runtime().emulator_run(ctypes.byref(launch))
    if launch.fault:
        raise KernelFault(f"{dispatch.name}: {launch.fault.decode()}")

    results = [mx.array(views[name]).view(dtype).reshape(shape) for name, (shape, dtype) in outputs.items()]
    sizes = {name: (memory.view.itemsize, memory.length) for name, memory in memories.items()}
    return results, Accesses(
        dispatch, sizes, log[: launch.log_length].copy(), launch.counts
    ) if record else None

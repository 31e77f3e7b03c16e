"""The few calls that we make to the CUDA driver. The names and numbers are those of `cuda.h`.

Triton's own launcher is C that it compiles on first use, and that parses every argument on every launch.
"""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any, NamedTuple

from ...core.errors import BackendError

_LIBRARY = "libcuda.so.1"
_CLUSTER_DIMENSION = 4
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
_CACHE_PREFER_SHARED = 1
_SHARED_BYTES_UNASKED = 48 * 1024
_CLUSTER_UNASKED = 8


class Binary(NamedTuple):
    """A compiled kernel. It is plain data, which one process can make for another."""

    name: str
    cubin: bytes
    shared_bytes: int


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_LaunchAttribute)),
        ("attribute_count", c_uint),
    )


def launch_config(
    programs: int, threads: int, shared_bytes: int, overlaps: bool, cluster: int
) -> LaunchConfig:
    asked = [_LaunchAttribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,))] if overlaps else []
    if cluster > 1:
        asked.append(_LaunchAttribute(_CLUSTER_DIMENSION, 0, (cluster, 1, 1)))
    attributes = (_LaunchAttribute * len(asked))(*asked)
    return LaunchConfig((programs, 1, 1), (threads, 1, 1), shared_bytes, None, attributes, len(asked))


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions declare no argument types, which would slow a launch: pass handles as ctypes objects."""
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise BackendError(f"the CUDA driver could not be loaded: {error}") from error


def load(binary: Binary, device: int, cluster: int) -> c_void_p:
    """The kernel's handle on the current device, which must be `device`. It stays loaded for good."""
    cuda, module, function = library(), c_void_p(), c_void_p()
    doing = f"load {binary.name}"
    _bind_context(device)
    _check(cuda.cuModuleLoadData(byref(module), binary.cubin), doing)
    _check(cuda.cuModuleGetFunction(byref(function), module, binary.name.encode()), doing)
    if binary.shared_bytes > _SHARED_BYTES_UNASKED:
        doing = f"give {binary.name} {binary.shared_bytes} bytes of shared memory"
        _check(cuda.cuFuncSetCacheConfig(function, _CACHE_PREFER_SHARED), doing)
        _check(cuda.cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, binary.shared_bytes), doing)
    if cluster > _CLUSTER_UNASKED:
        doing = f"allow {binary.name} clusters of {cluster}"
        _check(cuda.cuFuncSetAttribute(function, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1), doing)
    return function


def recover(status: int, arguments: tuple[Any, ...], name: str, device: int) -> None:
    """Follows a failed `cuLaunchKernelEx(*arguments)`, and raises unless the thread only lacked a context.

    Asking for the context before each launch would cost every call what a new thread needs once.
    """
    if _bind_context(device):
        status = library().cuLaunchKernelEx(*arguments)
    _check(status, f"launch {name}")


def _bind_context(device: int) -> bool:
    """Gives this thread the context that torch uses, if it has none, and says whether it did."""
    cuda, context, handle = library(), c_void_p(), c_int()
    doing = f"use device {device}"
    _check(cuda.cuCtxGetCurrent(byref(context)), doing)
    if context:
        return False
    _check(cuda.cuDeviceGet(byref(handle), device), doing)
    _check(cuda.cuDevicePrimaryCtxRetain(byref(context), handle), doing)
    _check(cuda.cuCtxSetCurrent(context), doing)
    return True


def _check(status: int, doing: str) -> None:
    if status:
        text = c_char_p()
        library().cuGetErrorString(status, byref(text))
        cause = text.value.decode() if text.value else "unknown error"
        raise RuntimeError(f"CUDA could not {doing}: {cause} (error {status})")

"""Lets the GPU's launch path run on CPU tensors, against the driver in `fake_cuda.c`."""

import contextlib
import ctypes
import functools
import importlib.util
import subprocess
from pathlib import Path
from unittest import mock

import torch

from ferrum_triton.backends import selection
from ferrum_triton.backends.triton import backend, driver, launch, link
from ferrum_triton.runtime import pipeline

from .problems import GPUS, parameter_codes

STREAM = 2**40 + 8  # a handle that no C int holds


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("grid", "block", "shared", "stream", "overlaps", "cluster")),
        ("count", ctypes.c_uint64),
        ("cells", ctypes.c_uint64 * 96),
    )


def build(folder):
    headers = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    source, library = Path(__file__).with_suffix(".c"), Path(folder) / "libfake_cuda.so"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", f"-I{headers}", source, "-o", library], check=True)
    return ctypes.CDLL(library)


def take_launches(cuda):
    """Those since it was last called."""
    count = ctypes.c_int.in_dll(cuda, "launched")
    launches = [Launch.from_buffer_copy(each) for each in (Launch * count.value).in_dll(cuda, "launches")]
    count.value = 0
    return launches


def _binary(kernel):
    image = bytes([len(parameter_codes(kernel))]) + repr(kernel.key).encode()
    return launch._binaries.setdefault(kernel.key, driver.Binary(kernel.name, image, 512))


def compilations():
    """How many there would have been."""
    return len(launch._binaries)


@contextlib.contextmanager
def installed(cuda):
    """Calls on CPU tensors are then planned for an H100. Nothing is compiled."""
    guards = torch._C._dynamo.guards
    with (
        mock.patch.multiple(driver, library=lambda: cuda, load=functools.cache(driver.load.__wrapped__)),
        mock.patch.object(launch.Kernel, "binary", _binary),
        mock.patch.object(launch, "_binaries", {}),
        mock.patch.object(link, "INTERPRETED", False),
        mock.patch.multiple(selection, interpreting=lambda: True),
        mock.patch.multiple(backend.TritonBackend, device=lambda *_: GPUS[90]),
        mock.patch.multiple(pipeline, _cache={}, _decided=[]),
        mock.patch.object(guards, "_empty_strided_cuda", guards._empty_strided_cpu),
        mock.patch.multiple(torch._C, create=True, _cuda_getCurrentRawStream={0: STREAM}.get),
        mock.patch.multiple(torch.cuda, device=contextlib.nullcontext, device_count=lambda: 1),
    ):
        take_launches(cuda)
        yield

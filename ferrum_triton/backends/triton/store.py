"""Keeps templates and their kernels in Triton's cache folder, so that a later process need not import Triton.

Like that cache, and like Python's own, these files are code: only their owner may be able to write them.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ...core.environment import interpreting
from .driver import Binary

_PACKAGE = Path(__file__).parents[2]
_COMPILER_VARIABLES = ("TRITON_", "PTXAS_", "DISABLE_", "LLVM_", "MLIR_")
_NEVER_REUSED = ("TRITON_ALWAYS_COMPILE", "TRITON_KERNEL_OVERRIDE", "TRITON_KERNEL_DUMP")


def store_for(family: str, device: str) -> "DiskStore | None":
    """`family` is all that decides a template, but for the sizes, the GPU and the code."""
    if interpreting() or any(map(os.environ.get, _NEVER_REUSED)):
        return None
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    root = Path(os.environ.get("TRITON_CACHE_DIR") or Path(home, ".triton", "cache"), "ferrum")
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_COMPILER_VARIABLES))
    return DiskStore(root, _digest(f"{family} {_gpu(device)} {_code()} {settings}".encode()))


class DiskStore:
    def __init__(self, root: Path, family: str) -> None:
        self._root, self._family = root, family

    def load(self, place: str) -> Any:
        """None if it is not there, or is damaged: it is then made and saved again."""
        with contextlib.suppress(Exception), self._path(place).open("rb") as file:
            return _Reader(file, self._root).load()
        return None

    def save(self, place: str, template: Any) -> None:
        with contextlib.suppress(OSError):  # a folder that cannot be written costs only time
            _write(self._path(place), lambda file: _Writer(file, self._root).dump(template))

    def _path(self, place: str) -> Path:
        return self._root / _digest(f"{self._family} {place}".encode())


class _Writer(pickle.Pickler):
    """Many templates share a kernel, so each kernel has a file of its own."""

    def __init__(self, file: BinaryIO, root: Path) -> None:
        super().__init__(file)
        self._root = root

    def persistent_id(self, item: Any) -> tuple[str, str, int] | None:
        if not isinstance(item, Binary):
            return None
        digest = _digest(item.cubin)
        _write(self._root / f"{digest}.cubin", lambda file: file.write(item.cubin))
        return item.name, digest, item.shared_bytes


class _Reader(pickle.Unpickler):
    def __init__(self, file: BinaryIO, root: Path) -> None:
        super().__init__(file)
        self._root = root

    def persistent_load(self, saved: tuple[str, str, int]) -> Binary:
        name, digest, shared_bytes = saved
        cubin = (self._root / f"{digest}.cubin").read_bytes()
        if _digest(cubin) != digest:
            raise pickle.UnpicklingError(f"{name} is damaged")
        return Binary(name, cubin, shared_bytes)


def _write(path: Path, fill: Callable[[Any], object]) -> None:
    """Whole or not at all, since other processes may be reading."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        fill(file)
    os.replace(file.name, path)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@functools.cache
def _gpu(device: str) -> tuple[object, ...]:
    gpu = torch.cuda.get_device_properties(device)
    return gpu.name, gpu.multi_processor_count, gpu.major, gpu.minor


@functools.cache
def _code() -> str:
    """Changes with our source, Triton or Python. It trusts sizes and times, as Python does for a .pyc."""
    spec = importlib.util.find_spec("triton")
    triton = Path(spec.origin).parent if spec and spec.origin else _PACKAGE
    files = sorted([*_PACKAGE.rglob("*.py"), triton / "__init__.py", *triton.glob("_C/libtriton*")])
    stamps = [(str(file), (facts := file.stat()).st_size, facts.st_mtime_ns) for file in files]
    return _digest(f"{sys.version} {stamps}".encode())

"""Where Metal kernels run in these tests: on an Apple GPU if there is one, else in the emulator."""

import functools
import importlib
import platform
from contextlib import nullcontext
from pathlib import Path

from ..targets import installed


def is_real():
    return installed("mlx") and importlib.import_module("mlx.core").metal.is_available()


@functools.cache
def emulator_unavailable():
    """Why the emulator cannot run here, or None."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the Metal emulator runs only on x86-64 Linux"
    if not {"fma", "f16c"} <= set(Path("/proc/cpuinfo").read_text().split()):
        return "the Metal emulator needs a processor with FMA and F16C"
    missing = [package for package in ("mlx", "ziglang", "filelock") if not installed(package)]
    return f"the Metal emulator needs {' and '.join(missing)}" if missing else None


def unavailable():
    """Why no Metal kernel can run here, or None."""
    return None if is_real() else emulator_unavailable()


def running():
    """A context in which Metal kernels run."""
    if is_real():
        return nullcontext()
    from .emulator import emulated

    return emulated()

"""Where Metal kernels run in these tests: on an Apple GPU if there is one, else in the emulator."""

import importlib
import platform
from contextlib import nullcontext

from ..targets import installed


def is_real():
    return installed("mlx") and importlib.import_module("mlx.core").metal.is_available()


def emulator_unavailable():
    """Why the emulator cannot run here, or None."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the Metal emulator runs only on x86-64 Linux"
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

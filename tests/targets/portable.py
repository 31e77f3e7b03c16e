"""The portable path in each framework that is installed, as it is and with every input cut into tiles."""

import math
from contextlib import contextmanager, nullcontext
from unittest import mock

from ferrum_triton.backends.portable import tiling
from ferrum_triton.backends.portable.tiling import Frame

from . import MLXArrays, NumPyArrays, Target, TorchArrays, installed


@contextmanager
def small_tiles(bands=Frame.bands):
    """Sends a small input down the routes that a large one takes."""

    def smaller(frame, limit):
        return bands(frame, min(limit, math.prod(frame.shape) // 5 + 1))

    with mock.patch.object(Frame, "bands", smaller), mock.patch.object(tiling, "PIECE", 100), no_shortcuts():
        yield


def no_shortcuts():
    """Runs CPU tensors as those of any other device run."""
    if not installed("torch"):
        return nullcontext()
    return mock.patch.object(Shortcut, "__call__", lambda shortcut, operands: shortcut.general(operands))


TARGETS = [
    target
    for arrays in (NumPyArrays(), TorchArrays(), MLXArrays())
    if installed(arrays.framework)
    for target in (
        Target(arrays.framework, arrays, "cpu"),
        Target(f"{arrays.framework}-tiled", arrays, "cpu", simulated=True, context=small_tiles),
    )
]

if installed("torch"):
    from ferrum_triton.backends.portable.torch_cpu.shortcut import Shortcut

    @contextmanager
    def small_shortcuts():
        def smaller(shortcut):
            return math.prod(shortcut.frame.shape) // 3 + 1

        with mock.patch.object(Shortcut, "tile_elements", smaller):
            yield

    TARGETS.append(
        Target("torch-shortcuts-tiled", TorchArrays(), "cpu", simulated=True, context=small_shortcuts)
    )

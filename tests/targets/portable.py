"""The portable path in each framework that is installed, as it is and with every input cut into tiles."""

import math
from contextlib import contextmanager
from unittest import mock

from ferrum_triton.backends.portable import tiling
from ferrum_triton.backends.portable.tiling import Frame

from . import MLXArrays, NumPyArrays, Target, TorchArrays, installed


@contextmanager
def small_tiles(bands=Frame.bands):
    """Sends a small input down the routes that a large one takes."""

    def smaller(frame, limit):
        return bands(frame, min(limit, math.prod(frame.shape) // 5 + 1))

    with mock.patch.object(Frame, "bands", smaller), mock.patch.object(tiling, "PIECE", 100):
        yield


TARGETS = [
    target
    for arrays in (NumPyArrays(), TorchArrays(), MLXArrays())
    if installed(arrays.framework)
    for target in (
        Target(arrays.framework, arrays, "cpu"),
        Target(f"{arrays.framework}-tiled", arrays, "cpu", simulated=True, context=small_tiles),
    )
]

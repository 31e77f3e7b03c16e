"""The Metal kernels: on the GPU of a Mac, and in the emulator elsewhere."""

import functools
from dataclasses import replace

import ferrum_triton as ft

from ..metal import gpu
from . import MLXArrays, Target

THREAD_COUNTS = (32, 64, 96, 256)
GENERAL_PATH_THREADS = 64  # these targets have no vectors, which sends every layout down the general path


def _resident_where_it_fits(config, unforced):
    """The lanes go along the slice as far as it needs them. Longer slices have no such config."""
    length, threads = unforced.plan.reduced_count, 32 * config.warps
    if unforced.plan.fast_axis == "reduced":
        return replace(config, block_reduced=256) if length <= 32 * threads else None
    widths = [width for width in (8, 4, 2, 1) if length <= 8 * (threads // width)]
    return replace(config, block_kept=widths[0]) if widths else None


def _targets():
    target = functools.partial(
        Target,
        arrays=MLXArrays(),
        backend="metal",
        simulated=not gpu.is_real(),
        missing_dtypes=("float64",),
        context=gpu.running,
    )
    yield target("metal")
    for threads in THREAD_COUNTS:
        vector = 1 if threads == GENERAL_PATH_THREADS else 4
        config = ft.Config(block_kept=8, block_reduced=256, warps=threads // 32, vector=vector)
        resident = functools.partial(_resident_where_it_fits, replace(config, variant="resident"))
        yield target(f"metal-stream-{threads}", config=config)
        yield target(f"metal-split-{threads}", config=replace(config, variant="split", split=3))
        yield target(f"metal-resident-{threads}", config=resident, softmax_only=True)


TARGETS = [] if gpu.unavailable() else list(_targets())

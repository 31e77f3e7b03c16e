"""The floor: one empty launch, plus the bytes that must move at the speed of a copy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ...layout.alignment import SECTOR_BYTES
from ...layout.strides import cdiv
from .workload import Workload

# Targets for speed apply to workloads that move at least this much.
LARGE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Floor:
    launch_us: float
    copy_gbps: float  # counting bytes read and written
    cache_bytes: int = 0  # of the last level; 0 where we do not know it

    def microseconds(self, moved_bytes: int) -> float:
        return self.launch_us + moved_bytes / self.copy_gbps / 1e3


def input_bytes(workload: Workload) -> int:
    return _sector_bytes(workload, range(len(workload.shape)))


def _sector_bytes(workload: Workload, axes: Iterable[int]) -> int:
    """The bytes of the memory sectors that hold any of x along these axes."""
    size = workload.element.size
    run, runs = size, 1
    for stride, length in sorted((workload.x_strides[axis], workload.shape[axis]) for axis in axes):
        if runs == 1 and stride * size - run < SECTOR_BYTES:
            run += (length - 1) * stride * size
        else:
            runs *= length
    return runs * cdiv(run, SECTOR_BYTES) * SECTOR_BYTES


def result_bytes(workload: Workload) -> int:
    typed = zip(workload.result_shapes, workload.result_dtypes, strict=True)
    return sum(math.prod(shape) * dtype.size for shape, dtype in typed)


def moved_bytes(workload: Workload, backward: bool = False) -> int:
    """The least traffic of the forward, or of the forward and backward together."""
    slices, result = math.prod(workload.kept_shape), result_bytes(workload)
    companions = math.prod(workload.mask) if workload.mask else 0
    companions += 4 * slices * [workload.scale, workload.temperature].count("rows")
    companions += 8 * slices * workload.tokens * workload.has_tokens
    companions += input_bytes(workload) * workload.has_pair + 4 * workload.reduced_count * workload.weight
    forward = input_bytes(workload) + companions + result
    if not backward:
        return forward
    if workload.gradient_is_view:
        return forward + result
    saved = result if workload.elementwise else input_bytes(workload) * (workload.op != "topk")
    gradient = math.prod(workload.shape) * workload.element.size
    return forward + saved + companions + result + gradient


def reread_bytes(workload: Workload, cache_bytes: int, backward: bool = False) -> int:
    """The traffic beyond the floor, where a softmax must read again what the cache cannot hold of a slice."""
    if not (workload.elementwise and cache_bytes):
        return 0
    held = cache_bytes / _sector_bytes(workload, workload.axes)
    # The backward holds two arrays: the result and its gradient.
    again = 2 * result_bytes(workload) * max(1 - held / 2, 0) if backward else 0
    return round(input_bytes(workload) * max(1 - held, 0) + again)

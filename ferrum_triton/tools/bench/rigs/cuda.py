"""torch tensors on the current CUDA device, timed by replaying a CUDA graph."""

import itertools
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch

from ....arrays.torch_private import launch_nothing
from ....core.call import Array
from .base import CaptureError, Inputs, Subject
from .torch_rig import TorchRig

_WARMUP_ROUNDS = 2
_SETTLE_SECONDS = 0.05


class CudaRig(TorchRig):
    name = "cuda"
    backend = "triton"
    device = "cuda"
    rotation_bytes = 2**30

    # The last graph stays alive, so that the next can reuse its memory instead of asking the driver.
    _graph: torch.cuda.CUDAGraph | None = None

    def available(self) -> bool:
        return torch.cuda.is_available()

    def device_name(self) -> str:
        return torch.cuda.get_device_name()

    def device_names(self) -> list[str]:
        return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]

    def on_device_of(self, array: Array) -> AbstractContextManager[object]:
        return torch.cuda.device(array.device)

    def is_recording(self, array: Array) -> bool:
        return torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing()

    def versions(self) -> dict[str, str]:
        import triton

        return {**super().versions(), "triton": triton.__version__, "cuda": str(torch.version.cuda)}

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def _cache_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(self.device).L2_cache_size)

    def finish(self, results: object) -> None:
        torch.cuda.synchronize()

    def settle(self) -> None:
        # Just after gigabytes were freed, kernels have measured up to 17% slower.
        torch.cuda.synchronize()
        time.sleep(_SETTLE_SECONDS)

    def time(self, subject: Subject, inputs: Sequence[Any], rounds: int = 7) -> list[float]:
        graph = torch.cuda.CUDAGraph()
        results = self._capture(graph, subject, inputs)
        # The replays queue up behind each other, so no round holds the host's delay in launching it.
        event: Any = torch.cuda.Event
        marks = [event(enable_timing=True) for _ in range(_WARMUP_ROUNDS + rounds)]
        for mark in marks:
            graph.replay()
            mark.record()
        torch.cuda.synchronize()
        del results
        self._graph = graph
        timed = itertools.pairwise(marks[_WARMUP_ROUNDS - 1 :])
        return [start.elapsed_time(end) * 1e3 / len(inputs) for start, end in timed]

    @cached_property
    def _capture_stream(self) -> Any:
        return torch.cuda.Stream()  # type: ignore[no-untyped-call]

    def _capture(self, graph: torch.cuda.CUDAGraph, subject: Subject, inputs: Sequence[Any]) -> list[Any]:
        """Unlike `torch.cuda.graph`, this collects no garbage first, which takes longer than the timing."""
        torch.cuda.synchronize()
        pool = None if self._graph is None else self._graph.pool()
        try:
            with torch.cuda.stream(self._capture_stream):
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    return [subject(item) for item in inputs]
                finally:
                    graph.capture_end()
        except Exception as error:
            raise CaptureError(f"not capturable in a CUDA graph: {error.__context__ or error}") from error

    def peak_bytes(self, subject: Subject, inputs: Inputs) -> int:
        # Requested bytes, since the allocator rounds large blocks up by as much as a megabyte.
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        subject(inputs)
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)

    def _copies(self) -> list[Subject]:
        return [torch.clone, torch.neg]  # the driver's copy, and a kernel's

    def _launch_times(self) -> list[float]:
        launch_nothing(0)
        return self.time(launch_nothing, [0] * 400)

    def release(self) -> None:
        self._graph = None
        torch.cuda.empty_cache()

    def trim(self) -> None:
        free, total = torch.cuda.mem_get_info()
        if free < total // 2:
            self.release()
            self.settle()

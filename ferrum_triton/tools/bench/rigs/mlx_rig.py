"""MLX arrays. They are lazy, so a round builds its calls and then evaluates them together."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from ....arrays.mlx_arrays import LONGEST_AXIS, mlx_dtype
from ....core.call import Array
from ....core.dtypes import DTYPES
from ..workload import Workload
from .base import Inputs, Rig, Subject


class MLXRig(Rig):
    name = "mlx"
    framework = "mlx"

    def versions(self) -> dict[str, str]:
        return {"mlx": getattr(mx, "__version__", "unknown")}

    def has_dtype(self, name: str) -> bool:
        return name != "float64"

    def unsupported(self, workload: Workload) -> str | None:
        if max(workload.shape) > LONGEST_AXIS:
            return f"an axis in MLX has at most {LONGEST_AXIS} elements; got {max(workload.shape)}"
        return super().unsupported(workload)

    def refusal(self, workload: Workload) -> str | None:
        if workload.span > LONGEST_AXIS:
            return f"too large for MLX: inputs are views of one axis, of at most {LONGEST_AXIS} elements"
        return super().refusal(workload)

    def cast(self, values: Array, dtype: str) -> Array:
        return mx.array(values).astype(mlx_dtype(DTYPES[dtype]))

    def view(self, storage: Array, workload: Workload) -> Array:
        return mx.as_strided(storage, workload.shape, workload.x_strides, workload.offset)

    def placeholder(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Array:
        return mx.zeros(shape, mlx_dtype(DTYPES[dtype]))

    def is_recording(self, array: Array) -> bool:
        try:
            mx.eval(array)
        except ValueError:  # MLX's only sign of being inside `compile` or `vmap`
            return True
        return False

    def inputs(self, workload: Workload, backward: bool = False) -> Inputs:
        inputs = super().inputs(workload, backward)
        self.finish(list(inputs))
        return inputs

    def for_reference(self, array: Array) -> Array:
        return np.array(array.astype(mx.float32) if array.dtype == mx.bfloat16 else array)

    def with_backward(self, forward: Subject) -> Subject:
        def step(inputs: Inputs) -> tuple[Array, Array]:
            def of_x(x: Array) -> Any:
                result = forward(inputs._replace(x=x))
                return result[0] if isinstance(result, tuple) else result

            upstream: Array = inputs.upstream
            results, gradients = mx.vjp(of_x, [inputs.x], [upstream])
            return results[0], gradients[0]

        return step

    def finish(self, results: object) -> None:
        mx.eval(results)

    def time(self, subject: Subject, inputs: Sequence[Any], rounds: int = 7) -> list[float]:
        times = []
        for _ in range(rounds + 1):
            results = [subject(item) for item in inputs]
            start = time.perf_counter()
            mx.eval(results)
            times.append((time.perf_counter() - start) * 1e6 / len(inputs))
        return times[1:]  # the first round fills the allocator's cache

    def peak_bytes(self, subject: Subject, inputs: Inputs) -> int:
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        mx.eval(subject(inputs))
        return max(mx.get_peak_memory() - before, 0)

    @contextlib.contextmanager
    def poisoning(self, workload: Workload) -> Iterator[None]:
        # MLX allocates results itself, from a cache of freed buffers: leave it only poisoned ones.
        mx.synchronize()
        mx.clear_cache()
        sizes = (math.prod(shape) * workload.result_dtype.size for shape in workload.result_shapes)
        mx.eval([mx.array(np.full(size, 255, np.uint8)) for size in sizes])
        yield

    def release(self) -> None:
        mx.clear_cache()


class MetalRig(MLXRig):
    name = "metal"
    backend = "metal"
    rotation_bytes = 2**29

    def available(self) -> bool:
        return mx.metal.is_available()

    def device_name(self) -> str:
        return str(mx.device_info(mx.gpu)["device_name"])

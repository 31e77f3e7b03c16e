"""The rig for NumPy, which the others extend."""

import contextlib
import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....arrays.adapters import framework_named
from ....core.call import Array
from ....core.dtypes import FLOAT32, INT32
from ....layout.strides import cdiv, dense_strides
from ..floor import Floor, input_bytes, result_bytes
from ..workload import Workload

_MOST_COPIES = 400
_ENOUGH_MICROSECONDS = 50_000


class Inputs(NamedTuple):
    x: Array
    mask: Array | None = None
    scale: Array | float = 1.0
    targets: Array | None = None  # or tokens, or the other logits of a divergence
    upstream: Array | None = None  # the gradient of the result
    temperature: Array | float | None = None
    weight: Array | None = None


Subject = Callable[[Any], Any]  # a call to measure, on one `Inputs`
Definition = Callable[[Any, Array, Mapping[str, Any]], Array]  # of an array library, x and the other inputs


class CaptureError(RuntimeError):
    """A call could not be recorded for replay, which may have left the device unusable."""


class Rig:
    name = "numpy"
    framework = "numpy"
    backend = "cpu"  # the backend of ours that its arrays take
    xp: Any = np  # the library in which float64 references are computed
    rotation_bytes = 2**25  # inputs rotate through this much memory, so that no cache holds them

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def available(self) -> bool:
        return True

    def device_name(self) -> str:
        return f"{platform.machine()} CPU"

    def device_names(self) -> list[str]:
        return [self.device_name()]

    def on_device_of(self, array: Array) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def is_recording(self, array: Array) -> bool:
        """Whether a call on the array is being traced or captured, rather than run."""
        return False

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__}

    def free_bytes(self) -> int:
        if not hasattr(os, "sysconf"):
            return 2**33
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2

    def has_dtype(self, name: str) -> bool:
        return name != "bfloat16"

    def unsupported(self, workload: Workload) -> str | None:
        """Why the framework has no such arrays, on any device."""
        names = (workload.dtype, workload.result_dtype.name)
        return next((f"{self.name} has no {name}" for name in names if not self.has_dtype(name)), None)

    def refusal(self, workload: Workload) -> str | None:
        """Why this device cannot run the workload, if it cannot."""
        if why := self.unsupported(workload):
            return why
        # Two inputs with their results and gradients, and a slice in float64 with its temporaries.
        # A broadcast x counts in full, as it does in its gradient and in a peer's temporaries.
        held = max(workload.span, math.prod(workload.shape)) * workload.element.size + result_bytes(workload)
        needed = held * (2 + 2 * workload.has_pair) + 32 * workload.reduced_count
        needed, free = needed * (2 if workload.backward else 1), self.free_bytes()
        if needed > free:
            return f"too large for the device: needs {needed / 2**30:.1f} GiB, of {free / 2**30:.1f} GiB free"
        return None

    def normal(self, count: int, dtype: str, mean: float = 0.0, deviation: float = 1.0) -> Array:
        return self.cast(mean + deviation * self._random.standard_normal(count, np.float32), dtype)

    def integers(self, count: int, dtype: str, low: int, high: int) -> Array:
        return self.cast(self._random.integers(low, high, count, np.int32), dtype)

    def cast(self, values: Array, dtype: str) -> Array:
        return values.astype(dtype, copy=False)

    def view(self, storage: Array, workload: Workload) -> Array:
        strides = [stride * storage.itemsize for stride in workload.x_strides]
        return np.lib.stride_tricks.as_strided(storage[workload.offset :], workload.shape, strides)

    def inputs(self, workload: Workload, backward: bool = False) -> Inputs:
        def shaped(make: Callable[..., Array], shape: Sequence[int], *args: Any) -> Array:
            return make(math.prod(shape), *args).reshape(shape)

        if not workload.element.is_float:
            storage = self.integers(workload.span, workload.dtype, 0, 2 if workload.dtype == "bool" else 100)
        elif workload.function.primitive.monoid == "multiply":  # near 1, so that products stay in range
            storage = self.normal(workload.span, workload.dtype, 1, 0.2 / math.sqrt(workload.reduced_count))
        else:
            storage = self.normal(workload.span, workload.dtype)
        inputs = Inputs(self.view(self._arranged(storage, workload), workload))
        if workload.mask:
            inputs = inputs._replace(mask=shaped(self.integers, workload.mask, "bool", 0, 8))
        if workload.scale == "rows":
            inputs = inputs._replace(scale=shaped(self.normal, workload.per_slice_shape, "float32", 1, 0.1))
        elif workload.scale is not None:
            inputs = inputs._replace(scale=workload.scale)
        temperature, classes = workload.temperature, workload.reduced_count
        if temperature == "rows":
            temperature = shaped(self.normal, workload.per_slice_shape, "float32", 1, 0.1)
        weight = self.normal(classes, "float32", 1, 0.1) if workload.weight else None
        inputs = inputs._replace(temperature=temperature, weight=weight)
        if workload.has_tokens:
            inputs = inputs._replace(targets=shaped(self.integers, workload.token_shape, "int64", 0, classes))
        elif workload.has_pair:
            moments = (1 / classes, 0.1 / classes) if workload.soft_targets else (0, 1)
            other = self.normal(workload.span, workload.dtype, *moments)
            inputs = inputs._replace(targets=self.view(other, workload))
        if backward:
            loss_scale = min(1 / (workload.share_of_slice or 1), 4096)  # or a mean's gradient would underflow
            upstream = shaped(self.normal, workload.result_shape, workload.result_dtype.name, 0, loss_scale)
            inputs = inputs._replace(upstream=upstream)
        return inputs

    def _arranged(self, noise: Array, workload: Workload) -> Array:
        if workload.values == "normal":
            return noise
        cast, length = framework_named(self.framework).cast, workload.reduced_count
        if workload.values == "sorted":
            places = (self.integers(workload.span, "int64", 1, 2).cumsum(0) - 1) % length
            return cast(cast(places, FLOAT32) * (8 / length), workload.element)
        return cast(cast(noise, INT32) * (workload.values == "tied"), workload.element)

    def placeholders(self, workload: Workload) -> Inputs:
        """Inputs that take no memory, for a dry run."""

        def dense(shape: tuple[int, ...], dtype: str) -> Array:
            return self.placeholder(shape, dense_strides(shape), dtype)

        scale = 1.0 if workload.scale is None else workload.scale
        x, rows = (
            self.placeholder(workload.shape, workload.x_strides, workload.dtype),
            workload.per_slice_shape,
        )
        return Inputs(
            x,
            dense(workload.mask, "bool") if workload.mask else None,
            dense(rows, "float32") if scale == "rows" else scale,
            dense(workload.token_shape, "int64") if workload.has_tokens else x if workload.has_pair else None,
            temperature=dense(rows, "float32") if workload.temperature == "rows" else workload.temperature,
            weight=dense((workload.reduced_count,), "float32") if workload.weight else None,
        )

    def placeholder(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Array:
        one = np.empty(1, dtype)
        return np.lib.stride_tricks.as_strided(one, shape, [stride * one.itemsize for stride in strides])

    def rotation(self, workload: Workload, backward: bool = False, most: int = _MOST_COPIES) -> list[Inputs]:
        affordable = (
            self.free_bytes() // 8 // (workload.span * workload.element.size + result_bytes(workload))
        )
        copies = max(2, min(cdiv(self.rotation_bytes, input_bytes(workload)), affordable, most))
        return [self.inputs(workload, backward) for _ in range(copies)]

    def for_reference(self, array: Array) -> Array:
        """The array as one of `xp`."""
        return np.asarray(array)

    def float64(self, array: Array) -> Array:
        return array.astype(np.float64)

    def arange(self, count: int) -> Array:
        return np.arange(count)

    def reference_gradient(self, function: Definition, rows: Mapping[str, Any]) -> Array:
        """By `rows["x"]`, given `rows["upstream"]`, in float64. The arrays are those of `xp`."""
        raise NotImplementedError(f"{self.framework} has no gradients")

    def with_backward(self, forward: Subject) -> Subject:
        """A subject that returns the result and x's gradient."""
        raise NotImplementedError(f"{self.framework} has no gradients")

    def settle(self) -> None:
        """Waits out whatever `release` may have left running in the background."""

    def start(self, results: object) -> None:
        """Makes a lazy framework begin on the results."""

    def finish(self, results: object) -> None:
        """Waits until the results exist."""

    def time(self, subject: Subject, inputs: Sequence[Any], rounds: int = 7) -> list[float]:
        """Microseconds per call in each round. A round calls on every input, and keeps every result."""
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            self.finish([subject(item) for item in inputs])
            times.append((time.perf_counter() - start) * 1e6 / len(inputs))
            if len(times) >= 3 and sum(times) * len(inputs) > _ENOUGH_MICROSECONDS:
                break
        return times

    def host_time(self, subject: Subject, inputs: Inputs, calls: int) -> float | None:
        """Microseconds until a call returns, where a device works on after that."""
        if self.backend == "cpu":
            return None
        times = []
        for _ in range(calls):
            start = time.perf_counter()
            subject(inputs)
            times.append((time.perf_counter() - start) * 1e6)
        self.finish(())
        return statistics.median(times)

    def wall_time(self, subject: Subject, inputs: Sequence[Inputs], calls: int) -> float:
        """Microseconds a call in an eager loop over the inputs, until the device has finished the last."""
        times = []
        for _ in range(3):
            start = time.perf_counter()
            for number in range(calls):
                results = None  # as a loop that has used them would free them
                self.start(results := subject(inputs[number % len(inputs)]))
            self.finish(results)
            times.append((time.perf_counter() - start) * 1e6 / calls)
        return statistics.median(times)

    def peak_bytes(self, subject: Subject, inputs: Inputs) -> int | None:
        """The most device memory that a call adds, with its results."""
        return None

    def floor(self) -> Floor:
        count = self.rotation_bytes // 8
        sources = [self.normal(count, "float32") for _ in range(2)]
        self.finish([copy(sources[0]) for copy in self._copies()])
        copy_us = min(statistics.median(self.time(copy, sources)) for copy in self._copies())
        return Floor(statistics.median(self._launch_times()), 8 * count / copy_us / 1e3, self._cache_bytes())

    def _cache_bytes(self) -> int:
        return 0

    def _copies(self) -> list[Subject]:
        return [lambda x: -x]

    def _launch_times(self) -> list[float]:
        return self.time(lambda x: -x, [self.normal(1, "float32")] * _MOST_COPIES)

    @contextlib.contextmanager
    def poisoning(self, workload: Workload) -> Iterator[None]:
        """Within this, results start with every bit set, which is NaN in each float type."""
        yield

    def release(self) -> None:
        """Hands cached memory back to the device."""

    def trim(self) -> None:
        """Between timings: releases cached memory, unless it is plentiful and slow to get again."""
        self.release()

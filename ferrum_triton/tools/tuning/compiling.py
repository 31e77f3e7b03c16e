"""Worker processes that list candidates and compile them, so that this one only has to time.

Each kernel is compiled once, however many configs share it, and comes back as a binary ready to load.
"""

import queue
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ...backends.interface import KernelBackend, Problem
from ...backends.selection import kernel_backend
from ...core.config import Config
from ...core.environment import interpreting
from ...core.errors import ConfigError
from ..bench.workers import ForkedWorker, Worker, WorkerError, close_all, usable_cores
from .stopwatch import Stopwatch

if TYPE_CHECKING:
    from ...backends.triton.driver import Binary
    from ...backends.triton.launch import Kernel
    from ...backends.triton.program import TritonProgram

T = TypeVar("T")

# A kernel that takes longer is spilling registers by the hundred, and would not win.
_COMPILE_SECONDS = 15
_LIST_SECONDS = 120
_MOST_WORKERS = 32


def default_workers(backend: str) -> int:
    """Metal compiles inside the process that launches. Triton gets every core but the one that times."""
    return min(max(usable_cores() - 1, 1), _MOST_WORKERS) if backend == "triton" else 0


def fitting(backend: KernelBackend, problem: Problem, configs: Iterable[Config]) -> list[Config]:
    found = []
    for config in dict.fromkeys(configs):
        try:
            backend.prepare(problem, config)
        except ConfigError:
            continue
        found.append(config)
    return found


def _load_backend(backend: str) -> None:
    kernel_backend(backend)


def _candidates(name: str, problem: Problem) -> list[Config]:
    backend = kernel_backend(name)
    return fitting(backend, problem, backend.candidates(problem))


def _kernels(problem: Problem, config: Config) -> "list[Kernel]":
    return cast("TritonProgram", kernel_backend("triton").prepare(problem, config)).launches


def _binary(problem: Problem, config: Config, position: int) -> "Binary | None":
    return None if interpreting() else _kernels(problem, config)[position].binary()


class Compilation:
    """The kernels of one config, on their way."""

    def __init__(self, futures: "Iterable[Future[str | None]]") -> None:
        self.futures = list(futures)

    def done(self) -> bool:
        return all(future.done() for future in self.futures)

    def fault(self) -> str | None:
        """Waits, and says why the config did not compile, if it did not."""
        return next(filter(None, (future.result() for future in self.futures)), None)


class CompilePool:
    """With no workers, each kernel is left to compile when it is first launched. Only Triton has any."""

    def __init__(self, backend: str, workers: int, timeout: float = _COMPILE_SECONDS) -> None:
        self.size, self.stopwatch = workers, Stopwatch()
        self._backend, self._timeout = backend, timeout
        self._original = Worker({"CUDA_VISIBLE_DEVICES": ""})
        self._workers = [
            ForkedWorker(self._original, partial(_load_backend, backend)) for _ in range(workers)
        ]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(workers or 1)
        self._compilations: dict[Hashable, Future[str | None]] = {}
        self._unfinished: list[Future[Any]] = []

    def __enter__(self) -> "CompilePool":
        if self.size:  # the imports run while the caller starts its GPU
            self._threads.submit(self._call, "starting", _LIST_SECONDS, _load_backend, self._backend)
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        close_all(self._workers)
        self._original.close()

    def backlog(self) -> "list[Future[Any]]":
        """What the workers have yet to finish."""
        self._unfinished = [future for future in self._unfinished if not future.done()]
        return self._unfinished

    def drop_backlog(self) -> None:
        """Of work that has not begun, so that the pool's next user does not wait behind it."""
        for future in self.backlog():
            future.cancel()
        self._compilations = {key: each for key, each in self._compilations.items() if not each.cancelled()}

    def candidates(self, problem: Problem) -> "Future[list[Config]]":
        """The backend's, without any that cannot fit. Listing them can take a second."""
        if not self.size:
            return _finished(_candidates(self._backend, problem))
        return self._queue(self._call, "listing", _LIST_SECONDS, _candidates, self._backend, problem)

    def submit(self, problem: Problem, config: Config) -> Compilation:
        try:
            kernels = _kernels(problem, config) if self.size else []
        except ConfigError as error:
            return Compilation([_finished(str(error))])
        for position, kernel in enumerate(kernels):
            if kernel.key not in self._compilations and not kernel.is_compiled:
                self._compilations[kernel.key] = self._queue(self._compile, kernel, problem, config, position)
        return Compilation(filter(None, (self._compilations.get(kernel.key) for kernel in kernels)))

    def _queue(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        self._unfinished.append(future := self._threads.submit(function, *args))
        return future

    def _compile(self, kernel: "Kernel", *where: Any) -> str | None:
        try:
            if binary := self._call("compiling", self._timeout, _binary, *where):
                kernel.adopt(binary)
        except WorkerError as error:
            return str(error)
        return None

    def _call(self, step: str, timeout: float, function: Callable[..., T], *args: Any) -> T:
        worker = self._idle.get()
        try:
            with self.stopwatch(f"workers: {step}"):
                return worker.call(function, *args, timeout=timeout)
        finally:
            self._idle.put(worker)


def _finished(result: T) -> "Future[T]":
    future: Future[T] = Future()
    future.set_result(result)
    return future

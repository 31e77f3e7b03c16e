"""Compiles configs in worker processes, which leave the kernels in the compiler's disk cache."""

import queue
from concurrent.futures import Future, ThreadPoolExecutor

from ..backends import Problem, kernel_backend
from ..bench.workers import Worker, WorkerError, usable_cores
from ..config import Config

# A kernel that takes longer is spilling registers by the hundred, and would not win.
_COMPILE_SECONDS = 15
_MOST_WORKERS = 32


def default_workers(backend: str) -> int:
    """Metal compiles inside the process that launches. Triton gets every core but the one that times."""
    return min(max(usable_cores() - 1, 1), _MOST_WORKERS) if backend == "triton" else 0


def _load_backend(backend: str) -> None:
    kernel_backend(backend)


def _compile(backend: str, problem: Problem, config: Config) -> None:
    kernel_backend(backend).prepare(problem, config).compile()


class CompilePool:
    """With no workers, each kernel is left to compile when it is first launched."""

    def __init__(self, backend: str, workers: int, timeout: float = _COMPILE_SECONDS) -> None:
        self.size = workers
        self._backend, self._timeout = backend, timeout
        self._workers = [Worker({"CUDA_VISIBLE_DEVICES": ""}) for _ in range(workers)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(workers or 1)

    def __enter__(self) -> "CompilePool":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(self.size or 1) as threads:
            list(threads.map(Worker.close, self._workers))

    def submit(self, problem: Problem, config: Config) -> "Future[str | None]":
        """The future's result is why the config did not compile, or None."""
        if self.size:
            return self._threads.submit(self._run, problem, config)
        done: Future[str | None] = Future()
        done.set_result(None)
        return done

    def _run(self, problem: Problem, config: Config) -> str | None:
        worker = self._idle.get()
        try:
            worker.call(_load_backend, self._backend)  # so that imports do not count against the timeout
            worker.call(_compile, self._backend, problem, config, timeout=self._timeout)
        except WorkerError as error:
            return str(error)
        finally:
            self._idle.put(worker)
        return None

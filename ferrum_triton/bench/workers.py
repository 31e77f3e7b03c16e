"""Worker processes. Unlike multiprocessing's, they never import the user's main module, and can be killed."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_PROGRAM = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import {__name__} as m; m.serve()"


class WorkerError(RuntimeError):
    """A worker's function raised, or the worker died or ran out of time."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    prefix = "" if isinstance(error, WorkerError) else f"{type(error).__name__}: "
    return (prefix + " ".join(lines))[:300]


class Worker:
    """Runs one function at a time. It starts on first use, and again after it has died."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def call(self, function: Callable[..., T], *args: Any, timeout: float = 600) -> T:
        process = self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        watchdog = threading.Timer(timeout, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(pickle.dumps((function, args)))
            process.stdin.flush()
            failure, result = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.restart()
            killed = process.returncode == -getattr(signal, "SIGKILL", 9)
            cause = f"was killed, or passed its {timeout:g} s" if killed else f"died ({process.returncode})"
            raise WorkerError(f"the worker process {cause}") from None
        finally:
            watchdog.cancel()
        if failure:
            raise WorkerError(failure)
        return result  # type: ignore[no-any-return]

    def _start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise WorkerError("the worker has been closed")
            if self._process is None:
                path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
                environment = {**os.environ, "PYTHONPATH": path, "FERRUM_AUTOTUNE": "0", **self._environment}
                pipe = subprocess.PIPE
                command = [sys.executable, "-c", _PROGRAM]
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
            return self._process

    def restart(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    stream.close()  # type: ignore[union-attr]

    def close(self) -> None:
        self._closed = True
        self.restart()


def serve() -> None:
    """A worker's life, which ends with its parent's end of the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever libraries print must stay out of the replies
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, args = pickle.load(sys.stdin.buffer)
            try:
                reply = pickle.dumps((None, function(*args)))
            except Exception as error:
                reply = pickle.dumps((one_line(error), None))
            replies.write(reply)
            replies.flush()
    os._exit(0)

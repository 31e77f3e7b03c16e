"""Worker processes. Unlike multiprocessing's, they never import the user's main module, and can be killed.

Each leads a process group, so that whatever it starts ends with it, and ends itself if its owner dies.
"""

import contextlib
import gc
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_PROGRAM = f"import sys, {__name__} as workers; workers.serve(int(sys.argv[1]))"
_FORK = b"fork"  # the one request that is no call
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class WorkerError(RuntimeError):
    """A worker's function raised, or the worker died or ran out of time."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_line(error: BaseException) -> str:
    lines = [line.strip() for line in _COLOUR.sub("", str(error)).splitlines() if line.strip()]
    prefix = "" if isinstance(error, WorkerError) else f"{type(error).__name__}: "
    return (prefix + " ".join(lines))[:300]


class _Process(NamedTuple):
    pid: int
    connection: Connection
    wait: Callable[[], int | None]  # for its exit status


class Worker:
    """Runs one function at a time. It starts on first use, and again after it has died."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = dict(environment or {})
        self._process: _Process | None = None
        self._calling = threading.RLock()
        self._changing = threading.Lock()  # guards `_process`, and is never held for long
        self._closed = False

    def call(self, function: Callable[..., T], *args: Any, timeout: float = 600) -> T:
        result: T = self._ask(lambda connection: connection.send((function, args)), timeout)
        return result

    def _ask(self, send: Callable[[Connection], object], timeout: float) -> Any:
        with self._calling:
            connection = self._start().connection
            try:
                send(connection)
                if not connection.poll(timeout):
                    self.restart()
                    raise WorkerError(f"the worker process passed its {timeout:g} s")
                failure, result = connection.recv()
            except (EOFError, OSError):
                raise WorkerError(f"the worker process died ({self.restart()})") from None
        if failure:
            raise WorkerError(failure)
        return result

    def _start(self) -> _Process:
        if self._process is None and not self._closed:
            ours, theirs = Pipe()
            with theirs:
                process = self._new_process(ours, theirs.fileno())
            with self._changing:
                self._process = process
        if self._closed or (running := self._process) is None:
            self.restart()
            raise WorkerError("the worker has been closed")
        return running

    def _new_process(self, connection: Connection, other_end: int) -> _Process:
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, str(other_end)],
            stdin=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": path, "FERRUM_AUTOTUNE": "0", **self._environment},
            pass_fds=[other_end],
            start_new_session=True,
        )

        def wait() -> int:
            process.communicate()
            return process.returncode

        return _Process(process.pid, connection, wait)

    def restart(self) -> int | None:
        """Ends the process, if there is one, and returns its exit status."""
        with self._changing:
            process, self._process = self._process, None
        if process is None:
            return None
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says that of a dead one
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        with self._calling:  # a call in another thread has seen the end by now
            process.connection.close()
        return status

    def close(self) -> None:
        self._closed = True
        self.restart()


class ForkedWorker(Worker):
    """A copy of another worker, which so pays for the imports of many. That one must not have used a GPU."""

    def __init__(self, original: Worker, prepare: Callable[[], object]) -> None:
        """`prepare` runs in the original before each copy is made."""
        super().__init__()
        self._original, self._prepare = original, prepare

    def _new_process(self, connection: Connection, other_end: int) -> _Process:
        def ask_for_a_copy(original: Connection) -> None:
            original.send_bytes(_FORK)
            send_handle(original, other_end, None)

        self._original.call(self._prepare)
        pid: int = self._original._ask(ask_for_a_copy, timeout=60)

        def wait() -> int | None:
            with contextlib.suppress(WorkerError):
                return os.waitstatus_to_exitcode(self._original.call(os.waitpid, pid, 0)[1])
            return None

        return _Process(pid, connection, wait)


def close_all(workers: Iterable[Worker]) -> None:
    """At once, since a process takes a while to give up a GPU."""
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(Worker.close, workers))


def serve(descriptor: int) -> None:
    """A worker's life."""
    os.dup2(2, 1)  # whatever libraries print must stay out of the owner's output
    connection = _take_up(descriptor)
    with contextlib.suppress(EOFError, OSError):
        while True:
            request = connection.recv_bytes()
            if request == _FORK:
                connection = _fork(connection)
            else:
                connection.send_bytes(_answer(request))
    os.killpg(0, signal.SIGKILL)


def _answer(request: bytes) -> bytes:
    try:
        function, args = pickle.loads(request)
        return pickle.dumps((None, function(*args)))
    except Exception as error:
        return pickle.dumps((one_line(error), None))


def _fork(connection: Connection) -> Connection:
    """Returns in both processes, with the connection that each is to serve."""
    descriptor = recv_handle(connection)
    gc.freeze()  # or the collector would make each copy write to every page
    if pid := os.fork():
        os.setpgid(pid, pid)
        os.close(descriptor)
        connection.send((None, pid))
        return connection
    connection.close()
    return _take_up(descriptor)


def _take_up(descriptor: int) -> Connection:
    def end_with_the_owner() -> None:
        os.read(0, 1)  # nothing is ever written there
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_the_owner, daemon=True).start()
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)

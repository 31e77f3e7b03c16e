"""Counts calls in a folder, exactly even if the process is killed.

Each distinct call has a description, `NAME.json`, and a tally, `NAME.tally`, with a byte for each time it was
made. Appending is atomic, so no lock is held for a signal handler to wait on. No file stays open either,
since the program may close its descriptor and be given the same number again.
"""

import contextlib
import hashlib
import json
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Log:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._paths: dict[str, str] = {}
        self._thread = threading.local()

    @property
    def is_muted(self) -> bool:
        return getattr(self._thread, "muted", False)

    def muted(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds a call that will be logged as a whole."""
        return setting(self._thread, "muted", True)

    def add(self, call: dict[str, Any] | None, mark: bytes = b"+") -> None:
        """A mark of `-` takes one back."""
        if call is None:
            return
        text = json.dumps(call)
        if text not in self._paths:
            path = os.path.join(self._folder, hashlib.sha256(text.encode()).hexdigest())
            _write(f"{path}.json", text.encode())  # any other writer puts the same bytes there
            self._paths[text] = path
        _write(f"{self._paths[text]}.tally", mark, os.O_APPEND)

    def leave_out(self, why: str) -> None:
        self.add({"left_out": why})

    def remark(self, text: str) -> None:
        self.add({"remark": text})


def _write(path: str, data: bytes, flags: int = 0) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    try:
        os.write(file, data)
    finally:
        os.close(file)


def describe(op: str, x: Any, strides: Sequence[int] | None, axis: Any, **more: Any) -> dict[str, Any] | None:
    """The fields of a workload, or None for an x that no kernel would read."""
    shape = list(x.shape)
    if not shape or 0 in shape:
        return None
    rank, dense, step = len(shape), True, 1
    for size, stride in zip(shape[::-1], (strides or ())[::-1], strict=False):
        dense, step = dense and (size == 1 or stride == step), step * size
    if axis is not None:
        axis = sorted(int(item) % rank for item in (axis if isinstance(axis, (list, tuple)) else [axis]))
        axis = -1 if axis == [rank - 1] else axis
    layout = {"shape": shape, "strides": None if dense else strides, "axis": axis}
    return {"op": op, **layout, "dtype": str(x.dtype), **more}


def quietly(note: Callable[..., object], *args: Any) -> None:
    """The program matters more than the record of it. What its own signal handlers raise goes through."""
    try:
        note(*args)
    except Exception as error:
        handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
        if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise


@contextlib.contextmanager
def setting(local: threading.local, name: str, value: object) -> Iterator[None]:
    before = getattr(local, name, None)
    try:
        setattr(local, name, value)
        yield
    finally:
        setattr(local, name, before)

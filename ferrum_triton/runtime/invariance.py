"""Batch invariance: a row's bits depend on its values, its length and its dtype, and on nothing else."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from ..core import environment

_Result = TypeVar("_Result")

# None leaves it to the environment.
REQUESTED: ContextVar[bool | None] = ContextVar("ferrum_triton_batch_invariant", default=None)


class _Thread(threading.local):
    def __init__(self) -> None:
        # Stands in for `REQUESTED` in a function that torch.compile reads, which cannot follow a ContextVar.
        self.requested_in_graph: bool | None = None
        self.open_blocks = 0
        self.was_multithreaded = True


THREAD = _Thread()

# Whether any thread has asked for it yet, and what to call the first time that one does.
was_requested = False
ON_FIRST_REQUEST: list[Callable[[], None]] = []


def is_on() -> bool:
    requested = REQUESTED.get()
    return environment.invariant() if requested is None else requested


def __getattr__(name: str) -> bool:
    """`invariance.IS_ON`. torch.compile reads a module's attribute without tracing, and guards on it."""
    if name != "IS_ON":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return is_on()


def run_in(mode: bool | None, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls a function in a mode that was recorded earlier. None leaves the mode as it is."""
    if mode is None:
        return function(*arguments)
    token = REQUESTED.set(mode)
    try:
        return function(*arguments)
    finally:
        REQUESTED.reset(token)


@contextmanager
def batch_invariant(enabled: bool = True) -> Iterator[None]:
    """Within this, on this thread, a row's result has the same bits in any batch and at any address.

    So has its gradient, wherever the backward pass is started.

    Args:
        enabled: False turns it off for a block, even under FERRUM_BATCH_INVARIANT=1.

    Returns:
        A context manager, which also serves as a decorator.

    Example:
        >>> x = np.linspace(0, 1, 3000, dtype="float32").reshape(3, 1000)
        >>> with ft.batch_invariant():
        ...     bool(ft.sum(x, 1)[0] == ft.sum(x[0]))
        True
    """
    if type(enabled) is not bool:
        raise TypeError(f"enabled must be True or False; got {enabled!r}")
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        outer, THREAD.requested_in_graph = THREAD.requested_in_graph, enabled
        try:
            yield
        finally:
            THREAD.requested_in_graph = outer
        return
    if enabled and not was_requested:
        _note_request()
    token = REQUESTED.set(enabled)
    try:
        with nullcontext() if torch is None else _backward_on_this_thread(torch):
            yield
    finally:
        REQUESTED.reset(token)


def _note_request() -> None:
    global was_requested
    for listener in ON_FIRST_REQUEST:
        listener()
    was_requested = True


@contextmanager
def _backward_on_this_thread(torch: Any) -> Iterator[None]:
    """On autograd's own threads, what a checkpoint recomputes would not see the mode.

    Blocks are counted, since those of asyncio tasks may end in any order.
    """
    if not THREAD.open_blocks:
        THREAD.was_multithreaded = torch.autograd.is_multithreading_enabled()
        torch.autograd.set_multithreading_enabled(False)
    THREAD.open_blocks += 1
    try:
        yield
    finally:
        THREAD.open_blocks -= 1
        if not THREAD.open_blocks:
            torch.autograd.set_multithreading_enabled(THREAD.was_multithreaded)

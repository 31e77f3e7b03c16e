"""Batch invariance: a row's bits depend on its values, its length and its dtype, and on nothing else."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from .backends import switched_on

_Result = TypeVar("_Result")

VARIABLE = "FERRUM_BATCH_INVARIANT"

# None leaves it to the environment.
REQUESTED: ContextVar[bool | None] = ContextVar("ferrum_triton_batch_invariant", default=None)


class _WhileCompiling(threading.local):
    """Stands in for `REQUESTED` inside a function that torch.compile reads: it cannot follow a ContextVar."""

    def __init__(self) -> None:
        self.requested: bool | None = None


WHILE_COMPILING = _WhileCompiling()


def is_on() -> bool:
    requested = REQUESTED.get()
    return switched_on(VARIABLE) if requested is None else requested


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
    """
    if type(enabled) is not bool:
        raise TypeError(f"enabled must be True or False; got {enabled!r}")
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        outer, WHILE_COMPILING.requested = WHILE_COMPILING.requested, enabled
        try:
            yield
        finally:
            WHILE_COMPILING.requested = outer
        return
    token = REQUESTED.set(enabled)
    try:
        # A backward pass started here stays on this thread, so what a checkpoint recomputes sees the mode.
        with nullcontext() if torch is None else torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        REQUESTED.reset(token)

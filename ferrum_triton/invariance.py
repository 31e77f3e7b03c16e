"""Batch invariance: a row's bits depend on its values, its length and its dtype, and on nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .backends import switched_on

VARIABLE = "FERRUM_BATCH_INVARIANT"

# None leaves it to the environment.
REQUESTED: ContextVar[bool | None] = ContextVar("ferrum_triton_batch_invariant", default=None)


def is_on() -> bool:
    requested = REQUESTED.get()
    return switched_on(VARIABLE) if requested is None else requested


@contextmanager
def batch_invariant(enabled: bool = True) -> Iterator[None]:
    """Within this, on this thread, a row's result has the same bits in any batch and at any address."""
    if type(enabled) is not bool:
        raise TypeError(f"enabled must be True or False; got {enabled!r}")
    token = REQUESTED.set(enabled)
    try:
        yield
    finally:
        REQUESTED.reset(token)

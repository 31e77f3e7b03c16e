"""Keeps Python's garbage collector out of imports and compilations."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_gc() -> Iterator[None]:
    """They make many objects and little garbage, and a full collection visits every object of torch's too.

    Where pauses overlap, only the one that found the collector on turns it on again.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()

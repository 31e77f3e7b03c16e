"""Results go to standard output. Everything else goes to standard error, which this module writes."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Protocol


class Advance(Protocol):
    def __call__(self, total: float, done: float | None = None) -> object:
        """Moves on by one step, or to `done`."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Advance]:
    """A bar with the time left on a terminal, and nothing in a pipe."""
    if not sys.stderr.isatty() or find_spec("rich") is None:
        yield lambda total, done=None: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda total, done=None: bar.update(task, total=total, completed=done, advance=done is None)

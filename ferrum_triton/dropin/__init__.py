"""The drop-in switch: torch's own eager ops, routed to our kernels. Torch is imported on first use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..core.errors import BackendError
from .report import TakeoverReport

if TYPE_CHECKING:
    from .overrides import Overrides

__all__ = ["TakeoverReport", "disable", "enable", "enabled"]


class _Switch:
    """On while `enable` holds it or any `enabled` block is open, so blocks may overlap across threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        self.overrides: Overrides | None = None
        self.report = TakeoverReport()

    def hold(self, holder: object) -> TakeoverReport:
        with self.lock:
            if self.overrides is None:
                report = TakeoverReport()
                self.overrides, self.report = _install(report), report
            else:
                self.overrides.install()
            self.holders.add(holder)
            return self.report

    def release(self, holder: object | None) -> TakeoverReport:
        """None releases every holder."""
        with self.lock:
            self.holders = set() if holder is None else self.holders - {holder}
            if not self.holders and self.overrides is not None:
                self.overrides.remove()
                self.overrides = None
            return self.report


def _install(report: TakeoverReport) -> "Overrides":
    try:
        from .overrides import Overrides
    except ModuleNotFoundError as error:
        raise BackendError(
            f"enable() reroutes torch's ops and needs {error.name}, which is not installed; "
            "install ferrum-triton with its 'cuda' extra"
        ) from error
    return Overrides(report)


_SWITCH = _Switch()


def enable() -> TakeoverReport:
    """Routes torch's eager CUDA softmaxes and reductions to our kernels, in every thread.

    Results keep torch's semantics. A call that we do not support, or would not speed up, stays with torch.
    An op that has only handed calls back is in the end left to torch altogether, until this is called again.

    Returns:
        A report that keeps counting until `disable`. Enabling twice returns the same one.

    Example:
        >>> import torch
        >>> report = ft.enable()
        >>> _ = torch.ones(2, 3).softmax(-1)
        >>> ft.disable() is report
        True
    """
    return _SWITCH.hold(enable)


def disable() -> TakeoverReport:
    """Gives torch its ops back, inside an `enabled` block too.

    Returns:
        The latest report.

    Example:
        >>> import torch
        >>> _ = ft.enable()
        >>> ft.disable().taken
        Counter()
    """
    return _SWITCH.release(None)


@contextmanager
def enabled() -> Iterator[TakeoverReport]:
    """`enable` for the length of a `with` block. If the switch was on before, it stays on.

    Returns:
        A context manager, which gives the report.

    Example:
        >>> import torch
        >>> with ft.enabled() as report:
        ...     _ = torch.ones(2, 3).softmax(-1)
        >>> type(report).__name__
        'TakeoverReport'
    """
    holder = object()
    report = _SWITCH.hold(holder)
    try:
        yield report
    finally:
        _SWITCH.release(holder)

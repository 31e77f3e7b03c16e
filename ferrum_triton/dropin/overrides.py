"""Replaces the kernels of aten ops. That is below autograd and autocast, so both work as before."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..arrays import torch_private
from ..backends.selection import kernel_backend
from ..core.environment import forced_backend, interpreting
from ..core.errors import BackendError, ConfigError
from ..runtime import invariance
from .modes import mode_of_forward
from .policy import TOO_SMALL, patience, surely_too_small
from .report import TakeoverReport
from .routes import FLOATS, ROUTES, UNSUPPORTED, Route

_lock = threading.RLock()


class Overrides:
    def __init__(self, report: TakeoverReport) -> None:
        forced = forced_backend()
        if forced not in ("", "triton"):
            raise BackendError(
                f"enable() routes torch's ops to the Triton kernels, but FERRUM_BACKEND={forced}"
            )
        # On ROCm, the CUDA key is another vendor's GPU.
        key = "CPU" if interpreting() else "CUDA" if torch.version.cuda else None
        if key:
            kernel_backend("triton")  # a missing Triton fails here, and not in the middle of a model
        self._each = [_Override(name, route, key, report) for name, route in ROUTES.items() if key]
        self.install()
        invariance.ON_FIRST_REQUEST.append(self.install)

    def install(self) -> None:
        """Those that are not in place: all at first, and later any that stepped aside."""
        with _lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for override in self._each:
                override.install()

    def remove(self) -> None:
        with _lock:
            invariance.ON_FIRST_REQUEST.remove(self.install)
            while self._each:
                self._each.pop().remove()


class _Override:
    """Of one op. If it only ever hands calls back it only costs time, and so it steps aside."""

    def __init__(self, name: str, route: Route, key: str, report: TakeoverReport) -> None:
        self._name, self._route, self._key, self._report = name, route, key, report
        self._too_small = surely_too_small(route.op)
        self._library: Any = None
        self._threads: set[tuple[bool, int]] = set()  # that have called, and whether in a backward
        self._in_dispatcher: list[object] = []  # keeps our kernel alive while it unregisters itself

    def install(self) -> None:
        if self._library is None:
            named, library = f"aten::{self._name}", torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
            self._original = torch.library.get_kernel(named, self._key).call_boxed
            # Eager code inside a compiled function calls this too, and Dynamo must not trace it.
            untraced: Callable[..., Any] = torch.compiler.disable(self._run)  # type: ignore[no-untyped-call]
            library.impl(self._name, untraced, self._key, with_keyset=True, allow_override=True)  # type: ignore[no-untyped-call]
            self._in_dispatcher.append(torch.library.get_kernel(named, self._key))
            self._library, self._patience = library, patience(self._route.op)
            self._report._aside.discard(self._route.op)

    def remove(self) -> None:
        self._unregister()
        self._in_dispatcher.clear()

    def _unregister(self) -> None:
        if self._library is not None:
            torch_private.unregister(self._library)
            self._library = None

    def _run(self, keyset: Any, *args: Any, **kwargs: Any) -> Any:
        x, mode, route = args[0], mode_of_forward(args), self._route
        try:
            # Most of a model's calls end here, so it comes before the route's own checks.
            is_small = x.is_cuda and x.dtype in FLOATS and x.nbytes < self._too_small
            if is_small and not (mode or invariance.is_on()):
                result: Any = TOO_SMALL
            else:
                result = invariance.run_in(mode, partial(route.run, *args, **kwargs))
        except ConfigError:  # a `use_config` meant for some call of ours
            result = UNSUPPORTED
        if type(result) is not str:
            self._patience = 0
            self._report._count(route.op, None)
            return result
        self._report._count(route.op, result)
        if self._patience:
            self._lose_patience(result)
        return self._original(keyset, *args, **kwargs)

    def _lose_patience(self, reason: str) -> None:
        """The dispatcher must not change under another thread. A backward runs while its caller waits."""
        with _lock:
            self._threads.add((torch_private.in_backward(), threading.get_ident()))
            if reason is not UNSUPPORTED and self._patience:
                self._patience -= 1
                is_alone = len(dict(self._threads)) == len(self._threads)
                if not self._patience and is_alone and not (invariance.was_requested or invariance.is_on()):
                    self._unregister()
                    self._report._aside.add(self._route.op)

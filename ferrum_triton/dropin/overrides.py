"""Replaces the kernels of aten ops. That is below autograd and autocast, so both work as before."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..backends.selection import kernel_backend
from ..core.environment import forced_backend, interpreting
from ..core.errors import BackendError, ConfigError
from ..runtime import invariance
from .modes import mode_of_forward
from .report import TakeoverReport
from .routes import ROUTES, UNSUPPORTED, Route


class Overrides:
    def __init__(self, report: TakeoverReport) -> None:
        forced = forced_backend()
        if forced not in ("", "triton"):
            raise BackendError(
                f"enable() routes torch's ops to the Triton kernels, but FERRUM_BACKEND={forced}"
            )
        keys = ["CPU"] if interpreting() else []
        if torch.version.cuda and not interpreting():  # on ROCm, the CUDA key is another vendor's GPU
            keys.append("CUDA")
        if keys:
            kernel_backend("triton")  # a missing Triton fails here, and not in the middle of a model

        library: Any = torch.library.Library
        self._library = library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for key in keys:
                for name, route in ROUTES.items():
                    original = torch.library.get_kernel(f"aten::{name}", key)
                    kernel = _kernel(route, original.call_boxed, report)
                    self._library.impl(name, kernel, key, with_keyset=True, allow_override=True)

    def remove(self) -> None:
        self._library._destroy()


def _kernel(route: Route, original: Callable[..., Any], report: TakeoverReport) -> Callable[..., Any]:
    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = invariance.run_in(mode_of_forward(args), partial(route.run, *args, **kwargs))
        except ConfigError:  # a `use_config` meant for some call of ours
            result = UNSUPPORTED
        if type(result) is str:
            report._count(route.op, result)
            return original(keyset, *args, **kwargs)
        report._count(route.op, None)
        return result

    # Eager code inside a compiled function calls this too, and Dynamo must not trace it.
    untraced: Callable[..., Any] = torch.compiler.disable(kernel)  # type: ignore[no-untyped-call]
    return untraced

"""Targets: the ways to run a call, each of which the contract suite holds to the same oracle.

Every public module here lists its own in `TARGETS`, which is empty where they cannot run:

    TARGETS = [
        Target("triton", TorchArrays("cuda"), "triton"),
        Target("triton-split", TorchArrays("cuda"), "triton", config=Config(variant="split", split=3)),
        Target("triton-resident", TorchArrays("cuda"), "triton", config=resident_if_short, softmax_only=True),
    ]

Tests speak in host arrays (`tests.host`), and take their targets from the fixtures in conftest.py.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton.api.explanation import dry_run
from ferrum_triton.runtime.pipeline import Prepared

from .. import host, oracle
from ._arrays import Arrays, MLXArrays, NumPyArrays, TorchArrays, installed

__all__ = ["MLXArrays", "NumPyArrays", "Target", "TorchArrays", "all_targets", "installed"]


@dataclass(frozen=True)
class Target:
    """One backend, on one framework's arrays, with one way of choosing configs.

    Attributes:
        name: the test id.
        arrays: moves arrays between the host and the framework.
        backend: the value of FERRUM_BACKEND.
        config: the config to force. A function gets the call as the backend would run it unforced (`.call`,
            `.plan`, `.config`), and returns None where it has no config for that. A target with no config
            is its backend's default, and also gets the wide sweeps.
        softmax_only: its variant serves no reduction, so the tests of reductions leave it out.
        simulated: an interpreter, emulator or patch stands in for the real thing, so inputs stay small.
        missing_dtypes: those that the framework has and the backend has not.
        context: entered around every call, to install an emulator, say.
    """

    name: str
    arrays: Arrays
    backend: str
    config: ft.Config | Callable[[Prepared], ft.Config | None] | None = None
    softmax_only: bool = False
    simulated: bool = False
    missing_dtypes: tuple[str, ...] = ()
    context: Callable[[], AbstractContextManager] = nullcontext

    @property
    def dtypes(self):
        return tuple(dtype for dtype in self.arrays.dtypes if dtype not in self.missing_dtypes)

    def array(self, values):
        """A copy of a host array in the framework, with the same strides and offset into its buffer."""
        return self.arrays.from_host(values)

    def read(self, array):
        """A host copy of a framework array."""
        return self.arrays.to_host(array)

    @contextmanager
    def active(self):
        """Sends calls to this target's backend."""
        # `mock.patch.dict` would rewrite the whole environment, which takes longer than most calls.
        with pytest.MonkeyPatch.context() as patch, self.context():
            patch.setenv("FERRUM_BACKEND", self.backend)
            yield

    def config_for(self, fn, x, *args, **kwargs):
        """The config that this target forces on a call, if any."""
        if not callable(self.config):
            return self.config
        with self.active():
            unforced = dry_run(fn, x, *args, **kwargs)
        return unforced.plan and self.config(unforced)

    def call(self, fn, x, *args, **kwargs):
        """`fn(x, ...)` on framework arrays."""
        with ft.use_config(self.config_for(fn, x, *args, **kwargs)), self.active():
            return fn(x, *args, **kwargs)

    def explain(self, fn, x, *args, **kwargs):
        with ft.use_config(self.config_for(fn, x, *args, **kwargs)), self.active():
            return ft.explain(fn, x, *args, **kwargs)

    def run(self, fn, x, *args, **kwargs):
        """`fn(x, ...)` from host arrays to host arrays."""
        kwargs = {k: self.array(v) if isinstance(v, np.ndarray) else v for k, v in kwargs.items()}
        result = self.call(fn, self.array(x), *args, **kwargs)
        return tuple(map(self.read, result)) if isinstance(result, tuple) else self.read(result)

    def check(self, fn, x, *args, **kwargs):
        """`run`, which must agree with the oracle."""
        result = self.run(fn, x, *args, **kwargs)
        shown = {k: getattr(v, "shape", v) for k, v in kwargs.items()}
        context = f"{fn.__name__} of {host.dtype_name(x)}{x.shape}, byte strides {x.strides}, {args} {shown}"
        wanted = oracle.expected(fn.__name__, x, *args, **kwargs)
        for actual, want in zip(result if isinstance(result, tuple) else (result,), wanted, strict=True):
            oracle.assert_matches(actual, want, context)
        return result


@functools.cache
def all_targets():
    names = sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
    return tuple(target for name in names for target in importlib.import_module(f".{name}", __name__).TARGETS)

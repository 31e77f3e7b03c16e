"""The one pipeline: check, plan, choose a config, run. All but the last is cached by call signature."""

import importlib
import os
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from .. import normalize
from ..arrays.adapters import framework_of
from ..arrays.interface import Framework
from ..backends.interface import Problem, Program
from ..backends.selection import kernel_backend, select_backend
from ..core.call import NO_EXTRAS, Array, Call, Operands
from ..core.collector import paused_collector
from ..core.config import OVERRIDE, Config
from ..core.environment import switched_on
from ..core.plan import Plan, make_plan
from ..ops import Op
from ..trace.evaluate import results_of_nothing
from . import invariance
from .invariance import REQUESTED
from .lookup import choose

_CACHE_LIMIT = 4096

# The dict behind `os.environ`, whose own `get` takes a microsecond to miss: it raises and catches two errors.
_ENVIRONMENT: dict[object, Hashable] = vars(os.environ)["_data"]
_BACKEND, _INTERPRET, _INVARIANT = map(
    os.environ.encodekey, ("FERRUM_BACKEND", "TRITON_INTERPRET", invariance.VARIABLE)
)


@dataclass(frozen=True)
class Prepared:
    """Everything that was decided about a call."""

    call: Call
    backend: str
    program: Program
    plan: Plan | None = None
    config: Config | None = None
    config_source: str = "none"
    untuned: Problem | None = None  # the problem, when no table covers it


# While this holds a list, calls add themselves to it instead of running. `explain` uses that.
DRY_RUN: ContextVar[list[Prepared] | None] = ContextVar("ferrum_triton_dry_run", default=None)

_cache: dict[Hashable, Prepared] = {}


def run(op: Op, operands: Operands, axis: object, keepdims: object = False, dtype: object = None) -> Any:
    x, mask, scale, softcap, _, out, extras, _ = operands
    framework = framework_of(x, "x")
    if type(axis) is not int:
        axis = normalize.axis_spec(axis)
    if type(keepdims) is not bool:
        keepdims = normalize.flag("keepdims", keepdims)
    only_x = type(scale) is float and mask is out is None and extras is NO_EXTRAS
    key = (
        op,
        framework.signature(x, "x"),
        axis,
        keepdims,
        None if dtype is None else framework.dtype_name(dtype) or repr(dtype),
        scale == 1.0 if only_x else _other_arrays(operands, framework),
        softcap is None,
        OVERRIDE.get(),
        REQUESTED.get(),
        _ENVIRONMENT.get(_INVARIANT),
        _ENVIRONMENT.get(_BACKEND),
        _ENVIRONMENT.get(_INTERPRET),
    )
    prepared = _cache.get(key)
    if prepared is None:
        prepared = _decide(key, normalize.make_call(op, operands, axis, keepdims, dtype), x)
    if out is not None:
        normalize.check_out_overlap(prepared.call, operands, framework)
    dry_run = DRY_RUN.get()
    if dry_run is not None:
        dry_run.append(prepared)
        return None
    return prepared.program.__call__(operands)  # by name, Python calls it with no detour through C


def _decide(key: Hashable, call: Call, x: Array) -> Prepared:
    """Prepares a call that is not in the cache, and adds it unless it has yet to be tuned."""
    forced, override = os.environ.get("FERRUM_BACKEND"), OVERRIDE.get()
    prepared = prepare(replace(call, invariant=invariance.is_on()), forced, override)
    final = True
    if prepared.untuned is not None and switched_on("FERRUM_AUTOTUNE"):
        # The tuner is built on this module, so it is found by name rather than imported.
        tune_now = importlib.import_module(".tuning.first_use", __package__).tune_now
        final = DRY_RUN.get() is None and tune_now(prepared.backend, prepared.untuned, x)
        prepared = prepare(prepared.call, forced, override)
    if len(_cache) >= _CACHE_LIMIT:
        clear_cache()
    if final:
        _cache[key] = prepared
    return prepared


def prepare(call: Call, forced_backend: str | None = None, override: Config | None = None) -> Prepared:
    name = select_backend(call, forced_backend)
    if 0 in call.x.shape or 0 in call.result_shape:
        return Prepared(call, name, _EmptyInput(call))
    plan = make_plan(call)
    if name == "cpu":
        from ..backends import portable

        return Prepared(call, name, portable.prepare(call), plan)
    with paused_collector():  # a first call imports the backend here, and then its op's kernels
        backend = kernel_backend(name)
        problem = Problem(call, plan, backend.device(call))
        program, config, source, tuned = choose(backend, problem, override)
    return Prepared(call, name, program, plan, config, source, None if tuned else problem)


def decisions() -> list[Prepared]:
    """Those made since the cache was last cleared."""
    return list(_cache.values())


def clear_cache() -> None:
    """Forgets every decision. Compiled kernels are kept."""
    _cache.clear()


def _other_arrays(operands: Operands, framework: Framework) -> Hashable:
    x, mask, scale, _, _, out, extras, _ = operands
    return (
        None if mask is None else _signature(mask, "mask"),
        scale == 1.0 if type(scale) is float else _signature(scale, "scale"),
        None if out is None else (_signature(out, "out"), _is_in_place(framework, x, out)),
        None if extras is NO_EXTRAS else tuple([a is None or _signature(a, "operand") for a in extras]),
    )


def _signature(array: Array, argument: str) -> Hashable:
    return framework_of(array, argument).signature(array, argument)


def _is_in_place(framework: Framework, x: Array, out: Array) -> bool:
    return framework_of(out, "out") is framework and framework.same_view(x, out)


@dataclass(frozen=True)
class _EmptyInput:
    """With no elements to read, the result is a constant on every backend."""

    call: Call
    kernels: tuple[str, ...] = ()

    def __call__(self, operands: Operands) -> Array | tuple[Array, ...]:
        if operands.out is not None:
            return operands.out
        call, framework = self.call, framework_of(operands.x, "x")
        values: tuple[float, ...] = (call.op.empty or 0,) * call.op.result_count
        if call.op.definition is not None:
            values = results_of_nothing(call.op.definition.typed(call.x.dtype))
        results = tuple(
            framework.full(operands.x, call.result_shape, value, dtype)
            for value, dtype in zip(values, call.result_dtypes, strict=True)
        )
        return results if len(results) > 1 else results[0]

"""FERRUM_AUTOTUNE=1: tunes a problem that no table covers when it is first called."""

import threading
import warnings
from collections.abc import Callable
from functools import partial

from ...backends.interface import Problem
from ...core.call import Array, Call
from ...ops.custom import Custom, Reduction
from ...runtime.launches import Launch
from ...runtime.op import Op
from ...runtime.tables.scope import Scope, scope_of
from ..bench.rigs import Rig, rig_named
from ..bench.workers import one_line
from ..bench.workload import Workload
from ..functions import function_behind
from .trial import problem_of

_SECONDS = 20
_FEWEST_FUSED = 2**16  # elements; a fused function has small passes too, whose time is that of a launch

_lock = threading.Lock()  # two searches at once would time each other
_attempted: list[Scope] = []


def workload_of(op: Op, call: Call) -> Workload | None:
    """None for a call that is no function's pass over x. Gradients are left to `ferrum-triton tune`."""
    x, definition = call.x, op.written if isinstance(op, Custom) else call.primitive.definition
    function = {"op": op.name, "custom": Reduction(definition)} if definition else function_behind(op, call)
    if function is None or not call.axes:
        return None
    return Workload(
        **function,
        shape=x.shape,
        strides=x.strides,
        offset=x.misalignment // x.dtype.size,
        axis=call.axes,
        dtype=x.dtype.name,
        out_dtype=None
        if call.result_dtype is call.primitive.default_result(x.dtype)
        else call.result_dtype.name,
        mask=(call.arrays["mask"].shape or (1,)) if call.has("mask") else None,
        scale="rows" if "scale" in call.arrays else 0.5 if call.has("scale") else None,
        softcap=30.0 if call.has("softcap") else None,
        in_place=call.in_place,
    )


def rig_for(backend: str) -> Rig:
    return rig_named("cuda" if backend == "triton" else "metal")


def tune_now(op: Op, launch: Launch, x: Array) -> bool:
    """Returns False when this is no time to tune, and a later call may be. It never reads or writes x."""
    rig, problem = rig_for(launch.backend), launch.untuned
    assert problem is not None
    is_fused = problem.call.primitive.fused is not None
    workload = None if is_fused else workload_of(op, problem.call)
    if not (workload or (is_fused and problem.plan.kept_count * problem.plan.reduced_count >= _FEWEST_FUSED)):
        return True
    if not rig.available():
        return True
    with rig.on_device_of(x):
        if rig.is_recording(x):
            return False
        with _lock:
            scope = scope_of(problem)
            if scope not in _attempted:
                _attempted.append(scope)
                if workload:
                    _warning_of_failure(workload.label, partial(_tune, rig, workload, scope))
                else:
                    x = problem.call.x
                    label = f"a fused pass over {x.dtype}{list(x.shape)}"
                    _warning_of_failure(label, partial(_tune_pass, rig, problem, label))
    return True


def _tune(rig: Rig, workload: Workload, scope: Scope) -> str | None:
    from .tuner import Tuner

    # A workload cannot describe every call, such as one whose `out` has another layout.
    if not rig.refusal(workload) and scope_of(problem_of(rig, workload)) != scope:
        return None
    # The first to save an entry keeps it, so that processes which share the table agree.
    (outcome,) = Tuner(rig, budget=_SECONDS, overwrite=False).run([workload])
    return None if outcome.entry else outcome.note or "it ran out of time"


def _tune_pass(rig: Rig, problem: Problem, label: str) -> str | None:
    from .fused import tune_pass

    return None if tune_pass(rig, problem, label, _SECONDS) else "the heuristic's own config failed"


def _warning_of_failure(label: str, tune: Callable[[], str | None]) -> None:
    """`tune` says why it failed, if it did."""
    try:
        cause = tune()
    except Exception as error:  # the caller asked for a result, and the heuristic still gives one
        cause = one_line(error)
    if cause:
        warnings.warn(f"FERRUM_AUTOTUNE could not tune {label}: {cause}", RuntimeWarning, stacklevel=2)

"""FERRUM_AUTOTUNE=1: tunes a problem that no table covers when it is first called."""

import threading
import warnings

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
    workload = workload_of(op, problem.call)
    if workload is None or not rig.available():
        return True
    with rig.on_device_of(x):
        if rig.is_recording(x):
            return False
        with _lock:
            scope = scope_of(problem)
            if scope not in _attempted:
                _attempted.append(scope)
                _tune(rig, workload, scope)
    return True


def _tune(rig: Rig, workload: Workload, scope: Scope) -> None:
    try:
        from .tuner import Tuner

        # A workload cannot describe every call, such as one whose `out` has another layout.
        if not rig.refusal(workload) and scope_of(problem_of(rig, workload)) != scope:
            return
        # The first to save an entry keeps it, so that processes which share the table agree.
        (outcome,) = Tuner(rig, budget=_SECONDS, overwrite=False).run([workload])
        cause = None if outcome.entry else outcome.note or "it ran out of time"
    except Exception as error:  # the caller asked for a result, and the heuristic still gives one
        cause = one_line(error)
    if cause:
        warnings.warn(
            f"FERRUM_AUTOTUNE could not tune {workload.label}: {cause}", RuntimeWarning, stacklevel=2
        )

"""FERRUM_AUTOTUNE=1: tunes a problem that no table covers when it is first called."""

import threading
import warnings

from ...api.custom import Reduction
from ...backends.interface import Problem
from ...core.call import Array, Call
from ...runtime.tables.scope import Scope, scope_of
from ..bench.rigs import Rig, rig_named
from ..bench.workers import one_line
from ..bench.workload import OPS, Workload
from .trial import problem_of

_SECONDS = 20

# Primitives, by a function whose pass over x they are. Gradients are left to `ferrum-triton tune`.
_FUNCTIONS = {"stats": "token_logprobs", "stats_entropy": "entropy"}

_lock = threading.Lock()  # two searches at once would time each other
_attempted: list[Scope] = []


def workload_of(call: Call) -> Workload:
    x, op = call.x, call.op
    return Workload(
        op=_FUNCTIONS.get(op.name, op.name),
        shape=x.shape,
        strides=x.strides,
        offset=x.misalignment // x.dtype.size,
        axis=call.axes,
        dtype=x.dtype.name,
        out_dtype=None if call.result_dtype is op.default_result(x.dtype) else call.result_dtype.name,
        ord=2 if op.map != "absolute" else 1 if op.monoid == "add" else float("inf"),
        mask=call.mask.shape if call.mask else None,
        scale="rows" if call.scale else 0.5 if call.scaled else None,
        softcap=30.0 if call.capped else None,
        in_place=call.in_place,
        reduction=op.definition and Reduction(op.definition),
    )


def rig_for(backend: str) -> Rig:
    return rig_named("cuda" if backend == "triton" else "metal")


def tune_now(backend: str, problem: Problem, x: Array) -> bool:
    """Returns False when this is no time to tune, and a later call may be. It never reads or writes x."""
    rig = rig_for(backend)
    if (
        not rig.available()
        or problem.call.op.name not in (*OPS, *_FUNCTIONS, "reduction")
        or not problem.call.axes
    ):
        return True
    with rig.on_device_of(x):
        if rig.is_recording(x):
            return False
        with _lock:
            scope = scope_of(problem)
            if scope not in _attempted:
                _attempted.append(scope)
                _tune(rig, workload_of(problem.call), scope)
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

"""One contender on one workload: checked against float64, then timed."""

import math
import statistics
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, NamedTuple

from .contenders import CONTENDERS, INVARIANT, OURS
from .floor import Floor, moved_bytes, reread_bytes, result_bytes
from .reference import Reference
from .rigs import Rig, Subject, rig_named
from .rigs.base import CaptureError
from .workers import one_line
from .workload import Workload


class Job(NamedTuple):
    workload: Workload
    contender: str
    backward: bool = False

    def __str__(self) -> str:
        return f"{self.workload.label}-{'backward' if self.backward else 'forward'}-{self.contender}"


@dataclass(frozen=True)
class Measurement:
    job: Job
    status: Literal["ok", "wrong", "error", "skipped"]
    note: str = ""
    error: float | None = None  # against float64
    times_us: list[float] = field(default_factory=list)
    host_us: float | None = None
    peak_bytes: int | None = None
    wall_us: float | None = None
    device_lost: bool = False  # the process can no longer use its device

    def to_json(self, floor: Floor) -> dict[str, object]:
        workload, contender, backward = self.job
        moved = moved_bytes(workload, backward)
        entry: dict[str, object] = {
            "workload": workload.to_json(),
            "pass": "backward" if backward else "forward",
            "contender": contender,
            "status": self.status,
            "note": self.note,
            "error": self.error if self.error is not None and math.isfinite(self.error) else None,
            "bytes": moved,
            "floor_us": round(floor.microseconds(moved), 3),
        }
        if reread := reread_bytes(workload, floor.cache_bytes, backward):
            entry["bound_us"] = round(floor.microseconds(moved + reread), 3)
        if self.times_us:
            time = statistics.median(self.times_us)
            gradient = math.prod(workload.shape) * workload.element.size if backward else 0
            output = 0 if workload.in_place and contender == OURS else result_bytes(workload) + gradient
            entry |= {
                "time_us": round(time, 3),
                "gbps": round(moved / time / 1e3, 1),
                "floor_ratio": round(time / floor.microseconds(moved), 4),
                "host_us": None if self.host_us is None else round(self.host_us, 2),
                "wall_us": None if self.wall_us is None else round(self.wall_us, 2),
                "peak_bytes": self.peak_bytes,
                "extra_bytes": None if self.peak_bytes is None else max(self.peak_bytes - output, 0),
            }
        return entry


_rig = cache(rig_named)
_warmed: dict[Job, Subject] = {}  # so that what `warm` compiled is what `measure` times


def _subject(rig_name: str, job: Job) -> Subject:
    forward = CONTENDERS[job.contender].build(rig_name, job.workload)
    return _rig(rig_name).with_backward(forward) if job.backward else forward


def measure_floor(rig_name: str) -> Floor:
    floor = _rig(rig_name).floor()
    release(rig_name)
    return floor


def release(rig_name: str) -> None:
    """Gives up the memory that `measure` keeps for the next job."""
    _rig(rig_name).release()
    _rig(rig_name).settle()


def warm(rig_name: str, job: Job) -> Measurement:
    """Makes the contender compile."""
    return _guarded(rig_name, job, "warm")


def verify(rig_name: str, job: Job) -> Measurement:
    return _guarded(rig_name, job, "verify")


def measure(rig_name: str, job: Job) -> Measurement:
    return _guarded(rig_name, job, "time")


def _guarded(rig_name: str, job: Job, depth: str) -> Measurement:
    rig = _rig(rig_name)
    try:
        result = _run(rig, job, depth)
    except Exception as error:
        result = Measurement(job, "error", one_line(error), device_lost=isinstance(error, CaptureError))
    try:
        rig.finish(())
        if depth == "warm":  # every worker is at it, and nothing is being timed
            rig.release()
        else:
            rig.trim()
    except RuntimeError as error:
        return replace(result, status="error", note=result.note or one_line(error), device_lost=True)
    return result


def _run(rig: Rig, job: Job, depth: str) -> Measurement:
    workload, contender, backward = job
    subject = _warmed.pop(job, None) or _subject(rig.name, job)
    inputs = rig.inputs(workload, backward)
    if depth == "warm":
        rig.finish(subject(inputs))
        _warmed[job] = subject
        return Measurement(job, "ok")

    right, error = Reference(rig, workload, inputs).check(
        subject(inputs), lenient=contender not in (OURS, INVARIANT)
    )
    if not right:
        return Measurement(job, "wrong", f"off by {error:.2g} against float64", error)
    if depth == "verify":
        return Measurement(job, "ok", error=error)
    peak = rig.peak_bytes(subject, inputs)
    rotation = rig.rotation(workload, backward)
    # The quieter of two passes, for every contender alike.
    times = min((rig.time(subject, rotation) for _ in range(2)), key=statistics.median)
    # Few enough calls that the launch queue never fills, and that slow kernels take little time.
    calls = int(min(max(1e4 / statistics.median(times), 7), 100))
    wall = statistics.median(times) if rig.backend == "cpu" else rig.wall_time(subject, rotation, calls)
    return Measurement(job, "ok", "", error, times, rig.host_time(subject, inputs, calls), peak, wall)

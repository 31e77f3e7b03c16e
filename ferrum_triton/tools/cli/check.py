"""`check`: every op on this machine's best backend, against float64 and beside the framework's own."""

import statistics
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from ...core.environment import forced_backend, interpreting
from ...core.jsonfile import to_text
from ..bench import measure, report
from ..bench.contenders import EAGER, OURS
from ..bench.measure import Job, Measurement
from ..bench.rigs import Rig, best_rig, rig_named
from ..bench.session import Session, machine
from ..bench.workers import Worker, WorkerError
from ..bench.workload import Workload
from ..functions import function_names
from ..tuning import trial
from .console import progress, say

# The rows and the width of the inputs, by backend. The odd ones take the kernels' unaligned paths.
_SIZES = {"triton": (8192, 4096), "metal": (4096, 4096), "cpu": (1024, 1024), "interpreter": (6, 160)}


def _workloads(rows: int, width: int, half: str) -> list[Workload]:
    every_op = [Workload(op=op, shape=(rows, width)) for op in function_names()]
    every_op = [replace(item, backward=item.has_gradient_kernel) for item in every_op]
    wide = max(rows // 16, 2), 12 * width + 1
    layouts = [
        Workload(op="sum", shape=(rows, width), axis=(0,), dtype=half),
        Workload(op="sum", shape=(rows, width), axis=None, dtype=half, out_dtype="float32"),
        Workload(op="sum", shape=(width // 16, rows, 16), strides=(16, width, 1), axis=(0, 2)),
        Workload(op="softmax", shape=wide, dtype=half, backward=True),
        Workload(
            op="cross_entropy",
            shape=wide,
            dtype=half,
            reduction="none",
            backward=True,
        ),
        Workload(
            op="topk_logprobs", shape=(max(rows // 16, 2), 32 * width + 1), dtype=half, k=20, backward=True
        ),
        Workload(op="kl_divergence", shape=wide, dtype=half, temperature=2.0, trained="p", backward=True),
        Workload(
            op="cross_entropy", shape=(rows // 2, 19, width // 8), axis=(1,), weight=True, backward=True
        ),
        Workload(op="cross_entropy", shape=(rows, width), dtype=half, soft_targets=True, backward=True),
        Workload(op="softmax", shape=wide, dtype=half, softcap=30.0, temperature="rows", name="sampling"),
        Workload(op="softmax", shape=(rows // 2, 8, width // 4), axis=(1,), dtype=half),
        Workload(op="softmax", shape=(rows, width), in_place=True),
    ]
    return [replace(item, name=item.label + "_in_place" * item.in_place) for item in every_op + layouts]


def _jobs(rig: Rig, workloads: list[Workload]) -> list[Job]:
    passes = (False,) if rig.framework == "numpy" else (False, True)
    return [
        Job(item, OURS, backward) for backward in passes for item in workloads if item.backward >= backward
    ]


def _backend(rig: Rig, workload: Workload) -> str:
    """The backend that takes this workload, which FERRUM_BACKEND may have changed."""
    return trial.prepare(workload, rig.inputs(workload)).backend


def _line(backend: str, result: Measurement, theirs: Measurement | None = None) -> dict[str, Any]:
    times = [
        statistics.median(item.times_us) if item and item.times_us else None for item in (result, theirs)
    ]
    return {
        "workload": result.job.workload.label + " +backward" * result.job.backward,
        "backend": backend,
        "status": result.status,
        "error": result.error if result.status == "ok" else None,
        "time_us": times[0],
        "framework_us": times[1],
        "note": result.note,
    }


def _timed(rig: Rig) -> list[dict[str, Any]]:
    workloads = _workloads(*_SIZES[rig.backend], "bfloat16" if rig.has_dtype("bfloat16") else "float16")
    jobs, lines = _jobs(rig, workloads), []
    with Session(rig, [job._replace(contender=name) for job in jobs for name in (OURS, EAGER)]) as session:
        with progress("compiling") as advance:
            session.compile(advance)
        with progress("checking") as advance:
            for job in jobs:
                result, theirs = (session.measure(job._replace(contender=name)) for name in (OURS, EAGER))
                backend = _backend(rig, job.workload) if result.status in ("ok", "wrong") else rig.backend
                lines.append(_line(backend, result, theirs))
                advance(len(jobs))
    return lines


def _interpreted() -> list[dict[str, Any]]:
    """In a process of its own, since Triton reads TRITON_INTERPRET as kernels are defined."""
    worker = Worker({"TRITON_INTERPRET": "1", "FERRUM_BACKEND": "triton"})
    jobs, lines = _jobs(rig_named("torch"), _workloads(*_SIZES["interpreter"], "float16")), []
    try:
        with progress("interpreting") as advance:
            for job in jobs:
                try:
                    result = worker.call(measure.verify, "torch", job)
                except WorkerError as error:
                    result = Measurement(job, "error", str(error))
                lines.append(_line("triton (interpreter)", result))
                advance(len(jobs))
    finally:
        worker.close()
    return lines


def _variants() -> list[dict[str, Any]]:
    """Every Triton kernel on awkward layouts, whichever this device would choose. Nothing is timed."""
    from ..fuzz.campaign import has_clusters, has_gpu, run_cases, usual_workers
    from ..fuzz.case import Case
    from ..fuzz.variants import variant_cases

    cases, lines = variant_cases(not has_gpu(), has_clusters()), []
    largest = max((c.x if isinstance(c, Case) else c.views[0]).parent_size for c in cases.values())
    outcomes = run_cases(list(cases.values()), usual_workers(largest))
    untimed = {"error": None, "time_us": None, "framework_us": None}
    backend = "triton" if has_gpu() else "triton (interpreter)"
    with progress("checking every variant") as advance:
        for name, (status, note) in zip(cases, outcomes, strict=True):
            lines.append({"workload": name, "backend": backend, "status": status, **untimed, "note": note})
            advance(len(cases))
    return lines


def _table(lines: list[dict[str, Any]], framework: str) -> report.Table:
    table = [["workload", "backend", "result", "error", "ours us", f"{framework} us", "speed-up", ""]]
    for line in lines:
        error, time, theirs = line["error"], line["time_us"], line["framework_us"]
        table.append(
            [
                line["workload"],
                line["backend"],
                "ok" if line["status"] == "ok" else line["status"].upper(),
                "" if error is None else f"{error:.1e}",
                *(f"{value:.1f}" if value else "" for value in (time, theirs)),
                f"{theirs / time:.2f}x" if time and theirs else "",
                line["note"],
            ]
        )
    return table


def check(as_json: bool = False) -> int:
    """Returns the exit status: 1 when any result is wrong."""
    rig = best_rig()
    no_gpu = rig.backend == "cpu"
    has_triton = all(map(find_spec, ("torch", "triton"))) and forced_backend() != "cpu"
    can_interpret = no_gpu and has_triton
    tell = say if as_json else print
    if no_gpu:
        also = "the Triton kernels run in the interpreter, at small sizes and untimed"
        tell(
            "No GPU found: the portable path is timed on the CPU"
            + (f", and {also}." if can_interpret else ".")
        )
    described = machine(rig)
    tell(f"{described['device']}: " + ", ".join(" ".join(pair) for pair in described["versions"].items()))

    # With TRITON_INTERPRET set, CPU tensors take the interpreter, which is far too slow for the timed sizes.
    timed = rig_named("numpy") if interpreting() else rig
    lines = _timed(timed) + (_interpreted() if can_interpret else [])
    if has_triton and (no_gpu or rig.backend == "triton"):
        lines += _variants()
    failed = [line for line in lines if line["status"] in ("wrong", "error")]
    if as_json:
        print(to_text({"machine": described, "passed": not failed, "checks": lines}))
    else:
        print(f"\n{report.as_text(_table(lines, timed.framework))}\n")
        passed = sum(line["status"] == "ok" for line in lines)
        print(
            f"{len(failed)} of {len(lines)} checks FAILED." if failed else f"{passed} results match float64."
        )
    return 1 if failed else 0

"""`warmup`: fills the compiler's disk cache with what the workloads need."""

import contextlib
from typing import Any

from ...backends.selection import kernel_backend
from ...core.jsonfile import InputError, to_text
from ...runtime.lookup import choose
from ..bench import measure, report
from ..bench.contenders import OURS
from ..bench.measure import Job
from ..bench.rigs import Rig, best_rig
from ..bench.workload import Workload
from ..tuning.compiling import CompilePool, default_workers
from ..tuning.trial import problem_of
from .console import progress, say

_COMPILE_SECONDS = 300


def _warm(rig: Rig, workloads: list[Workload]) -> list[dict[str, Any]]:
    backend, lines, compiling = kernel_backend(rig.backend), [], []
    workers = min(default_workers(rig.backend), len(workloads) // 2)
    with CompilePool(rig.backend, workers, _COMPILE_SECONDS) as pool, progress("compiling") as advance:
        for workload in workloads:
            why = rig.refusal(workload)
            line: dict[str, Any] = {
                "workload": workload.label,
                "status": "skipped",
                "kernels": [],
                "note": why,
            }
            lines.append(line)
            if why is None:
                with contextlib.suppress(InputError):  # it takes the portable path, which compiles nothing
                    problem = problem_of(rig, workload)
                    choice = choose(backend, problem, None)
                    line["kernels"] = list(choice.program.kernels)
                    compiling.append((workload, line, pool.submit(problem, choice.config)))
        # One real call compiles the rest, such as the backward's kernels.
        for workload, line, compiled in compiling:
            compiled.fault()
            results = [
                measure.warm(rig.name, Job(workload, OURS, backward))
                for backward in {False, workload.backward}
            ]
            note = "; ".join(result.note for result in results if result.note)
            line |= {"status": "failed" if note else "compiled", "note": note}
            advance(len(compiling))
    return lines


def warmup(workloads: list[Workload], as_json: bool) -> int:
    rig = best_rig()
    if rig.backend == "cpu":
        say("No GPU found: the portable path has nothing to compile.")
    lines = [] if rig.backend == "cpu" else _warm(rig, workloads)
    if as_json:
        print(to_text({"workloads": lines}))
    elif lines:
        rows = [
            [line["workload"], line["status"], line["note"] or ", ".join(line["kernels"])] for line in lines
        ]
        print(report.as_text([["workload", "status", "kernels"], *rows]))
    return int(any(line["status"] == "failed" for line in lines))

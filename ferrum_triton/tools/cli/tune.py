"""`tune`: searches for configs and saves them in a table."""

from pathlib import Path
from typing import Any

from ...core.jsonfile import to_text
from ...runtime.tables.sources import tables
from ..bench import report
from ..bench.rigs import best_rig
from ..bench.workload import Workload
from ..tuning.tuner import Outcome, Tuner
from .console import progress, say


def _line(outcome: Outcome) -> dict[str, Any]:
    entry, search = outcome.entry, outcome.search
    return {
        "workload": outcome.workload.label,
        "status": outcome.status,
        "heuristic_us": entry and entry.heuristic_us,
        "time_us": entry and entry.time_us,
        "config": entry and entry.to_json()["config"],
        "timed": len(search.timings) if search else 0,
        "rejected": len(search.rejected) if search else 0,
        "note": outcome.note,
    }


def _table(outcomes: list[Outcome]) -> report.Table:
    table = [["workload", "status", "timed", "heuristic us", "tuned us", "gain", "config"]]
    for outcome in outcomes:
        entry, figures = outcome.entry, ["", "", ""]
        if entry and entry.time_us and entry.heuristic_us:
            gain = entry.heuristic_us / entry.time_us - 1
            figures = [f"{entry.heuristic_us:.2f}", f"{entry.time_us:.2f}", f"{gain:.1%}"]
        remarks = [str(entry.config or "the heuristic's") if entry else "", outcome.note]
        timed = str(_line(outcome)["timed"] or "")
        table.append(
            [outcome.workload.label, outcome.status, timed, *figures, "; ".join(filter(None, remarks))]
        )
    return table


def tune(workloads: list[Workload], output: Path | None, as_json: bool, **options: Any) -> int:
    rig = best_rig()
    if rig.backend == "cpu":
        say("No GPU found, so no table was written: tuning needs CUDA with torch, or Metal with MLX.")
        return 1
    status = 0
    with progress("tuning") as advance:
        tuner = Tuner(rig, output, advance=advance, **options)
        try:
            tuner.run(workloads)
        except KeyboardInterrupt:
            status = 130
    outcomes = tuner.outcomes()
    path = tuner.table.path if tuner.table and tuner.table.path.exists() else None
    if as_json:
        lines = [_line(outcome) for outcome in outcomes]
        print(to_text({"table": path and str(path), "workloads": lines, "time": tuner.stopwatch.to_json()}))
    else:
        print(report.as_text(_table(outcomes)))

    if path is None:
        say("No table was written.")
    elif any(table.path.samefile(path) for table in tables()):
        say(f"Saved in {path}, which is in use.")
    else:
        say(f"Saved in {path}. To use it, set FERRUM_TABLES={path.resolve()}")
    if any(outcome.status in ("partly tuned", "not reached") for outcome in outcomes):
        say("Run the same command again to search on from here.")
    return status or int(path is None or any(outcome.status == "failed" for outcome in outcomes))

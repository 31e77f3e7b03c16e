"""`bench`: ours beside the framework and the installed peers."""

from importlib.util import find_spec
from pathlib import Path

from ...core.environment import interpreting
from ...core.jsonfile import InputError, check_writable, to_text
from ..bench import report, spelling
from ..bench.contenders import CONTENDERS, OURS, USUAL
from ..bench.rigs import best_rig
from ..bench.session import Session, jobs_for
from ..bench.workload import Workload
from .console import progress, say


def _check_plot(path: Path) -> None:
    spelling.choice("file type for --plot", path.suffix, (".png", ".svg", ".pdf"))
    check_writable(path)
    if find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib: pip install 'ferrum-triton[cli]'")


def _totals_table(totals: dict[str, dict[str, float]]) -> report.Table:
    table = [["weighted by calls", "workloads", "total us", "ours on the same", "our speed-up"]]
    for name, total in totals.items():
        theirs, ours = total["total_us"], total["ours_us"]
        comparison = ["", ""] if name == OURS else [f"{ours:.1f}", f"{theirs / ours:.2f}x"]
        table.append([name, str(total["workloads"]), f"{theirs:.1f}", *comparison])
    return table


def bench(
    workloads: list[Workload], against: str | None, output: Path | None, plot: Path | None, as_json: bool
) -> int:
    known, peers = ([name for name in names if name != OURS] for names in (CONTENDERS, USUAL))
    chosen = against and [spelling.choice("peer", name, known) for name in against.split(",")]
    if plot:
        _check_plot(plot)
    if output:
        check_writable(output)
    rig = best_rig()
    if rig.framework == "torch" and interpreting():
        say("TRITON_INTERPRET is set, so our times are those of Triton's interpreter.")
    elif rig.backend == "cpu":
        say("No GPU found: timing the portable path on the CPU.")
    if rig.backend == "cpu":
        peers.remove("compile")  # on a CPU it needs a C++ compiler, and minutes

    jobs = jobs_for(rig, workloads, [OURS, *dict.fromkeys(chosen or peers)], ["forward", "backward"])
    for name in sorted(set(chosen or ()) - {job.contender for job in jobs}):
        say(f"{name} is left out: it runs none of these workloads on {rig.device_name()}.")
    with Session(rig, jobs, path=output) as session:
        with progress("compiling") as advance:
            session.compile(advance)
        with progress("timing") as advance:
            failed = False
            for job in jobs:
                failed |= session.measure(job).status in ("wrong", "error") and job.contender == OURS
                advance(len(jobs))
    results = session.results()
    rows = report.rows_of(results)
    totals = report.weighted_totals(rows)

    if as_json:
        print(to_text({**results, "totals": totals}))
    else:
        tables = [report.detail_table(rows), _totals_table(totals)] if rows else []
        parts = [report.describe_machine(results), *map(report.as_text, tables)]
        print("\n\n".join(filter(None, [*parts, "\n".join(map(report.printable, report.mishaps(results)))])))
    if plot and rows:
        from ..bench.plot import plot_workloads

        plot.parent.mkdir(parents=True, exist_ok=True)
        plot_workloads(results, plot)
    return int(failed)

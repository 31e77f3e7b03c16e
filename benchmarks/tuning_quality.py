"""Heuristic against tuned against exhaustive, on shapes that were tuned and on neighbours that were not.

    python benchmarks/tuning_quality.py -o quality.json

The compile cache starts empty, each case needs other kernels, and tables from elsewhere are left out. The
neighbour lies in the tuned entry's range, and its exhaustive search reuses most of the compiled kernels.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from ferrum_triton.core.jsonfile import write_json
from ferrum_triton.runtime.tables.table import read_table
from ferrum_triton.tools.bench import report
from ferrum_triton.tools.bench.rigs import Rig, best_rig
from ferrum_triton.tools.bench.workload import Workload, parse_workload
from ferrum_triton.tools.tuning.compiling import CompilePool, default_workers
from ferrum_triton.tools.tuning.trial import Trial, problem_of
from ferrum_triton.tools.tuning.tuner import Outcome, Tuner

# A workload to tune, and the shape of its untuned neighbour.
CASES = {
    "columns": ({"op": "sum", "shape": "25216x768", "axis": 0, "dtype": "bf16"}, "20000x704"),
    "sampling": ({"op": "softmax", "shape": "8x128256"}, "8x120000"),
    "loss": ({"op": "log_softmax", "shape": "2048x50257", "dtype": "bf16"}, "1900x53001"),
}


def search(rig: Rig, workload: Workload, path: Path, **options) -> tuple[Outcome, float, list]:
    """Also its seconds, and where they went."""
    start, tuner = time.monotonic(), Tuner(rig, path, **options)
    (outcome,) = tuner.run([workload])
    if outcome.entry is None:
        sys.exit(f"{workload.label}: {outcome.status} {outcome.note}")
    seconds, steps = time.monotonic() - start, tuner.stopwatch.to_json()
    spent = ", ".join(f"{step['step']} {step['seconds']} ({step['count']})" for step in steps)
    print(f"{workload.label}: {len(outcome.search.timings)} configs; seconds {spent}", file=sys.stderr)
    return outcome, seconds, steps


def compare(rig: Rig, workload: Workload, table: Path, **options) -> dict:
    """Times the three configs afresh and in turn, since the least of many noisy timings flatters a search."""
    everything, _, steps = search(
        rig, workload, table.with_name("all.json"), exhaustive=True, retune=True, **options
    )
    timings, heuristic = everything.search.timings, everything.search.heuristic
    entry = read_table(table).entry_for(problem_of(rig, workload))
    trial = Trial(rig, workload)
    usable = entry and entry.config and not trial.fault(entry.config)
    configs = {
        "heuristic": heuristic,
        "tuned": entry.config if usable else heuristic,
        "exhaustive": next(config for config in sorted(timings, key=timings.get) if not trial.fault(config)),
    }
    samples = {name: [] for name in configs}
    for _ in range(3):
        for name, config in configs.items():
            samples[name] += trial.time(config, 7)
    return {
        "workload": workload.label,
        **{f"{name}_us": round(statistics.median(times), 2) for name, times in samples.items()},
        "candidates": len(timings),
        "search_completed": everything.search.finished,
        "exhaustive_time": steps,
        "configs": {name: str(config) for name, config in configs.items()},
    }


def as_table(lines: list[dict]) -> report.Table:
    table = [
        ["workload", "cold tune, s", "heuristic", "tuned", "exhaustive", "tuned / exhaustive", "configs"]
    ]
    for line in lines:
        times = [f"{line[f'{name}_us']:.2f}" for name in ("heuristic", "tuned", "exhaustive")]
        tuning = f"{line['tune_seconds']:.1f}" if "tune_seconds" in line else "not tuned"
        searched = str(line["candidates"]) + ("" if line["search_completed"] else " (cut short)")
        table.append(
            [line["workload"], tuning, *times, f"{line['tuned_us'] / line['exhaustive_us']:.3f}", searched]
        )
    return table


def measure(rig: Rig, pool: CompilePool, options: argparse.Namespace, scratch: Path) -> list[dict]:
    lines = []
    for name in options.case or CASES:
        described, neighbour_shape = CASES[name]
        workload, table = parse_workload(described), scratch / f"{name}.json"
        # It starts its own workers, as `tune` does.
        outcome, seconds, steps = search(rig, workload, table, budget=options.budget)
        tuning = {
            "tune_seconds": round(seconds, 1),
            "tune_configs": len(outcome.search.timings),
            "tune_time": steps,
        }
        neighbour = parse_workload({**described, "shape": neighbour_shape})
        for item, extra in ((workload, tuning), (neighbour, {})):
            lines.append(compare(rig, item, table, budget=options.exhaustive_budget, pool=pool) | extra)
            if options.output:
                write_json(options.output, {"device": rig.device_name(), "workloads": lines})
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--case", action="append", choices=CASES, help="repeat it for several (default: all)")
    parser.add_argument("--budget", type=float, help="seconds for each tune (default: that of the command)")
    parser.add_argument("--exhaustive-budget", type=float, default=600, help="seconds for each full search")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file, saved after each workload")
    options = parser.parse_args()
    rig = best_rig()
    if rig.backend == "cpu":
        sys.exit("No GPU found.")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=scratch),
        mock.patch("ferrum_triton.runtime.lookup.tables", tuple),
        CompilePool(rig.backend, default_workers(rig.backend)) as pool,
    ):
        lines = measure(rig, pool, options, Path(scratch))
    print(f"{rig.device_name()}, microseconds per call\n\n{report.as_markdown(as_table(lines))}")


if __name__ == "__main__":
    main()

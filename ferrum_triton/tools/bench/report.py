"""Results as tables and as the figures that the speed targets are stated in."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.jsonfile import InputError, check_schema, read_json
from .contenders import CONTENDERS, EAGER, INVARIANT, OURS
from .floor import LARGE_BYTES, input_bytes
from .workload import Workload, parse_workload

SCHEMA = 1

Results = dict[str, Any]
Table = list[list[str]]  # the first row is the header

# What Markdown may take for markup. An underscore inside a word is none.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_LOSS = re.compile(r"LOSS [\d.]+")


@dataclass
class Row:
    """One pass of one workload, with each contender's measurement."""

    workload: Workload
    backward: bool
    moved: int
    floor_us: float
    bound_us: float | None  # where a slice must be read twice
    by: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.workload.label + (" +backward" if self.backward else "")

    def time(self, contender: str) -> float | None:
        time: float | None = self.by.get(contender, {}).get("time_us")
        return time

    def wall(self, contender: str) -> float | None:
        """Results from release 0.1.0 have none."""
        time: float | None = self.by.get(contender, {}).get("wall_us")
        return time

    def ratio(self, contender: str) -> float | None:
        time = self.time(contender)
        return None if time is None else time / self.floor_us

    @property
    def best_peer(self) -> str:
        """The empty string where no peer has a time."""
        timed = {
            name: time for name in self.by if name not in (OURS, INVARIANT) and (time := self.time(name))
        }
        return min(timed, key=timed.__getitem__, default="")

    def behind(self, share: float, microseconds: float) -> bool:
        """Whether ours trails the best peer by more than both margins."""
        ours, peer = self.time(OURS), self.time(self.best_peer)
        return bool(ours and peer and ours > peer + max(share * peer, microseconds))

    @property
    def is_loss(self) -> bool:
        return self.behind(0.03, 0.3)


def load_results(path: Path) -> Results:
    """Reads the JSON of `ferrum-triton bench` or of the pytest-benchmark suite."""
    results = read_json(path)
    if not isinstance(results, dict) or not {"machine", "measurements"} <= results.keys():
        raise InputError(f"{path}: holds no results of ferrum-triton bench or of pytest benchmarks")
    try:
        check_schema({"schema": SCHEMA, **results}, SCHEMA)
        markdown(results)  # which reads every field
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except KeyError as error:
        raise InputError(f"{path}: the field {error} is missing") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path}: a field holds the wrong kind of value ({error})") from None
    return results


def rows_of(results: Results) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    for entry in results["measurements"]:
        key = entry["workload"]["name"], entry["pass"]
        if key not in rows:
            workload, is_backward = parse_workload(entry["workload"]), entry["pass"] == "backward"
            rows[key] = Row(workload, is_backward, entry["bytes"], entry["floor_us"], entry.get("bound_us"))
        rows[key].by[entry["contender"]] = entry
    return [row for row in rows.values() if any(entry["status"] != "skipped" for entry in row.by.values())]


def contenders_of(rows: Iterable[Row]) -> list[str]:
    present = {name for row in rows for name, entry in row.by.items() if entry["status"] != "skipped"}
    return [name for name in CONTENDERS if name in present]


def describe_machine(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['device']} ({versions}). The floor is a launch of {machine['launch_us']:.2f} us "
        f"plus the bytes that must move at {machine['copy_gbps']:.0f} GB/s."
    )


def _figure(value: float | None, spec: str = ".1f", unit: float = 1) -> str:
    return "" if value is None else format(value / unit, spec)


def _cell(row: Row, contender: str) -> str:
    status = row.by.get(contender, {}).get("status", "skipped")
    return _figure(row.time(contender)) if status in ("ok", "skipped") else str(status)


def time_table(rows: Sequence[Row]) -> Table:
    """In microseconds."""
    names = contenders_of(rows)
    walled = [name for name in (OURS, EAGER) if any(row.wall(name) for row in rows)]
    walls = [f"{name}, wall" for name in walled]
    table = [["workload", "floor", *names, *walls, "GB/s", "x floor", "x best peer", "host", "extra MiB"]]
    for row in rows:
        ours, time, peer = row.by.get(OURS, {}), row.time(OURS), row.time(row.best_peer)
        against = _figure(time / peer if time and peer else None, ".2f")
        table.append(
            [
                row.name,
                _figure(row.floor_us) + (f" ({row.bound_us:.1f})" if row.bound_us else ""),
                *(_cell(row, name) for name in names),
                *(_figure(row.wall(name)) for name in walled),
                _figure(ours.get("gbps"), ".0f"),
                _figure(row.ratio(OURS), ".2f")
                + (f" ({time / row.bound_us:.2f})" if time and row.bound_us else ""),
                f"LOSS {against}" if row.is_loss else against,
                _figure(ours.get("host_us")),
                _figure(ours.get("extra_bytes"), ".2f", 2**20),
            ]
        )
    return table


def detail_table(rows: Sequence[Row]) -> Table:
    table = [
        ["workload", "calls", "contender", "device us", "wall us", "GB/s", "of floor", "host us", "peak MiB"]
    ]
    for row in rows:
        for position, name in enumerate(contenders_of([row])):
            entry, ratio = row.by[name], row.ratio(name)
            table.append(
                [
                    *(["", ""] if position else [row.name, str(row.workload.count)]),
                    name,
                    _cell(row, name),
                    _figure(row.wall(name)),
                    _figure(entry.get("gbps"), ".0f"),
                    _figure(ratio and 1 / ratio, ".0%"),
                    _figure(entry.get("host_us")),
                    _figure(entry.get("peak_bytes"), ".2f", 2**20),
                ]
            )
    return table


def weighted_totals(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Each contender's time over the calls that it and ours both ran, with ours on those same calls.

    A workload that was measured with its backward counts once, with it.
    """
    last_pass = {row.workload.label: row for row in sorted(rows, key=lambda row: row.backward)}.values()
    totals = {}
    for name in contenders_of(rows):
        shared = [(row.workload.count, row.time(name), row.time(OURS)) for row in last_pass]
        timed = [(count, theirs, ours) for count, theirs, ours in shared if theirs and ours]
        if timed:
            totals[name] = {
                "workloads": len(timed),
                "total_us": round(sum(count * theirs for count, theirs, _ in timed), 3),
                "ours_us": round(sum(count * ours for count, _, ours in timed), 3),
            }
    return totals


def _selections(rows: Sequence[Row]) -> dict[str, list[Row]]:
    def large(test: Callable[[Row], bool]) -> list[Row]:
        return [row for row in rows if row.moved >= LARGE_BYTES and test(row)]

    def in_group(group: str, backward: bool) -> list[Row]:
        return large(lambda row: row.workload.group == group and row.backward == backward)

    def plain(backward: bool) -> list[Row]:
        return large(lambda row: row.workload.group != "logits" and row.backward == backward)

    selections = {
        "forward": plain(False),
        "forward and backward": plain(True),
        "logits ops, forward": in_group("logits", False),
        "logits ops, forward and backward": in_group("logits", True),
    }
    selections = {title: chosen for title, chosen in selections.items() if chosen}
    return selections | ({"all": large(lambda row: True)} if len(selections) > 1 else {})


def summary_table(rows: Sequence[Row]) -> Table:
    """Time over the floor, on the workloads that move 64 MiB or more."""
    table = [["workloads of 64 MiB or more", "contender", "ran", "x floor, geometric mean", "worst", "on"]]
    for title, chosen in _selections(rows).items():
        for position, name in enumerate([*contenders_of(chosen), "best peer"]):
            pairs = [(row.ratio(row.best_peer if name == "best peer" else name), row.name) for row in chosen]
            ratios = [(ratio, label) for ratio, label in pairs if ratio]
            if ratios:
                mean, (worst, where) = statistics.geometric_mean(ratio for ratio, _ in ratios), max(ratios)
                ran = f"{len(ratios)} of {len(chosen)}"
                table.append(["" if position else title, name, ran, f"{mean:.3f}", f"{worst:.2f}", where])
    return table


def findings(rows: Sequence[Row]) -> list[str]:
    """Where ours fails, loses or takes more memory than it should."""

    def listing(title: str, items: list[str]) -> str:
        return f"{title}: {len(items)} of {len(rows)}" + (f" ({', '.join(items)})." if items else ".")

    def losses(test: Callable[[Row], bool], peer: str = "") -> list[str]:
        return [
            f"{row.name} {row.time(OURS):.1f} us against {name}'s {row.time(name):.1f}"
            for row in rows
            if test(row) and (name := peer or row.best_peer)
        ]

    def wasteful(row: Row) -> bool:
        extra = row.by.get(OURS, {}).get("extra_bytes") or 0
        return bool(extra > max(0.02 * input_bytes(row.workload), 4 * 2**20))

    failed = [row.name for row in rows if row.by.get(OURS, {}).get("status") in ("wrong", "error")]
    lines = [
        listing("Ours failed", failed),
        listing("More than 10% and 1 us behind the best peer", losses(lambda row: row.behind(0.1, 1))),
        listing("More than 3% and 0.3 us behind the best peer", losses(lambda row: row.is_loss)),
        listing(
            "Slower than eager", losses(lambda row: 0 < (row.time(EAGER) or 0) < (row.time(OURS) or 0), EAGER)
        ),
        listing("Workspace above 2% of the input and 4 MiB", [row.name for row in rows if wasteful(row)]),
    ]
    costs = [
        (time / ours, row.name) for row in rows if (time := row.time(INVARIANT)) and (ours := row.time(OURS))
    ]
    if costs:
        mean, (worst, where) = statistics.geometric_mean(cost for cost, _ in costs), max(costs)
        lines.append(
            f"Batch invariance takes {mean:.3f} times as long, as a geometric mean of {len(costs)}, "
            f"and at worst {worst:.2f} ({where})."
        )
    if bounds := [
        f"{row.name} {time / row.bound_us:.2f}" for row in rows if row.bound_us and (time := row.time(OURS))
    ]:
        lines.append(
            "Where the cache holds no slice, a figure in brackets is for the bound, which counts the second "
            f"read. Ours over that bound: {', '.join(bounds)}."
        )
    walls = [ours / eager for row in rows if (ours := row.wall(OURS)) and (eager := row.wall(EAGER))]
    if walls:
        lines.append(
            f"In an eager loop, ours takes {statistics.geometric_mean(walls):.2f} times eager's wall time, "
            f"as a geometric mean of {len(walls)}."
        )
    hosts = {
        name: [host for row in rows if not row.backward and (host := row.by.get(name, {}).get("host_us"))]
        for name in contenders_of(rows)
    }
    medians = [f"{name} {statistics.median(times):.1f} us" for name, times in hosts.items() if times]
    return lines + ([f"Median host time of a forward call: {', '.join(medians)}."] if medians else [])


def mishaps(results: Results) -> list[str]:
    """What was skipped or failed, grouped by cause."""
    causes: dict[tuple[str, str], dict[str, None]] = {}
    for entry in results["measurements"]:
        if entry["status"] != "ok":
            who = "skipped" if entry["status"] == "skipped" else f"{entry['contender']}, {entry['status']}"
            causes.setdefault((who, entry["note"]), {})[entry["workload"]["name"]] = None
    return [
        f"{who}: {note}" + ("" if note.endswith("not installed") else f" ({', '.join(names)})")
        for (who, note), names in causes.items()
    ]


def _is_numeric(column: Sequence[str]) -> bool:
    return any(cell[:1].isdigit() for cell in column[1:])


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey: control characters are spelled as in Python."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _literal(text: str) -> str:
    """Markdown that shows the text as it is."""
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", printable(line)) for line in re.split(r"\r?\n", text))


def as_text(table: Table) -> str:
    table = [[printable(cell) for cell in row] for row in table]
    columns = [
        [(cell.rjust if _is_numeric(column) else cell.ljust)(max(map(len, column))) for cell in column]
        for column in zip(*table, strict=True)
    ]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def as_markdown(table: Table) -> str:
    rule = ["--:" if _is_numeric(column) else "---" for column in zip(*table, strict=True)]
    body = [
        [_literal(name), *(f"**{cell}**" if _LOSS.fullmatch(cell) else _literal(cell) for cell in cells)]
        for name, *cells in table[1:]
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [table[0], rule, *body])


def markdown(results: Results) -> str:
    rows = rows_of(results)
    parts = [
        _literal(describe_machine(results)),
        as_markdown(summary_table(rows)),
        "\n".join(f"- {_literal(line)}" for line in findings(rows)),
        "Times are microseconds per call; the columns from GB/s on are ours. LOSS marks ours more than 3% "
        "and 0.3 us behind the best peer. A blank cell is a workload that the peer has no kernel for.",
    ]
    for title, backward in (("Forward", False), ("Forward and backward", True)):
        if chosen := [row for row in rows if row.backward == backward]:
            parts += [f"### {title}", as_markdown(time_table(chosen))]
    if lines := mishaps(results):
        parts += ["### Failed and skipped", "\n".join(f"- {_literal(line)}" for line in lines)]
    return "\n\n".join(parts) + "\n"

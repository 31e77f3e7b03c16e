"""Results as pictures. Time over the floor is on a log axis, so a loss looks as large as the same win."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .contenders import CONTENDERS, OURS
from .report import Results, contenders_of, printable, rows_of

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLORS = ("#d55e00", "#555555", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9")
_STYLES = {
    name: {"color": color, "marker": marker, "label": name, "zorder": 3 if name == OURS else 2}
    for name, color, marker in zip(CONTENDERS, _COLORS, "os^Dvx+<", strict=True)
}


def _ratio_axis(axis: Any) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
    axis.set_label_text("time / floor (lower is better)")


def plot_workloads(results: Results, path: Path) -> None:
    rows = rows_of(results)
    figure = Figure(figsize=(10, 1.6 + 0.17 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    axes.set_title(printable(results["machine"]["device"]), parse_math=False)
    for name in contenders_of(rows):
        points = [(ratio, place) for place, row in enumerate(rows) if (ratio := row.ratio(name))]
        if points:
            axes.plot(*zip(*points, strict=True), linestyle="", markersize=5, **_STYLES[name])  # type: ignore[arg-type]
    axes.axvline(1, color="black", linewidth=0.8)
    labels = [row.name + " (LOSS)" * row.is_loss + " (FAILED)" * (not row.time(OURS)) for row in rows]
    axes.set_yticks(range(len(rows)), [*map(printable, labels)], fontsize=7, parse_math=False)
    axes.set_ylim(len(rows), -1)
    axes.grid(alpha=0.25)
    _ratio_axis(axes.xaxis)
    figure.legend(loc="outside lower center", ncols=len(_STYLES))
    figure.savefig(path, dpi=110)


def plot_widths(results: Results, path: Path) -> None:
    """A panel per op, against the length of the reduced axis."""
    rows = sorted(
        (row for row in rows_of(results) if not row.backward), key=lambda r: r.workload.reduced_count
    )
    ops = sorted({row.workload.op for row in rows})
    figure = Figure(figsize=(10, 3.4 * len(ops)), layout="constrained")
    for axes, op in zip(figure.subplots(len(ops), squeeze=False)[:, 0], ops, strict=True):
        chosen = [row for row in rows if row.workload.op == op]
        for name in contenders_of(chosen):
            widths, ratios = (
                [row.workload.reduced_count for row in chosen],
                [row.ratio(name) for row in chosen],
            )
            axes.plot(widths, ratios, markersize=3, linewidth=1.8 if name == OURS else 0.8, **_STYLES[name])
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        title = f"{op} of {chosen[0].workload.dtype} on {results['machine']['device']}"
        axes.set(yscale="log", xlabel="row width")
        axes.set_title(printable(title), parse_math=False)
        axes.grid(alpha=0.25)
        _ratio_axis(axes.yaxis)
        axes.legend(ncols=len(_STYLES), fontsize=8)
    figure.savefig(path, dpi=110)

"""The commands and their options. Each command's work is in the module of its name, imported on use."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from ... import __version__
from ...core.errors import BackendError, ConfigError
from ...core.jsonfile import InputError
from ..bench import spelling
from .console import say
from .selection import or_standard_grid, select

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_SHAPES = Path("shapes.json")

File = Annotated[Path | None, typer.Argument(metavar="WORKLOADS.json", help="As `record` writes it.")]
Op = Annotated[str | None, typer.Option(metavar="NAME", help="The function, as in softmax or sum.")]
Shape = Annotated[str | None, typer.Option(metavar="SIZES", help="As in 4096x50257.")]
Axis = Annotated[
    str | None,
    typer.Option("--axis", "--dim", metavar="AXES", help="As in -1, 0,2,3 or all [default: the op's]."),
]
Dtype = Annotated[str | None, typer.Option(metavar="TYPE", help="As in bf16 [default: float32].")]
OutDtype = Annotated[str | None, typer.Option(metavar="TYPE", help="The result's type [default: the op's].")]
Strides = Annotated[str | None, typer.Option(metavar="STEPS", help="In elements [default: row-major].")]
K = Annotated[str | None, typer.Option("--k", metavar="COUNT", help="For a top-k [default: 1].")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Reductions and softmax at the memory roofline: check them, time them and tune them."""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


@app.command()
def check(as_json: Json = False) -> None:
    """Run every op against float64, timed beside the framework's own.

    Exits with status 1 when a result is wrong.

    \b
    Example:
      ferrum-triton check
    """
    from .check import check

    raise typer.Exit(check(as_json))


@app.command()
def fuzz(
    calls: Annotated[int, typer.Option(min=1, metavar="N", help="How many to make.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, max=2**62, metavar="N", help="That of the first call.")] = 0,
    largest: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Elements in an input [default: 10000000; no GPU: 4000]."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Processes; 0 runs all in this one [default: one per core]."),
    ] = None,
    variants: Annotated[
        bool, typer.Option("--variants", help="Make check's calls of every variant, and no random ones.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Compare random calls of the Triton kernels with float64.

    Each failure comes with the command that repeats it, and the exit status is then 1.

    \b
    Example:
      ferrum-triton fuzz --calls 300 --seed 5000
    """
    from .fuzz import fuzz

    raise typer.Exit(fuzz(seed, calls, largest, workers, variants, as_json))


@app.command()
def info(as_json: Json = False) -> None:
    """Show the backends, devices, versions and tables.

    \b
    Example:
      ferrum-triton info --json
    """
    from .info import info

    raise typer.Exit(info(as_json))


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program to run.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The workload file.")] = _SHAPES,
    as_json: Json = False,
) -> None:
    """Run a program and write down its reductions and softmaxes.

    The program runs unchanged, and its exit status becomes ours. torch's own calls count, and their backward.

    \b
    Example:
      ferrum-triton record -o shapes.json -- python train.py --steps 3
    """
    from .record import record

    raise typer.Exit(record(command, output, as_json))


@app.command()
def tune(
    context: typer.Context,
    file: File = None,
    op: Op = None,
    shape: Shape = None,
    axis: Axis = None,
    dtype: Dtype = None,
    out_dtype: OutDtype = None,
    strides: Strides = None,
    k: K = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="For all workloads, as in 90s or 5m [default: 25s each]."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The table to extend [default: your own for this GPU]."),
    ] = None,
    retune: Annotated[
        bool, typer.Option("--retune", help="Search again where the table has an entry.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find the fastest config for each workload, and save a table.

    With no workload it tunes a standard grid. Interrupt it at any time: a rerun resumes.

    \b
    Examples:
      ferrum-triton tune shapes.json --budget 5m
      ferrum-triton tune --op softmax --shape 4096x50257 --axis -1 --dtype bf16 -o table.json
    """
    workloads, seconds = select(context.params), None if budget is None else spelling.duration(budget)
    from .tune import tune

    raise typer.Exit(tune(or_standard_grid(workloads), output, as_json, budget=seconds, retune=retune))


@app.command()
def bench(
    context: typer.Context,
    file: File = None,
    op: Op = None,
    shape: Shape = None,
    axis: Axis = None,
    dtype: Dtype = None,
    out_dtype: OutDtype = None,
    strides: Strides = None,
    k: K = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="PEERS", help="As in eager,compile,quack,liger,flaggems [default: those five]."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Save the results as they come.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the results in this .png, .svg or .pdf.")] = None,
    as_json: Json = False,
) -> None:
    """Time ours beside the framework and the installed peers.

    With no workload it times the standard grid.

    \b
    Examples:
      ferrum-triton bench shapes.json --plot shapes.png
      ferrum-triton bench --op sum --shape 25216x768 --axis 0 --dtype bf16 --against eager
    """
    workloads = or_standard_grid(select(context.params))
    from .bench import bench

    raise typer.Exit(bench(workloads, against, output, plot, as_json))


@app.command()
def explain(
    context: typer.Context,
    file: File = None,
    op: Op = None,
    shape: Shape = None,
    axis: Axis = None,
    dtype: Dtype = None,
    out_dtype: OutDtype = None,
    strides: Strides = None,
    k: K = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Another GPU, as in H100 or M3 Max.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a workload's plan, kernels and config, running nothing.

    \b
    Example:
      ferrum-triton explain --op sum --shape 25216x768 --axis 0 --dtype bf16 --device H100
    """
    workloads = select(context.params)
    from .explain import explain

    raise typer.Exit(explain(workloads, device, as_json))


@app.command()
def warmup(
    context: typer.Context,
    file: File = None,
    op: Op = None,
    shape: Shape = None,
    axis: Axis = None,
    dtype: Dtype = None,
    out_dtype: OutDtype = None,
    strides: Strides = None,
    k: K = None,
    as_json: Json = False,
) -> None:
    """Compile ahead of time, so that serving compiles nothing.

    With no workload it compiles for the standard grid. Run it after `tune`.

    \b
    Example:
      ferrum-triton warmup shapes.json
    """
    workloads = or_standard_grid(select(context.params))
    from .warmup import warmup

    raise typer.Exit(warmup(workloads, as_json))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")


def run(arguments: list[str]) -> int:
    """Runs a command and returns its exit status. A mistake in the input is one line and status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return int(app(arguments, prog_name="ferrum-triton", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except (InputError, BackendError, ConfigError, OSError) as error:
        message = str(error)
    except Exception as error:
        # Typer's usage errors come from Click or from its own copy of Click, by version.
        if not hasattr(error, "format_message"):
            raise
        message = f"{error.format_message().rstrip('.')}. {_choices(getattr(error, 'ctx', None))}"
    say(f"ferrum-triton: {' '.join(message.split())}")
    return 2


def _choices(context: Any) -> str:
    if context is None:
        return ""
    if commands := getattr(context.command, "commands", None):
        return f"The commands are {', '.join(commands)}."
    options = [name for parameter in context.command.params for name in parameter.opts if name[:2] == "--"]
    return f"The options of {context.info_name} are {', '.join(options)}."

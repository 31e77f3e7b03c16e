"""The commands and their options. Each command's work is in the module of its name, imported on use."""

import warnings
from typing import Annotated, Any

import typer

from .. import __version__
from ..errors import BackendError, ConfigError
from ..jsonfile import InputError
from .console import say

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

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
        message = f"{error.format_message()} {_choices(getattr(error, 'ctx', None))}"
    say(f"ferrum-triton: {' '.join(message.split())}")
    return 2


def _choices(context: Any) -> str:
    if context is None:
        return ""
    if commands := getattr(context.command, "commands", None):
        return f"The commands are {', '.join(commands)}."
    options = [name for parameter in context.command.params for name in parameter.opts if name[:2] == "--"]
    return f"The options of {context.info_name} are {', '.join(options)}."

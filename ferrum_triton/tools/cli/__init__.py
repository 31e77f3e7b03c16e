"""The `ferrum-triton` command. Only `check` works without the `cli` extra."""

import io
import sys
from collections.abc import Sequence
from importlib.util import find_spec

_EXTRA = ("typer", "rich", "filelock")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names come from files, in any script
    missing = [name for name in _EXTRA if find_spec(name) is None]
    if not missing:
        from .app import run

        return run(arguments)
    if arguments in (["check"], ["check", "--json"]):
        from .check import check

        return check(as_json="--json" in arguments)
    needs = ", ".join(missing)
    print(f"ferrum-triton: this command needs {needs}: pip install 'ferrum-triton[cli]'", file=sys.stderr)
    return 2

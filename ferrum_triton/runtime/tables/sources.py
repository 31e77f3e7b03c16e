"""Where tables are found, best first: FERRUM_TABLES, the user's own folder, and those that ship."""

import functools
import os
import re
import warnings
from pathlib import Path

from ...backends.interface import Device
from ...core.jsonfile import InputError
from .table import Table, read_table

_PACKAGE = Path(__file__).parents[1]

_warned: set[Path] = set()


def user_folder() -> Path:
    return Path(
        os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "ferrum-triton", "tables"
    )


def user_table(device: Device) -> Path:
    return user_folder() / ("-".join(re.findall("[a-z0-9]+", device.name.lower())) + ".json")


def shipped_folder() -> Path:
    in_wheel = _PACKAGE / "_configs"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "autotune_configs"


def tables() -> tuple[Table, ...]:
    """Every readable table. Files are read once, so a running program does not change course."""
    return _load(os.environ.get("FERRUM_TABLES", ""), user_folder())


def forget() -> None:
    _load.cache_clear()


@functools.lru_cache(maxsize=4)
def _load(listed: str, own: Path) -> tuple[Table, ...]:
    places = [Path(os.path.expanduser(item.strip())) for item in listed.split(os.pathsep) if item.strip()]
    places += [folder for folder in (own, shipped_folder()) if os.path.isdir(folder)]
    paths = (path for place in places for path in (_files_in(place) if os.path.isdir(place) else [place]))
    found = []
    for path in dict.fromkeys(Path(os.path.abspath(path)) for path in paths):
        try:
            found.append(read_table(path))
        except InputError as error:
            warn_once(path, f"{error}; this table is ignored")
    return tuple(found)


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if not path.name.startswith("."))


def warn_once(path: Path, message: str) -> None:
    if path not in _warned:
        _warned.add(path)
        warnings.warn(message, RuntimeWarning, stacklevel=2)

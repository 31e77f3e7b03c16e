"""A table and its file. Reading one yields integers and known names, and nothing else reaches a kernel."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ...backends.interface import Device, Problem
from ...core.config import Config
from ...core.jsonfile import InputError, check_schema, read_json
from ...layout.swizzle import Swizzle
from .scope import SIZES, Scope, kind_of, sizes_of

SCHEMA = 1

# No GPU takes more than this in a block, and the limit keeps a table from asking for vast compilations.
_LARGEST_CHOICE = 2**20


@dataclass(frozen=True)
class Entry:
    scope: Scope
    config: Config | None  # None where nothing beat the heuristic
    time_us: float | None = None
    heuristic_us: float | None = None
    workload: str = ""  # what was measured
    resume_at: int | None = None  # for a search that was cut short: how far down the candidates it got

    def to_json(self) -> dict[str, Any]:
        config = self.config and {
            key: value for key, value in asdict(self.config).items() if value is not None
        }
        unfinished = {} if self.resume_at is None else {"resume_at": self.resume_at}
        measured = {"time_us": self.time_us, "heuristic_us": self.heuristic_us, **unfinished}
        scope = {"kind": self.scope.kind, "sizes": self.scope.ranges}
        return {"workload": self.workload, **measured, "config": config, **scope}


@dataclass(frozen=True)
class Table:
    path: Path
    backend: str
    device: Device
    versions: dict[str, str] = field(default_factory=dict)
    entries: tuple[Entry, ...] = ()

    def serves(self, backend: str, device: Device) -> bool:
        return (self.backend, self.device.name) == (backend, device.name)

    def entry_for(self, problem: Problem) -> Entry | None:
        kind, sizes = kind_of(problem), sizes_of(problem)
        return next((entry for entry in self.entries if entry.scope.covers(kind, sizes)), None)

    def to_json(self) -> dict[str, Any]:
        header = {"backend": self.backend, "device": asdict(self.device), "versions": self.versions}
        return {"schema": SCHEMA, **header, "entries": [entry.to_json() for entry in self.entries]}


def read_table(path: Path) -> Table:
    """Raises InputError, which names the file and the cause."""
    document, place = read_json(path), str(path)
    try:
        if not isinstance(document, dict):
            raise InputError('not a table, which is an object with "schema", "device" and "entries"')
        check_schema(document, SCHEMA)
        backend, device = _get(document, "backend", str), _get(document, "device", dict)
        if backend not in ("triton", "metal"):
            raise InputError(f'"backend" must be triton or metal; got {backend!r}')
        device = Device(
            _get(device, "name", str), _get(device, "cores", int), _get(device, "capability", int, 0)
        )
        if device.cores < 1:
            raise InputError(f'"cores" must be at least 1; got {device.cores}')
        versions, entries = _get(document, "versions", dict, {}), []
        for number, entry in enumerate(_get(document, "entries", list), 1):
            place = f"{path}: entry {number}"
            entries.append(_entry(entry))
    except (ValueError, TypeError) as error:  # ours, or from the checks in Config and Swizzle
        raise InputError(f"{place}: {error}") from None
    return Table(path, backend, device, versions, tuple(entries))


_REQUIRED = object()
_DESCRIBED = {str: "text", int: "a whole number", float: "a number", dict: "an object", list: "a list"}


def _get(source: object, key: str, kind: type, default: object = _REQUIRED) -> Any:
    if not isinstance(source, dict):
        raise InputError(f'expected an object with "{key}"; got {source!r:.60}')
    value = source.get(key)
    if value is None:
        if default is _REQUIRED:
            raise InputError(f'"{key}" is missing')
        return default
    return _typed(key, value, kind)


def _typed(key: str, value: Any, kind: type) -> Any:
    # Tools that rewrite JSON may turn 4 into 4.0, and back.
    if (kind is float and type(value) is int and abs(value) < 2**53) or (
        kind is int and type(value) is float and value.is_integer()
    ):
        value = kind(value)
    if type(value) is not kind:
        raise InputError(f'"{key}" must be {_DESCRIBED[kind]}; got {value!r:.60}')
    return value


def _entry(entry: object) -> Entry:
    sizes = _get(entry, "sizes", dict)
    ranges = {}
    for name in SIZES:
        ends = [_typed(name, end, int) for end in _get(sizes, name, list)]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise InputError(f'"{name}" must be a range, [lowest, highest]; got {ends}')
        ranges[name] = ends[0], ends[1]
    config = _get(entry, "config", dict, None)
    return Entry(
        Scope(_get(entry, "kind", dict), ranges),
        None if config is None else _config(config),
        _get(entry, "time_us", float, None),
        _get(entry, "heuristic_us", float, None),
        _get(entry, "workload", str, ""),
        _get(entry, "resume_at", int, None),
    )


def _config(given: dict[str, Any]) -> Config:
    defaults = {item.name: item.default for item in fields(Config)}
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name not in defaults:
            raise InputError(f"a config has no {name!r}; it has {', '.join(defaults)}")
        if name == "swizzle":
            values[name] = value and Swizzle(*(_get(value, key, int) for key in ("bits", "base", "shift")))
            continue
        values[name] = _typed(name, value, type(defaults[name]))
        if type(values[name]) is int and values[name] > _LARGEST_CHOICE:
            raise InputError(f'"{name}" is {value}, which no device can run; the limit is {_LARGEST_CHOICE}')
    return Config(**values)

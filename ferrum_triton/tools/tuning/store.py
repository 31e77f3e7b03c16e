"""Saves entries into a table that other tuners may be saving to as well."""

from dataclasses import replace

from filelock import FileLock

from ...core.jsonfile import InputError, write_json
from ...runtime.tables.sources import forget
from ...runtime.tables.table import Entry, Table, read_table


def reread(table: Table) -> Table:
    """The table with the entries that its file holds now. Raises InputError if it is not ours to extend."""
    if not table.path.exists():
        return replace(table, entries=())
    try:
        saved = read_table(table.path)
    except InputError as error:
        raise InputError(
            f"{error}; it is left untouched: repair it, remove it or name another with -o"
        ) from None
    if not saved.serves(table.backend, table.device):
        raise InputError(
            f"{table.path}: is a table for {saved.device.name}, and this is {table.device.name}; "
            "name another file with -o"
        )
    return replace(table, entries=saved.entries)


def save_entry(table: Table, entry: Entry, overwrite: bool = True) -> None:
    path = table.path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        entries = list(reread(table).entries)
        scopes = [saved.scope for saved in entries]
        if entry.scope not in scopes:
            entries.append(entry)
        elif overwrite:
            entries[scopes.index(entry.scope)] = entry
        write_json(path, replace(table, entries=tuple(entries)).to_json())
    forget()

"""Reading and writing the JSON files that people keep: tables, workloads and results."""

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SIZE_LIMIT = 16 * 2**20


class InputError(ValueError):
    """Something that a person typed or saved cannot be used. The message is one line that says why."""


def read_json(path: Path) -> Any:
    """Takes UTF-8, -16 or -32, with or without a byte order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > SIZE_LIMIT:
        raise InputError(f"{path}: larger than the limit of {SIZE_LIMIT >> 20} MiB")
    if not data.strip():
        raise InputError(f"{path}: the file is empty")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: {_cause(error)} (line {error.lineno}, column {error.colno})") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not usable JSON: {error}") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if not after or error.msg.startswith("Unterminated"):
        return "the JSON is cut short"
    if "trailing comma" in error.msg or (before.endswith(",") and after[0] in "]}"):
        return "JSON allows no comma after the last item"
    if after.startswith(("//", "/*", "#", "```")):
        return "JSON allows no comments or code fences"
    return f"not valid JSON: {error.msg}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result and result[key] != value:
            raise ValueError(f"the key {key!r} appears twice in one object, with different values")
        result[key] = value
    return result


def check_schema(document: Mapping[str, Any], newest: int) -> None:
    schema = document.get("schema")
    if isinstance(schema, bool) or not isinstance(schema, (int, float)) or not schema >= 1:
        raise InputError(f'"schema" must be a version number, such as {newest}; got {schema!r}')
    if schema > newest:
        raise InputError(
            f"schema {schema} is newer than this version reads ({newest}); upgrade ferrum-triton"
        )


def to_text(document: Any, indent: str = "") -> str:
    """JSON with each item of a list of objects on a line of its own, which reads and diffs well."""
    inner = indent + "  "
    if isinstance(document, list) and document and isinstance(document[0], dict):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in document) + f"\n{indent}]"
    if isinstance(document, dict) and not indent:
        lines = (f"{inner}{json.dumps(key)}: {to_text(value, inner)}" for key, value in document.items())
        return "{\n" + ",\n".join(lines) + "\n}"
    return json.dumps(document)


def check_writable(path: Path) -> None:
    """For use before long work, so that its result is not lost to a mistyped path."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: cannot be written, since {folder} is not a writable folder")


def write_json(path: Path, document: Any) -> None:
    """Atomic: a reader sees the old file or the new one, whenever this process dies."""
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        path.write_text(to_text(document) + "\n", encoding="utf-8")
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(to_text(document) + "\n", encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)

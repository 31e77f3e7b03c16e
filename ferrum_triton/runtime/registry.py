"""Finds what a saved program names. A key such as `reduction:...` spells out an op that is made on demand."""

from collections.abc import Callable
from typing import Any

# By a key's text before its first colon. Each takes the text after it, and gives an op or a primitive.
RESOLVERS: dict[str, Callable[[str], Any]] = {}


def resolved(key: str) -> Any:
    prefix, _, rest = key.partition(":")
    if prefix not in RESOLVERS:
        raise ValueError(f"this version of ferrum_triton has no op {prefix!r}; a newer one saved the program")
    return RESOLVERS[prefix](rest)

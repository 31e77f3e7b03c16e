"""The environment variables that decide how a call runs. They are read on every call."""

import os
from collections.abc import Hashable

INVARIANT = "FERRUM_BATCH_INVARIANT"

# The dict behind `os.environ`, whose own `get` takes a microsecond to miss: it raises and catches two errors.
_get = vars(os.environ)["_data"].get
_BACKEND, _INTERPRET, _INVARIANT, _AUTOTUNE = map(
    os.environ.encodekey, ("FERRUM_BACKEND", "TRITON_INTERPRET", INVARIANT, "FERRUM_AUTOTUNE")
)


def snapshot() -> Hashable:
    """Changes when any of them does."""
    return _get(_BACKEND), _get(_INTERPRET), _get(_INVARIANT)


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")


def autotuning() -> bool:
    return _get(_AUTOTUNE) is not None and switched_on("FERRUM_AUTOTUNE")


def invariant() -> bool:
    return _get(_INVARIANT) is not None and switched_on(INVARIANT)


def interpreting() -> bool:
    return switched_on("TRITON_INTERPRET")


def forced_backend() -> str:
    """The name in FERRUM_BACKEND, or the empty string."""
    return os.environ.get("FERRUM_BACKEND", "").strip().lower()

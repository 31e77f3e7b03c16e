"""The exceptions that are ours. Everything else is a plain TypeError or ValueError."""

from typing import NoReturn


class AxisError(ValueError, IndexError):
    """An axis is out of range for the input's shape."""


class BackendError(RuntimeError, ValueError):
    """The backend that was asked for does not exist, is not installed or cannot take this input."""


class ConfigError(ValueError):
    """A config is malformed, or does not fit this call or this device."""


def refuse_gradient(instead: str) -> NoReturn:
    """Where a framework would take the result of a user's reduction for a constant."""
    raise ValueError(
        f"a reduction from ft.reduction has no gradient, and x requires one; {instead}, or compose it from "
        "the built-in reductions, which have gradients"
    )

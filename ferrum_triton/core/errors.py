"""The exceptions that are ours. Everything else is a plain TypeError or ValueError."""


class AxisError(ValueError, IndexError):
    """An axis is out of range for the input's shape."""


class BackendError(RuntimeError, ValueError):
    """The backend that was asked for does not exist, is not installed or cannot take this input."""


class ConfigError(ValueError):
    """A config is malformed, or does not fit this call or this device."""

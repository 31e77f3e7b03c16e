"""Shapes, dtypes, axes and durations, as people type them and as JSON holds them."""

import difflib
import math
import re
from collections.abc import Collection

from ...core.dtypes import DTYPES
from ...core.jsonfile import InputError

_DTYPE_ALIASES = {
    "bf16": "bfloat16",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "long": "int64",
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_TIMES = r"[x*\N{MULTIPLICATION SIGN}]"
_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_SHOWN = 60  # characters of a value that a message repeats


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def choice(what: str, value: object, choices: Collection[str]) -> str:
    name = str(value).strip().lower()
    if name in choices:
        return name
    close = difflib.get_close_matches(name[:_SHOWN], choices, n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    raise InputError(f"unknown {what} {_shown(value)}{hint}; the choices are {', '.join(choices)}")


def dtype(value: object) -> str:
    name = re.sub(r"^(torch|numpy|np|mlx\.core|mx)\.", "", str(value).strip().lower())
    return choice("dtype", _DTYPE_ALIASES.get(name, name), DTYPES)


def integer(what: str, value: object, least: int | None = None) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d+(_\d+)*\s*", value) and len(value) < 30:
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or (least is not None and value < least):
        bound = "" if least is None else f" of at least {least}"
        raise InputError(f"{what} must be a whole number{bound}; got {_shown(value)}")
    if abs(value) >= 2**63:
        raise InputError(f"{what} must fit in 64 bits; got {_shown(value)}")
    return value


def integers(what: str, value: object, example: str, least: int | None = None) -> tuple[int, ...]:
    items = value if isinstance(value, (list, tuple)) else [value]
    if isinstance(value, str):
        text = value.strip().lower().removeprefix("torch.size").strip("()[] ").removesuffix(",")
        if re.search(_TIMES, text) and re.search(r"\d[, ]\d{3}\b", text):
            raise InputError(
                f"{what} takes no thousands separator: write it as in {example}; got {_shown(value)}"
            )
        items = re.split(rf"\s*(?:{_TIMES}|,)\s*|\s+", text)
    try:
        if any(isinstance(item, str) and re.match(r"0\d", item) for item in items):
            raise InputError("a thousands separator, as in 4,096")
        return tuple(integer(what, item, least) for item in items)
    except InputError:
        bound = "" if least is None else f" of at least {least}"
        wanted = f"whole 64-bit numbers{bound}, as in {example}"
        raise InputError(f"{what} must be {wanted}; got {_shown(value)}") from None


def shape(value: object, what: str = "shape") -> tuple[int, ...]:
    return integers(what, value, "4096x50257 or 4096,50257", least=1)


def axes(value: object) -> tuple[int, ...] | None:
    if value is None or str(value).strip().lower() in ("none", "null", "all"):
        return None
    return integers("axis", value, "-1 or 0,2,3 (or all)")


def number(what: str, value: object) -> float:
    try:
        if (
            isinstance(value, (int, float, str))
            and not isinstance(value, bool)
            and math.isfinite(float(value))
        ):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{what} must be a finite number; got {_shown(value)}")


def flag(what: str, value: object) -> bool:
    return choice(f"value for {what}", value, ("true", "false")) == "true"


def duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `5m` or `1h30m`."""
    part = r"(\d+\.?\d*|\.\d+)\s*(sec|min|s|m|h|$)\s*"
    spelled = text.strip().lower()
    if re.fullmatch(f"({part})+", spelled):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, spelled))
        if seconds > 0:
            return seconds
    raise InputError(f"a duration must be above zero and spelled as in 90s, 5m or 1h; got {text!r}")

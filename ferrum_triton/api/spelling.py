"""torch's spellings, `dim` and `keepdim`, beside NumPy's."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

Axis = SupportsIndex | Sequence[SupportsIndex] | None


class Omitted:
    """A default that can be told from the same value passed by the caller."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


NONE: Any = Omitted(None)
LAST: Any = Omitted(-1)
FALSE: Any = Omitted(False)


def axis_or_dim(axis: object, dim: object) -> object:
    return _either(axis, dim, "axis and dim")


def axis_and_keepdims(axis: object, dim: object, keepdims: object, keepdim: object) -> tuple[object, object]:
    return axis_or_dim(axis, dim), _either(keepdims, keepdim, "keepdims and keepdim")


def _either(ours: object, theirs: object, names: str) -> object:
    if type(theirs) is Omitted:
        return ours.value if type(ours) is Omitted else ours
    if type(ours) is Omitted:
        return theirs
    raise TypeError(
        f"{names} are two spellings of one argument; got both ({ours!r} and {theirs!r}), give one"
    )

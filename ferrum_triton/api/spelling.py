"""torch's spellings, `dim` and `keepdim`, beside NumPy's."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

Axis = SupportsIndex | Sequence[SupportsIndex] | None


class _Omitted:
    """A default that can be told from the same value passed by the caller."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


NONE: Any = _Omitted(None)
LAST: Any = _Omitted(-1)
FALSE: Any = _Omitted(False)


def axis_or_dim(axis: object, dim: object) -> object:
    if type(dim) is _Omitted:  # the usual call, which this spares another
        return axis.value if type(axis) is _Omitted else axis
    return _either(axis, dim, "axis and dim")


def axis_and_keepdims(axis: object, dim: object, keepdims: object, keepdim: object) -> tuple[object, object]:
    if type(dim) is _Omitted and type(keepdim) is _Omitted:  # the usual call, which this spares three more
        return (
            axis.value if type(axis) is _Omitted else axis,
            keepdims.value if type(keepdims) is _Omitted else keepdims,
        )
    return axis_or_dim(axis, dim), _either(keepdims, keepdim, "keepdims and keepdim")


def _either(ours: object, theirs: object, names: str) -> object:
    if type(theirs) is _Omitted:
        return ours.value if type(ours) is _Omitted else ours
    if type(ours) is _Omitted:
        return theirs
    raise TypeError(
        f"{names} are two spellings of one argument; got both ({ours!r} and {theirs!r}), give one"
    )

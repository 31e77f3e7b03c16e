"""torch's spellings, `dim` and `keepdim`, beside NumPy's."""

from collections.abc import Sequence
from typing import Any

from ...integrations.route import apply
from ...runtime.op import Op
from .temperature import apply_tempered


class Omitted:
    """A default that can be told from the same value passed by the caller."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


NONE: Any = Omitted(None)
LAST: Any = Omitted(-1)
FALSE: Any = Omitted(False)


def reduce(
    op: Op,
    values: Sequence[Any],
    axis: Any,
    dim: Any,
    keepdims: Any,
    keepdim: Any,
    dtype: object = None,
    group: object = None,
    temperature: object = 1,
) -> Any:
    """`apply`, with both spellings as the caller gave them. One result comes bare."""
    if type(dim) is not Omitted or type(keepdim) is not Omitted:
        axis, keepdims = spelled(axis, dim, keepdims, keepdim)
    axis = axis.value if type(axis) is Omitted else axis
    keepdims = False if type(keepdims) is Omitted else keepdims
    if type(temperature) is int and temperature == 1:
        results = apply(op, values, axis, keepdims, dtype, group)
    else:
        results = apply_tempered(op, values, temperature, axis, keepdims, dtype, group)
    return results if len(results) > 1 else results[0]


def spelled(axis: Any, dim: Any, keepdims: Any = FALSE, keepdim: Any = FALSE) -> tuple[Any, Any]:
    """The axis, and whether to keep it."""
    axis, keepdims = either(axis, dim, "axis and dim"), either(keepdims, keepdim, "keepdims and keepdim")
    return axis.value if type(axis) is Omitted else axis, False if type(keepdims) is Omitted else keepdims


def either(ours: object, theirs: object, names: str) -> object:
    if type(theirs) is Omitted:
        return ours
    if type(ours) is Omitted:
        return theirs
    raise TypeError(
        f"{names} are two spellings of one argument; got both ({ours!r} and {theirs!r}), give one"
    )

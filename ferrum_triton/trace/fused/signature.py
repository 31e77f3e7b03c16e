"""What a trace depends on in a call's arguments. torch.compile traces this, so it stays plain Python."""

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...core.dtypes import DTYPES
from .program import NUMBER
from .type_names import type_name_of

CONSTANT = "constant"

# For each argument, its type's name and its labels, or NUMBER, or CONSTANT and its value. Then the names of
# those that were given by keyword, which are the last.
Signature = tuple[tuple[tuple[str, Any], ...], tuple[str, ...]]


def signature_of(
    given: Sequence[Any], keywords: tuple[str, ...], holds: Callable[[Any], bool] = bool
) -> tuple[Signature, list[Any]]:
    """With the size that each label stands for. `holds` decides a comparison of sizes."""
    sizes: list[Any] = [0, 1]
    kinds: list[tuple[str, Any]] = []
    for value in given:
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
            kinds.append((NUMBER, ()))
        elif isinstance(value, (numbers.Integral, type)) or not (
            hasattr(value, "shape") and hasattr(value, "dtype")
        ):
            kinds.append((CONSTANT, _constant(value)))
        else:
            kinds.append(
                (str(value.dtype).rpartition(".")[2], tuple([_label(n, sizes, holds) for n in value.shape]))
            )
    return (tuple(kinds), keywords), sizes


def _label(size: Any, sizes: list[Any], holds: Callable[[Any], bool]) -> int:
    for label in range(1, len(sizes)):
        if holds(size == sizes[label]):
            return label
    sizes.append(size)
    return len(sizes) - 1


def _constant(value: Any) -> Any:
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Integral):
        return operator.index(value)
    if isinstance(value, (tuple, list)):
        return tuple([item if type(item) is float else _constant(item) for item in value])
    if not hasattr(value, "device") and (name := type_name_of(value)) in DTYPES:
        return name
    raise TypeError(
        "a fused function takes arrays, floats, integers, bools, strings, dtypes, None and tuples of "
        f"constants; got {type(value).__name__} where a constant should be. Pass each array on its own"
    )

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


Read = tuple[tuple[int, int], ...]  # labels, each with its size


def _is_plainly_so(comparison: Any) -> bool:
    return comparison is True


def signature_of(
    given: Sequence[Any], keywords: tuple[str, ...], holds: Callable[[Any], bool] = _is_plainly_so
) -> tuple[Signature, list[Any]]:
    """With the size that each label stands for.

    `holds` must not guard on symbolic sizes, or a graph would serve only while they stay unequal.
    """
    sizes: list[Any] = [0, 1]
    kinds: list[tuple[str, Any]] = []
    for value in given:
        if not is_array_or_float(value):
            kinds.append((CONSTANT, _constant(value)))
        elif isinstance(value, numbers.Real):
            kinds.append((NUMBER, ()))
        else:
            kinds.append(
                (str(value.dtype).rpartition(".")[2], tuple([_label(n, sizes, holds) for n in value.shape]))
            )
    return (tuple(kinds), keywords), sizes


def answered(
    lookup: Callable[[Signature, Read], Any],
    signature: Signature,
    sizes: Sequence[Any],
    requires: Callable[[Any], bool],
) -> tuple[Any, Sequence[Any]]:
    """Traces until the function has no more to ask about sizes. `requires` may guard on a comparison."""
    read: Read = ()
    while len(found := lookup(signature, read)) <= 2:
        if len(found) == 2 and requires(sizes[found[0]] == sizes[found[1]]):
            signature, read = _merged(signature, found[0], found[1]), ()
            sizes = [*sizes[: found[1]], *sizes[found[1] + 1 :]]
        else:
            read += tuple([(label, operator.index(sizes[label])) for label in found])
    return found, sizes


def _merged(signature: Signature, kept: int, gone: int) -> Signature:
    kinds = [
        (kind, each if kind == CONSTANT else tuple([kept if n == gone else n - (n > gone) for n in each]))
        for kind, each in signature[0]
    ]
    return tuple(kinds), signature[1]


def is_array_or_float(value: Any) -> bool:
    """NumPy's scalars have a shape and a dtype too, and count as Python's do."""
    if isinstance(value, (numbers.Integral, type)) or _is_bool(value):
        return False
    return isinstance(value, numbers.Real) or (hasattr(value, "dtype") and hasattr(value, "shape"))


def _is_bool(value: Any) -> bool:
    return type(value).__name__ in ("bool", "bool_")


def _label(size: Any, sizes: list[Any], holds: Callable[[Any], bool]) -> int:
    for label in range(1, len(sizes)):
        if holds(size == sizes[label]):
            return label
    sizes.append(size)
    return len(sizes) - 1


def _constant(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if _is_bool(value):
        return bool(value)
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

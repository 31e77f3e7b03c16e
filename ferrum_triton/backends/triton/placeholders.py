"""What stands in a launch's arguments for the values that only a call supplies.

A program describes its arguments once, as nested tuples of these and of plain integers, which take the type
of an offset. The signature, the driver's parameters and the interpreter's arguments all come from that.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...core.call import Operands
from ...core.dtypes import DType


@dataclass(frozen=True)
class Given:
    """A pointer to one of the caller's arrays."""

    dtype: DType
    field: str  # of `Operands`, as in "x" or "extras.grad"


@dataclass(frozen=True, eq=False)
class Fresh:
    """A pointer to an array that each call allocates anew, so that streams and graphs never share one."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    zeroed: bool = False


@dataclass(frozen=True)
class Number:
    """A scalar that a call supplies."""

    dtype: DType
    read: Callable[[Operands], float]


@dataclass(frozen=True)
class Fixed:
    """A scalar that never changes, and is not of an offset's type."""

    dtype: DType
    value: float


Pointer = Given | Fresh
Leaf = Given | Fresh | Number | Fixed


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    """The same nest of tuples, named or not, around what `function` makes of everything else."""
    if not isinstance(argument, tuple):
        return function(argument)
    items = [map_leaves(function, item) for item in argument]
    return type(argument)(*items) if hasattr(argument, "_fields") else tuple(items)


def leaves(argument: Any) -> Iterator[Any]:
    """In the order of a kernel's parameters."""
    if isinstance(argument, tuple):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument

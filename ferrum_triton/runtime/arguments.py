"""What an op's methods work on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ..core.call import Arrays, Axes, Shape, reduced_shape
from ..core.dtypes import DType, wide

_Self = TypeVar("_Self", bound="Arguments")


@dataclass(frozen=True)
class Arguments:
    """A call that has passed every check. Each operand is an attribute, which is None if it was left out."""

    operands: Mapping[str, Any]
    axes: Axes  # sorted and not negative
    keepdims: bool
    dtype: str | None  # the one that the caller named
    shape: Shape  # of x
    element: DType  # of x
    result_dtype: DType

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["operands"][name]
        except KeyError:
            raise AttributeError(f"this op has no operand {name!r}") from None

    def with_operands(self: _Self, **operands: Any) -> _Self:
        return replace(self, operands={**self.operands, **operands})

    def tape(self, results: Arrays = (), state: Arrays = ()) -> "Tape":
        return Tape(**{**vars(self), "results": results, "state": state})

    @property
    def accumulator(self) -> DType:
        """Of a float result."""
        return wide(self.element, self.result_dtype)

    @property
    def slices(self) -> Shape:
        """The shape of an array with one value per slice, which broadcasts against x."""
        return reduced_shape(self.shape, self.axes, keepdims=True)

    @property
    def reduced_shape(self) -> Shape:
        """That of a reduction's result."""
        return reduced_shape(self.shape, self.axes, self.keepdims)

    @property
    def length(self) -> int:
        """The elements in a slice."""
        return math.prod(self.shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Tape(Arguments):
    """What a derivative may look at. x and the results need be there only if the op says it reads them."""

    results: Arrays = ()
    state: Arrays = ()  # from `Op.forward`, for `Op.backward` alone

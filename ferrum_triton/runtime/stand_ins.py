"""What an op's steps are given in place of arrays and numbers, while they are recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

from ..arrays.adapters import framework_named
from ..core.call import Array, ArrayInfo, Shape
from ..layout.strides import broadcast_strides, dense_strides
from .checks import is_row_major


@dataclass(frozen=True)
class NumberStandIn:
    slot: int
    described: float  # only its type means anything

    def __bool__(self) -> bool:
        raise TypeError("a step cannot branch on a number, since it runs once for all of them")


@dataclass(frozen=True)
class ArrayStandIn:
    """A view of the array in a slot: that array reshaped, and then broadcast."""

    slot: int
    described: ArrayInfo  # the view
    source: Shape  # of the array itself
    reshaped: Shape
    is_broadcast: bool = False

    @classmethod
    def of(cls, slot: int, array: ArrayInfo) -> "ArrayStandIn":
        return cls(slot, array, array.shape, array.shape)

    @property
    def shape(self) -> Shape:
        return self.described.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, shape: Sequence[int]) -> "ArrayStandIn":
        """It only adds and drops axes of length 1, so it copies nothing, whatever the strides."""
        real = [dim for dim in zip(self.shape, self.described.strides, strict=True) if dim[0] != 1]
        if self.is_broadcast or [size for size, _ in real] != [size for size in shape if size != 1]:
            raise ValueError(f"a step cannot reshape {self.shape} to {tuple(shape)}")
        steps = iter(stride for _, stride in real)
        strides = tuple(0 if size == 1 else next(steps) for size in shape)
        viewed = self._viewed(tuple(shape), dense_strides(shape) if is_row_major(self.described) else strides)
        return replace(viewed, reshaped=tuple(shape))

    def broadcast(self, shape: Sequence[int]) -> "ArrayStandIn":
        strides = broadcast_strides(self.shape, self.described.strides, len(shape))
        return replace(self._viewed(tuple(shape), strides), is_broadcast=True)

    def _viewed(self, shape: Shape, strides: tuple[int, ...]) -> "ArrayStandIn":
        strides = dense_strides(shape) if self.described.framework == "mlx" else strides
        return replace(self, described=replace(self.described, shape=shape, strides=strides))

    def viewer(self) -> Callable[[Array], Array] | None:
        """What makes this view of the real array, unless it is that array."""
        reshape = methodcaller("reshape", self.reshaped) if self.reshaped != self.source else None
        if self.shape == self.reshaped:
            return reshape
        broadcast, shape = framework_named(self.described.framework).broadcast, self.shape
        return lambda array: broadcast(reshape(array) if reshape else array, shape)


def stand_in(slot: int, described: Any) -> Any:
    if isinstance(described, ArrayInfo):
        return ArrayStandIn.of(slot, described)
    return None if described is None else NumberStandIn(slot, described)

"""A call of a primitive, without its values: all that decides how it runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .dtypes import DType
from .primitive import Primitive

# A torch tensor, an MLX array or a NumPy array. None of the three can be imported to say so.
Array = Any
Arrays = tuple[Array, ...]
Axes = tuple[int, ...]
Shape = tuple[int, ...]

# The arrays and numbers that a primitive runs on, by name. What a call leaves out is not there.
Operands = Mapping[str, Any]


@dataclass(frozen=True)
class ArrayInfo:
    """An array without its values."""

    framework: str  # "torch", "mlx" or "numpy"
    device: str  # as the framework spells it: "cpu", "cuda:0"
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]  # in elements; row-major for MLX, which hides the real ones
    misalignment: int = 0  # bytes past a 16-byte boundary
    negated: bool = False  # a torch view whose memory holds the opposite of its values


@dataclass(frozen=True)
class Call:
    """It has passed every check."""

    primitive: Primitive
    arrays: Mapping[str, ArrayInfo]  # the operands that are arrays, by name
    axes: Axes  # sorted and not negative
    result_dtype: DType
    keepdims: bool = False
    numbers: frozenset[str] = frozenset()  # the names of those that are numbers
    in_place: bool = False
    invariant: bool = False  # the order of the reduction may depend on nothing but its length and types

    @property
    def x(self) -> ArrayInfo:
        return self.arrays["x"]

    def has(self, name: str) -> bool:
        return name in self.arrays or name in self.numbers

    def with_arrays(self, **arrays: ArrayInfo | None) -> "Call":
        """Any that is None stays as it is."""
        return replace(self, arrays={**self.arrays, **{name: a for name, a in arrays.items() if a}})

    @property
    def accumulator(self) -> DType:
        return self.primitive.accumulator(self.x.dtype, self.result_dtype)

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        if self.primitive.definition is not None:
            return self.primitive.definition.result_dtypes(self.x.dtype, self.result_dtype)
        return tuple(dtype or self.result_dtype for dtype in self.primitive.results)

    @property
    def reduced_count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    @property
    def result_shape(self) -> Shape:
        if self.primitive.elementwise:
            return self.x.shape
        if self.primitive.family == "pick":
            return self.arrays["tokens"].shape
        if self.primitive.family == "topk":
            return tuple(self.primitive.k if a in self.axes else size for a, size in enumerate(self.x.shape))
        return reduced_shape(self.x.shape, self.axes, self.keepdims)

    @property
    def result_shapes(self) -> tuple[Shape, ...]:
        """After the values and indices of a top-k comes any state of its slices."""
        if work := self.primitive.fused:
            shape = self.x.shape
            total = tuple(size if a in self.axes else 1 for a, size in enumerate(shape))
            shapes = {"element": shape, "total": total, "slice": reduced_shape(shape, self.axes, True)}
            shapes["tally"] = (1,) * len(shape)
            return tuple(shapes[level] for level in work.levels)
        count = len(self.result_dtypes)
        if self.primitive.family != "topk":
            return (self.result_shape,) * count
        return (self.result_shape,) * 2 + (reduced_shape(self.x.shape, self.axes, True),) * (count - 2)


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    return tuple(1 if a in axes else size for a, size in enumerate(shape) if keepdims or a not in axes)


def is_empty(shape: Shape) -> bool:
    """A symbolic size counts as nonzero, since asking would tie a compiled graph to the answer."""
    return any(type(size) is int and size == 0 for size in shape)

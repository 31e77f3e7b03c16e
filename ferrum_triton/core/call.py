"""A call, in two halves: the `Call` that decides how it runs, and the `Operands` that it runs on."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ops import Op
from .dtypes import BOOL, DType

# A torch tensor, an MLX array or a NumPy array. None of the three can be imported to say so.
Array = Any


class Extras(NamedTuple):
    """The further arrays of the primitives. `Operands` holds the arrays here, and `Call` their `ArrayInfo`.

    What an op does not take, or a call leaves out, is None.
    """

    # Of x's shape, with any strides.
    grad: Any = None  # of x's dtype
    logits: Any = None  # of the result's dtype
    # Of shape `x.shape[:-1] + (k,)`.
    tokens: Any = None  # of any integer type, with any strides
    token_weights: Any = None  # of the accumulator's type, and row-major
    # One value per slice: of x's shape with length 1 on the reduced axes, of the accumulator's type, and
    # row-major.
    top: Any = None
    log_sum: Any = None
    centre: Any = None
    weight: Any = None
    log_weight: Any = None
    offset: Any = None


NO_EXTRAS = Extras()
PER_SLICE = ("top", "log_sum", "centre", "weight", "log_weight", "offset")


class Operands(NamedTuple):
    """The values that may change between calls with no new plan."""

    x: Array
    mask: Array | None = None
    scale: Array | float = 1.0
    softcap: float | None = None
    correction: float = 0.0
    out: Array | None = None
    extras: Extras = NO_EXTRAS
    ignore_index: int = 0


@dataclass(frozen=True)
class ArrayInfo:
    """An array without its values."""

    framework: str  # "torch", "mlx" or "numpy"
    device: str  # as the framework spells it: "cpu", "cuda:0"
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; row-major for MLX, which hides the real ones
    misalignment: int = 0  # bytes past a 16-byte boundary
    negated: bool = False  # a torch view whose memory holds the opposite of its values


@dataclass(frozen=True)
class Call:
    """A call that has passed every check."""

    op: Op
    x: ArrayInfo
    axes: tuple[int, ...]  # sorted and not negative
    result_dtype: DType
    keepdims: bool = False
    mask: ArrayInfo | None = None
    scale: ArrayInfo | None = None  # when the scale is an array
    scaled: bool = False  # the scale is an array, or a number other than 1
    capped: bool = False
    out: ArrayInfo | None = None
    in_place: bool = False
    extras: Extras = NO_EXTRAS
    invariant: bool = False  # the order of the reduction may depend on nothing but its length and types

    @property
    def accumulator(self) -> DType:
        return self.op.accumulator(self.x.dtype, self.result_dtype)

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        if self.op.definition is not None:
            return self.op.definition.result_dtypes(self.x.dtype, self.result_dtype)
        if self.op.finish == "pick_loss":
            return self.result_dtype, BOOL
        return (self.result_dtype,) * self.op.result_count

    @property
    def reduced_count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    @property
    def result_shape(self) -> tuple[int, ...]:
        if self.op.elementwise:
            return self.x.shape
        if self.op.family == "pick":
            return tuple(self.extras.tokens.shape)
        if self.keepdims:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.x.shape))
        return tuple(size for axis, size in enumerate(self.x.shape) if axis not in self.axes)

"""What we need of an array library. The methods with a body are as NumPy and MLX spell them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from types import ModuleType

from ..core.call import Array, ArrayInfo, Axes, Shape
from ..core.dtypes import DTYPES, DType
from ..layout.overlap import Memory
from . import halving


class Framework(ABC):
    name: str
    # For what all spell alike: clip, exp, expm1, isinf, isnan, moveaxis, sign, sqrt, tanh and where.
    # Also logical_and and logical_or: under mx.vmap, `&` and `|` read past an operand that has no batch.
    lib: ModuleType

    # Facts about an array

    @abstractmethod
    def signature(self, array: Array) -> Hashable:
        """A cheap tuple that determines `locate`, and begins with the shape and the strides."""

    @abstractmethod
    def describe(self, array: Array, argument: str) -> ArrayInfo:
        """It asks for no address, so the array may be one that a tracer or a transform has made."""

    def locate(self, array: Array, argument: str) -> ArrayInfo:
        """`describe`, and how the array lies in memory."""
        return self.describe(array, argument)

    @abstractmethod
    def dtype_name(self, dtype: object) -> str | None:
        """The name of a `dtype` argument, or None when it is no dtype of this framework."""

    def dtype(self, array: Array) -> DType:
        return element_type(self.dtype_name(array.dtype) or "", "x")

    def has_dtype(self, dtype: DType) -> bool:
        return True

    # Facts about an `out`

    def check_writable(self, out: Array) -> None:
        return

    def same_view(self, a: Array, b: Array) -> bool:
        """Whether writing to `b` overwrites `a` element for element."""
        return a is b

    def may_overlap(self, a: Array, b: Array) -> bool:
        """A cheap test. It is False only for arrays that share no memory."""
        return False

    def memory(self, array: Array) -> Memory | None:
        """None where arrays cannot overlap, being immutable or without storage."""
        return None

    # Operations

    @abstractmethod
    def full(self, like: Array, shape: Shape, value: float, dtype: DType) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: DType) -> Array:
        """It may be the array itself."""

    def copy(self, array: Array, dtype: DType) -> Array:
        """Row-major, and sharing no memory that anyone could write to."""
        return self.cast(array, dtype)

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return self.lib.broadcast_to(array, shape)

    def dense(self, array: Array) -> Array:
        """Row-major."""
        return array

    def may_differentiate(self) -> bool:
        """Whether the framework may take the gradient of what is being computed."""
        return True

    def sum(self, array: Array, axes: Axes) -> Array:
        """Keeps the axes, of which there are some, with length 1."""
        return array.sum(axes, keepdims=True)

    def take(self, array: Array, index: Array) -> Array:
        """Along the last axis."""
        return self.lib.take_along_axis(array, index, -1)

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        """The transpose of `take`: values that share an index add up. Only derivatives need it."""
        raise NotImplementedError

    def products_of_others(self, array: Array) -> Array:
        """Along the last axis, with no division, so that derivatives of any order are exact at zeros."""
        return halving.products_of_others(self.lib, array)


def element_type(name: str, argument: str) -> DType:
    if name not in DTYPES:
        raise TypeError(f"{argument} has dtype {name}; the accepted dtypes are {', '.join(DTYPES)}")
    return DTYPES[name]


def type_name(value: object) -> str:
    kind = type(value)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"

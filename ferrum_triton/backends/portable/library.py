"""What the portable algorithms need from a framework, beyond indexing and Python's operators."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Literal, Protocol

from ...core.call import Array
from ...core.dtypes import DType

Axes = tuple[int, ...]
Extreme = Literal["max", "min"]


class Library(Protocol):
    """Reductions here keep their axes, with length 1, and NaN propagates through them."""

    xp: ModuleType  # for what all three spell alike: exp, floor, isfinite, log1p, sign, stack and so on
    has_float64: bool
    has_fixed_order: bool  # see `fixed_order.py`
    widens_half_sums: bool  # `sum` over one axis of several slices adds halves in float32, and rounds once
    is_immutable: bool  # so a write to a view does not reach its parent

    def tile_elements(self) -> int:
        """Enough elements to hide the cost of a call, and few enough that temporaries stay in cache."""

    def scope(self) -> AbstractContextManager[object]:
        """Surrounds every call."""

    def plain(self, array: Array) -> Array:
        """A view of a caller's array that indexes and multiplies as the framework's base class does."""

    def after(self, x: Array, earlier: Sequence[Array]) -> Array:
        """`x`, which a lazy framework will not read until it has computed `earlier`."""

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Array: ...

    def constant(self, values: float | Sequence[float], like: Array) -> Array:
        """`values` with the dtype and device of `like`."""

    def convert(self, x: Array, dtype: DType) -> Array:
        """`x` itself when it has that type. Integers wrap."""

    def store(self, target: Array, index: tuple[slice, ...], values: Array) -> None:
        """Rounds or wraps `values` to the target's type."""

    def where(self, condition: Array, chosen: Array, other: Array) -> Array: ...

    def exp_in_place(self, scratch: Array) -> Array:
        """May overwrite `scratch`."""

    def sum(self, x: Array, axes: Axes) -> Array:
        """In x's type, with an error that does not grow with the length on any axis."""

    def prod(self, x: Array, axes: Axes) -> Array: ...

    def any(self, x: Array, axes: Axes) -> Array: ...

    def all(self, x: Array, axes: Axes) -> Array: ...

    def extreme(self, which: Extreme, x: Array, axes: Axes) -> Array: ...

    def arg_extreme(self, which: Extreme, x: Array, axis: int) -> Array:
        """The int64 index of the first NaN, else of the first extreme value."""

    def arange(self, start: int, stop: int) -> Array:
        """In int64."""

    def argsort(self, x: Array) -> Array:
        """Stable, along the last axis, and in int64."""

    def take(self, x: Array, index: Array, axis: int) -> Array: ...

    def add_at(self, scratch: Array, index: Array, values: Array) -> Array:
        """The transpose of `take` on the last axis, added to `scratch`, which it may overwrite."""

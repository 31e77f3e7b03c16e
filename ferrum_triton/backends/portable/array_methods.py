"""The part of a `Library` that NumPy and MLX spell alike."""

from types import ModuleType

from ...core.call import Array
from .library import Axes, Extreme


class ArrayMethods:
    xp: ModuleType
    has_float64 = True
    has_fixed_order = False
    widens_half_sums = False

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        return self.xp.where(condition, chosen, other)

    def prod(self, x: Array, axes: Axes) -> Array:
        return x.prod(axes, keepdims=True)

    def any(self, x: Array, axes: Axes) -> Array:
        return x.any(axes, keepdims=True)

    def all(self, x: Array, axes: Axes) -> Array:
        return x.all(axes, keepdims=True)

    def extreme(self, which: Extreme, x: Array, axes: Axes) -> Array:
        return getattr(x, which)(axes, keepdims=True)

    def arg_extreme(self, which: Extreme, x: Array, axis: int) -> Array:
        return getattr(x, f"arg{which}")(axis, keepdims=True).astype(self.xp.int64)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64)

    def take(self, x: Array, index: Array, axis: int) -> Array:
        return self.xp.take_along_axis(x, index, axis)

    def _rows_and(self, index: Array) -> tuple[Array, ...]:
        """A full index, of which `index` is the last axis."""
        rank = index.ndim
        rows = (
            self.xp.arange(n).reshape(n, *[1] * (rank - 1 - axis)) for axis, n in enumerate(index.shape[:-1])
        )
        return (*rows, index)

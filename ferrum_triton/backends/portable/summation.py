"""Accurate sums out of a framework's own, which may add millions of terms one after another."""

from collections.abc import Callable, Sequence

from ...core.call import Array
from .library import Axes

# n float32 additions in a row can be off by n * 2**-25 of the total: 2e-6 here, for each stage.
_LONGEST_CHAIN = 64


def contiguous_run(shape: Sequence[int], strides: Sequence[int], axes: Axes, step: int) -> Axes:
    """Those of `axes` that together step through memory `step` at a time, and so reduce as one loop."""
    run = []
    for axis in sorted(axes, key=lambda axis: strides[axis]):
        if shape[axis] > 1 and strides[axis] == step:
            run.append(axis)
            step *= shape[axis]
    return tuple(run)


def axis_by_axis(x: Array, axes: Axes, sum_axis: Callable[[Array, int], Array]) -> Array:
    """The longest axis goes first, as it leaves the least."""
    for axis in sorted(axes, key=lambda axis: -x.shape[axis]):
        x = sum_axis(x, axis) if x.shape[axis] > 1 else x
    return x


def staged_sum(x: Array, axis: int) -> Array:
    """Adds equal slabs of the axis to each other until it is short. For NumPy and MLX arrays."""
    length, before = x.shape[axis], (slice(None),) * axis
    if length <= _LONGEST_CHAIN:
        return x.sum(axis, keepdims=True)
    width, spare = divmod(length, _LONGEST_CHAIN)
    slabs = x[(*before, slice(spare, None))] if spare else x
    slabs = slabs.reshape(*x.shape[:axis], _LONGEST_CHAIN, width, *x.shape[axis + 1 :])
    total = staged_sum(slabs.sum(axis), axis)
    return total + x[(*before, slice(spare))].sum(axis, keepdims=True) if spare else total

"""Folds whose order the length alone sets, in operations that NumPy, torch and MLX spell alike.

A framework's own reduction picks its order by layout, size and thread count. Here every step is
elementwise, so no slice can tell where it lies or what lies beside it.
"""

import functools
import math
from collections.abc import Callable
from types import ModuleType

from ..core.call import Array

Axes = tuple[int, ...]
Fields = tuple[Array, ...]


def flattened(xp: ModuleType, x: Array, axes: Axes) -> Array:
    """Each slice in row-major order along the last of `axes`. The others stay, with length 1."""
    *others, last = axes
    if all(x.shape[axis] == 1 for axis in others):
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape[last] = math.prod(x.shape[axis] for axis in axes)
    for behind, axis in enumerate(reversed(others), 1):
        x = _moved(xp, x, axis, last - behind)
    return x.reshape(shape)


def fold_fields(fields: Fields, axis: int, combine: Callable[[Fields, Fields], Fields]) -> Fields:
    """Combines the first half of an axis with the second, until it has length 1. It must not be empty."""

    def cut(start: int, stop: int) -> Fields:
        return tuple(field[(slice(None),) * axis + (slice(start, stop),)] for field in fields)

    odd_ones = []
    while (length := fields[0].shape[axis]) > 1:
        if length % 2:
            odd_ones.append(cut(length - 1, length))
        fields = combine(cut(0, length // 2), cut(length // 2, length // 2 * 2))
    return functools.reduce(combine, [*odd_ones, fields])


def fold(xp: ModuleType, x: Array, axes: Axes, combine: Callable[[Array, Array], Array]) -> Array:
    """Keeps the axes, with length 1."""
    return fold_fields((flattened(xp, x, axes),), axes[-1], lambda a, b: (combine(a[0], b[0]),))[0]


def spread(xp: ModuleType, x: Array, shape: tuple[int, ...], axes: Axes) -> Array:
    """Broadcasts x along `axes` by doubling it, so that its gradient adds in a fixed order too."""
    *others, last = axes
    length = math.prod(shape[axis] for axis in axes)
    while (reached := x.shape[last]) < length:
        more = x if 2 * reached <= length else x[(slice(None),) * last + (slice(length - reached),)]
        x = xp.concatenate([x, more], last)
    before = [size for axis, size in enumerate(shape[:last]) if axis not in axes]
    x = x.reshape([*before, *(shape[axis] for axis in axes), *shape[last + 1 :]])
    for position, axis in enumerate(others, len(before)):
        x = _moved(xp, x, position, axis)
    return x


def products_of_others(xp: ModuleType, x: Array) -> Array:
    """Along the last axis, with no division."""
    length = x.shape[-1]
    if length == 1:
        return xp.ones_like(x)
    half = (length + 1) // 2
    left, right = x[..., :half], xp.concatenate([x[..., half:], xp.ones_like(x[..., : length % 2])], -1)
    outside = products_of_others(xp, left * right)
    return xp.concatenate([outside * right, outside * left], -1)[..., :length]


def _moved(xp: ModuleType, x: Array, source: int, destination: int) -> Array:
    """torch's `is_grads_batched` has a rule for movedim, and none for its alias."""
    return getattr(xp, "movedim", xp.moveaxis)(x, source, destination)

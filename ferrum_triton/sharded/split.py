"""Where a shard lies in its slices, and the collective that exchanges states."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..core.call import Array
from ..gradients.function import Arrays, Axes


class Split(NamedTuple):
    """Sizes and starts are numbers, but for the classes of `group=`, where they are 0-d tensors."""

    groups: tuple[Any, ...]  # those over which a reduced axis is split
    sizes: tuple[Any, ...]  # of each axis of the whole tensor
    starts: tuple[Any, ...]  # of this shard, on each axis

    def length(self, axes: Axes) -> Any:
        """The elements in a whole slice."""
        return math.prod(self.sizes[axis] for axis in axes)

    @property
    def position(self) -> int:
        """Of this rank's own state, among those that `gather` returns."""
        position = 0
        for group in reversed(self.groups):
            position = position * dist.get_world_size(group) + dist.get_rank(group)
        return position

    def gather(self, *fields: Array) -> Arrays:
        """Every rank's fields, along a new first axis. They travel as bytes, in one collective per group."""
        parts = [_flat_copy(field).view(torch.uint8) for field in fields]
        message, ranks = torch.cat(parts), 1
        for group in self.groups:
            received = message.new_empty((dist.get_world_size(group), message.numel()))
            if message.numel():  # the ranks of a group hold the same slices, so they agree on this
                dist.all_gather(list(received), message, group=group)
            message, ranks = received.flatten(), ranks * len(received)
        sizes = [part.numel() for part in parts]
        columns = torch.split(message.view(ranks, sum(sizes)), sizes, 1)
        return tuple(
            _flat_copy(column).view(field.dtype).view(ranks, *field.shape)
            for column, field in zip(columns, fields, strict=True)
        )

    def total(self, field: Array) -> Array:
        return fold(self.gather(field)[0])

    def whole_index(self, index: Any, shape: tuple[int, ...], axes: Axes) -> Any:
        """A row-major index into a slice of this shard, which has `shape`, as one into the whole slice."""
        whole, stride = 0, 1
        for axis in reversed(axes[1:]):
            whole = whole + (index % shape[axis] + self.starts[axis]) * stride
            index, stride = index // shape[axis], stride * self.sizes[axis]
        return whole + (index + self.starts[axes[0]]) * stride


def fold(stacked: Array, combine: Callable[[Array, Array], Array] = torch.add) -> Array:
    """In rank order, so that every rank gets the same bits."""
    return functools.reduce(combine, stacked.unbind())


def shard_length(x: Array, axes: Axes) -> Array:
    """The elements in a slice of this shard, as a field that broadcasts against the others."""
    return x.new_full((1,) * x.ndim, math.prod(x.shape[axis] for axis in axes), dtype=torch.int64)


def _flat_copy(array: Array) -> Array:
    """Aligned and of stride 1, as a view of another type needs."""
    flat = array.new_empty(array.numel())
    flat.view(array.shape).copy_(array)
    return flat

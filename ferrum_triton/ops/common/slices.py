"""Values with one number for each slice: in composite rules, and on their way between ranks."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ...core.call import Array
from ...core.dtypes import INT64
from ...runtime.arguments import Arguments
from ...runtime.op import Namespace


def per_slice(xp: Namespace, args: Arguments, array: Array) -> Array:
    """A reduction's result or its gradient, widened and shaped to broadcast against x."""
    return xp.cast(array, args.accumulator).reshape(args.slices)


def across(xp: Namespace, args: Arguments, values: Array) -> Array:
    """One value per slice, about to meet each element."""
    return xp.spread(values, args.shape, args.axes)


def total_across(xp: Namespace, args: Arguments, values: Array) -> Array:
    """Each slice's sum, about to meet each element."""
    return across(xp, args, xp.sum(values, args.axes))


def select(xp: Namespace, keep: Array | None, values: Array) -> Array:
    """Selects rather than multiplies, so that what is dropped may be NaN."""
    return values if keep is None else xp.lib.where(keep, values, 0)


def both(xp: Namespace, keep: Array, mask: Array | None) -> Array:
    return keep if mask is None else xp.lib.logical_and(keep, mask)


def over_ranks(gathered: Array, combine: Callable[[Any, Any], Any] = operator.add) -> Array:
    """Folds what `Split.gather` gave in rank order, so that every rank gets the same bits."""
    return functools.reduce(combine, gathered.unbind())


def shard_length(xp: Namespace, args: Arguments) -> Array:
    """The elements in a slice of this shard, as a field that broadcasts against the others."""
    return xp.full(args.x, (1,) * args.x.ndim, math.prod(args.x.shape[axis] for axis in args.axes), INT64)

"""Fits the arrays of a fused pass into the 31 buffers that Metal binds.

An input takes two, since its strides are one, and a result takes one. Where that is too many, some go into
bundles: arrays of unsigned integers, in which each member is row-major at a place that the host knows.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import mlx.core as mx

from .pipeline import Operand

MOST_BUFFERS = 31

_UNSIGNED = {1: mx.uint8, 2: mx.uint16, 4: mx.uint32, 8: mx.uint64}


class Bundles(NamedTuple):
    """The members of each bundle, by their places among the inputs or the results."""

    inputs: list[list[int]]
    results: list[list[int]]


def unsigned(dtype: mx.Dtype) -> mx.Dtype:
    return _UNSIGNED[dtype.size]


def bundled(
    large: Mapping[int, Operand], small: Mapping[int, Operand], results: Sequence[Hashable], room: int
) -> Bundles:
    """As few as make them fit. Results that are equal here may share a bundle.

    A large input has a value for each element, and the first of them keeps its strides.
    """
    kinds: tuple[dict[int, Hashable], dict[int, Hashable]] = {}, {}

    def moves() -> Iterator[tuple[int, int, Hashable]]:
        """The cheapest first. A result, and a row-major input that is alone in a bundle, are not copied."""
        yield from ((0, n, ("small", each.dtype.size)) for n, each in small.items())
        yield from ((1, n, kind) for n, kind in enumerate(results))
        by_size = sorted(list(large)[1:], key=lambda n: math.prod(large[n].shape))
        yield from ((0, n, n) for n in by_size)
        yield from ((0, n, ("large", large[n].dtype.size)) for n in by_size)

    for side, place, kind in moves():
        loose = 2 * (len(large) + len(small) - len(kinds[0])) + len(results) - len(kinds[1])
        if loose + sum(len(set(each.values())) for each in kinds) <= room:
            break
        kinds[side][place] = kind
    return Bundles(
        *([[n for n in each if each[n] == kind] for kind in dict.fromkeys(each.values())] for each in kinds)
    )


def joined(arrays: Sequence[mx.array]) -> mx.array:
    """Inputs as their bundle."""
    words = [mx.contiguous(each).view(unsigned(each.dtype)) for each in arrays]
    return words[0] if len(words) == 1 else mx.concatenate([each.reshape(-1) for each in words])

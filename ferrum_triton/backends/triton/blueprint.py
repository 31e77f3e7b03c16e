"""The launches of a routine as plain data, without their sizes. Running one needs no Triton."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.dtypes import DType


class KernelLaunch(NamedTuple):
    kernel: Any  # a `driver.Binary`; in the interpreter, a `launch.Kernel`
    threads: int
    overlaps: bool
    cluster: int
    cells: tuple[int, ...]  # that hold its parameters, in order


class Blueprint(NamedTuple):
    """A launch takes its parameters from numbered cells. They hold, in this order:

    the addresses of `allocated`, of `pooled` and of `given`; then `numbers`; then `fixed`.
    """

    launches: tuple[KernelLaunch, ...]
    allocated: tuple[DType, ...]  # on each call. The results come first, and any pool last
    results: int
    zeroed: tuple[int, ...]  # places in `allocated`
    pooled: tuple[DType, ...]  # arrays that only the kernels see, which share one allocation
    given: tuple[int, ...]  # the slots of the call's arrays
    numbers: tuple[tuple[int, DType], ...]  # and of its numbers
    fixed: tuple[DType, ...]
    views: tuple[
        int, ...
    ] = ()  # if the results are not all it gives: places among the values and then the results
    out: int | None = None  # the slot of the array that it writes to, instead of results
    negated: bool = False  # some array is a view with a pending negation


class Sizes(NamedTuple):
    """All in a routine's launches that depends on the shapes and strides."""

    shapes: Sequence[Sequence[int]]  # of `allocated`
    strides: Sequence[Sequence[int]]
    offsets: Sequence[int]  # of `pooled`, in bytes
    taken_from: Sequence[int | None]  # for each of `numbers`, as in `placeholders.Number`
    fixed: Sequence[float]
    programs: Sequence[int]  # of each launch
    views: Sequence[
        tuple[Sequence[int], Sequence[int]] | None
    ] = ()  # a shape and strides, or the array as it is


def left_of(count: int | None, number: float) -> float:
    """What a kernel gets for a number: itself, or what it leaves of a count, or NaN if it leaves nothing."""
    if count is None:
        return number
    return count - number if count > number else float("nan")

"""Calls that differ only in their sizes and strides. They share templates, so a new shape is cheap."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..backends.interface import Launches, RefusedError, Routine
from ..core.call import ArrayInfo, Arrays
from ..core.config import OVERRIDE
from ..core.errors import ConfigError
from .recording import Recording
from .tables.sources import tables
from .templates import Store, Tree

# Records steps on described values, and gives the stand-ins of their results. It is told of a refusal.
Recorder = Callable[[Sequence[Any], bool], tuple[Recording, Arrays]]


def sizes_of(signatures: Sequence[Any]) -> tuple[tuple[Hashable, ...], list[int]]:
    """Splits the signatures of arrays into all but their sizes, and those. Any other is not split."""
    kinds, sizes = [], []
    for each in signatures:
        if type(each) is tuple:
            shape = each[0]
            sizes += shape
            sizes += each[1]
            each = len(shape), 0 in shape, each[2:]
        kinds.append(each)
    return tuple(kinds), sizes


def resized(described: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
    """The same values, with the arrays' shapes and strides taken from `sizes` in turn."""
    found, start = [], 0
    for each in described:
        if isinstance(each, ArrayInfo):
            rank = len(each.shape)
            shape, strides = tuple(sizes[start : start + rank]), tuple(sizes[start + rank : start + 2 * rank])
            each, start = replace(each, shape=shape, strides=strides), start + 2 * rank
        found.append(each)
    return found


class Family:
    """`title` is all that decides its launches, but for its values and the machine."""

    def __init__(self, title: str, described: Sequence[Any], record: Recorder) -> None:
        self._described, self._record, self._device = described, record, described[0].device
        self._tree = Tree(_store(title, described))

    def record(self, sizes: Sequence[Any], refused: bool = False) -> tuple[Recording, Arrays]:
        return self._record(resized(self._described, sizes), refused)

    def routine(self, sizes: Sequence[int]) -> Routine:
        launches, numbers = self._tree.fit(sizes, self._plan)
        run = launches.routine(numbers, self._device)
        return or_planned_again(run, partial(self.record, sizes)) if launches.may_be_refused else run

    def _plan(self, sizes: Sequence[Any]) -> tuple[Launches, Any]:
        recording, results = self.record(sizes)
        return recording.linked(results)


def or_planned_again(run: Routine, record: Callable[[bool], tuple[Recording, Arrays]]) -> Routine:
    """A context may have fewer multiprocessors than its device, and refuse a cluster.

    The routine is then planned again, for good. Until a cluster has run, only new arrays have been written.
    """

    def run_or_plan_again(values: Sequence[Any]) -> Arrays:
        nonlocal run
        try:
            return run(values)
        except RefusedError as refusal:
            if OVERRIDE.get() is not None:
                raise ConfigError(f"{OVERRIDE.get()} does not fit this context: {refusal}") from None
        recording, results = record(True)
        run = recording.routine(results)
        return run(values)

    return run_or_plan_again


def _store(title: str, described: Sequence[Any]) -> Store | None:
    """A forced config is most often the tuner's, which tries thousands once each."""
    device = described[0].device
    if not device.startswith("cuda") or OVERRIDE.get() is not None:
        return None
    from ..backends.triton.store import store_for

    kinds = [
        (len(each.shape), each.dtype, each.misalignment, each.negated)
        if isinstance(each, ArrayInfo)
        else type(each)
        for each in described
    ]
    return store_for(f"{title} {kinds} {[table.digest for table in tables()]}", device)

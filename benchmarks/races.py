"""Ours beside torch on the host's clock, as a user's stopwatch sees them."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Race(NamedTuple):
    """Microseconds in each round. The two sides take turns, so each round's ratio is free of host drift."""

    ours: list[float]
    theirs: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(a / b for a, b in zip(self.ours, self.theirs, strict=True))

    def __str__(self) -> str:
        return f"{statistics.median(self.ours):.1f} / {statistics.median(self.theirs):.1f} = {self.ratio:.2f}"


class ReplayClock:
    """pytest-benchmark's timer. It moves by times that were taken on a device, or in turn with a peer's."""

    now = 0.0

    @classmethod
    def read(cls) -> float:
        return cls.now

    @classmethod
    def replay(cls, benchmark, microseconds: list[float]) -> None:
        def advance(times) -> None:
            cls.now += next(times) * 1e-6

        benchmark.pedantic(advance, (iter(microseconds),), rounds=len(microseconds))


def wall_time(call: Callable[[], object], calls: int, finish: Callable[[], object]) -> float:
    """Microseconds a call in a plain loop, until `finish` has waited for the device."""
    finish()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    finish()
    return (time.perf_counter() - start) * 1e6 / calls


def take_turns(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> Race:
    """Each times one round. They take turns at going first too."""
    race = Race([], [])
    for number in range(rounds):
        for side, times in list(zip((ours, theirs), race, strict=True))[:: -1 if number % 2 else 1]:
            times.append(side())
    return race


def disagreement(ours, theirs) -> float:
    """Of two tensors, relative to the largest element. It shows only that both did the same work."""
    ours, theirs = ours.detach().float(), theirs.detach().float()
    return float((ours - theirs).abs().max() / theirs.abs().max().clamp_min(1e-30))

"""The search for one workload's config. It goes in waves that double, and can stop after any of them."""

import heapq
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from ...backends.interface import KernelBackend, Problem
from ...core.config import Config, distance
from ...runtime.lookup import choose
from ...runtime.tables.scope import scope_of
from ...runtime.tables.table import Entry
from ..bench.workload import Workload
from .compiling import fitting
from .trial import Trial

FIRST_WAVE = 8
LARGEST_WAVE = 64
_PATIENCE = 3 * LARGEST_WAVE  # so many configs in a row that are no better end the search

# A winner beats the heuristic by both of these, and by the scatter of the timings.
_LEAST_GAIN = 0.015
_LEAST_GAIN_US = 0.05

# What makes configs neighbours. A change of variant or swizzle counts as two doublings.
_WEIGHTS = {name: 1 if type(value) is int else 2 for name, value in vars(Config()).items()}

_FINALISTS, _LAST_FINALISTS, _LAST_REPEATS = 2, 6, 5
_SCREEN_ROUNDS, _FINAL_ROUNDS, _FINAL_REPEATS = 3, 5, 3


class Search:
    def __init__(
        self,
        backend: KernelBackend,
        workload: Workload,
        problem: Problem,
        ranked: list[Config],
        saved: Entry | None,
        exhaustive: bool,
    ) -> None:
        self.workload, self.problem, self.scope = workload, problem, scope_of(problem)
        self.heuristic = backend.heuristic(problem)
        self.best = self.heuristic
        self.best_us = self.heuristic_us = math.inf
        self.timings: dict[Config, float] = {}
        self.rejected: dict[Config, str] = {}
        self.converged = False
        self.waves = self.issued = 0  # handed out, and the configs in them
        self._exhaustive, self._fruitless, self._ranked = exhaustive, 0, ranked
        self._skipped = set(ranked[: saved.resume_at or 0]) if saved else set()
        # What runs today, and what an earlier run had found, must be beaten too.
        incumbents = [choose(backend, problem, None).config, saved.config if saved else None]
        self._opening = fitting(backend, problem, [self.heuristic, *filter(None, incumbents)])
        self._waiting = [
            config for config in ranked if not (config in self._skipped or config in self._opening)
        ]

    def _tried(self, config: Config) -> bool:
        return config in self.timings or config in self.rejected or config in self._skipped

    @property
    def started(self) -> bool:
        return self.heuristic in self.timings or self.heuristic in self.rejected

    @property
    def finished(self) -> bool:
        return self.started and (self.converged or all(map(self._tried, self._ranked)))

    @property
    def opening(self) -> list[Config]:
        """The configs that have to be timed before any other can be judged."""
        return [] if self.started else self._opening

    @property
    def has_more(self) -> bool:
        return not self.waves or bool(self._waiting and not self.converged)

    def next_wave(self) -> list[Config]:
        """The backend's next picks; and once there is a leader, as many again of its nearest neighbours.

        It may be asked for while earlier waves are still to be judged.
        """
        size = min(FIRST_WAVE << self.waves, LARGEST_WAVE)
        wave = self._waiting[:size]
        if self.timings and not self._exhaustive:
            half, leader = size // 2, min(self.timings, key=self.timings.__getitem__)
            wave[half:] = heapq.nsmallest(
                half, self._waiting[half:], lambda config: distance(config, leader, _WEIGHTS)
            )
        taken = set(wave)
        self._waiting = [config for config in self._waiting if config not in taken]
        wave = wave if self.waves else self._opening + wave
        self.waves, self.issued = self.waves + 1, self.issued + len(wave)
        return wave

    def judge(self, trial: Trial, wave: Sequence[Config], out_of_time: Callable[[], bool]) -> None:
        """Times a wave of compiled configs, and lets the fastest that are right challenge the best so far."""
        opening, before, judged = self.opening, self.best, []
        for config in wave:
            if config not in opening and out_of_time():
                break
            if fault := trial.fault(config) if config == self.heuristic else trial.failure(config):
                self.rejected[config] = fault
            else:
                self.timings[config] = statistics.median(trial.time(config, _SCREEN_ROUNDS))
                judged.append(config)
        if self.heuristic not in self.timings:
            self.converged = True
            return
        if opening:
            self.best_us = self.heuristic_us = self.timings[self.heuristic]
        bar = min(self.best_us, (1 - _LEAST_GAIN / 2) * self.heuristic_us)
        if finalists := self._fastest(trial, (c for c in judged if self.timings[c] < bar), _FINALISTS):
            self._hold_final(trial, finalists, _FINAL_REPEATS)
        self._fruitless = self._fruitless + len(judged) if self.best == before else 0
        self.converged = self._fruitless >= _PATIENCE and not self._exhaustive
        if self.finished and not out_of_time():
            # Earlier timings shared the host with the compilers, and one unlucky final could hide the best.
            rivals = [config for config, time in self.timings.items() if time < self.heuristic_us]
            if finalists := self._fastest(trial, rivals, _LAST_FINALISTS):
                self._hold_final(trial, finalists, _LAST_REPEATS)

    def _fastest(self, trial: Trial, configs: Iterable[Config], count: int) -> list[Config]:
        ranked = sorted(configs, key=self.timings.__getitem__)
        return list(islice((config for config in ranked if self._is_right(trial, config)), count))

    def _is_right(self, trial: Trial, config: Config) -> bool:
        """A check costs more than a timing, so only those that could win get one."""
        if fault := trial.fault(config):
            self.rejected[config] = fault
            del self.timings[config]
        return not fault

    def _hold_final(self, trial: Trial, finalists: list[Config], repeats: int) -> None:
        """Fresh timings in turn, so that neither one lucky reading nor a drifting clock picks the winner."""
        samples: dict[Config, list[float]] = {
            config: [] for config in (self.heuristic, self.best, *finalists)
        }
        for _ in range(repeats):
            for config, times in samples.items():
                times += trial.time(config, _FINAL_ROUNDS)
        self.timings |= {config: statistics.median(times) for config, times in samples.items()}
        self.heuristic_us = self.timings[self.heuristic]

        def beats_the_noise(config: Config) -> bool:
            scatter = _scatter(samples[config]) + _scatter(samples[self.heuristic])
            least = max(_LEAST_GAIN * self.heuristic_us, _LEAST_GAIN_US, scatter)
            return self.heuristic_us - self.timings[config] > least

        self.best = min(
            filter(beats_the_noise, samples), key=self.timings.__getitem__, default=self.heuristic
        )
        self.best_us = self.timings[self.best]

    def entry(self) -> Entry | None:
        """None until the heuristic has been timed, since there is nothing to compare with."""
        if self.heuristic not in self.timings:
            return None
        untried = (position for position, config in enumerate(self._ranked) if not self._tried(config))
        return Entry(
            self.scope,
            None if self.best == self.heuristic else self.best,
            round(self.best_us, 3),
            round(self.heuristic_us, 3),
            self.workload.label,
            None if self.finished else next(untried),
        )


def _scatter(times: list[float]) -> float:
    """Half of the interquartile range."""
    low, _, high = statistics.quantiles(times)
    return (high - low) / 2

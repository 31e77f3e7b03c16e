"""The search for one workload's config. It goes in waves that double, and can stop after any of them."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

from ..backends import KernelBackend, Problem
from ..bench.workload import Workload
from ..config import Config
from ..errors import ConfigError
from ..lookup import choose
from ..tables.scope import scope_of
from ..tables.table import Entry
from .trial import Trial

FIRST_WAVE = 8
LARGEST_WAVE = 64  # one this large that finds nothing ends the search

# A winner beats the heuristic by both of these, and by the scatter of the timings.
_LEAST_GAIN = 0.015
_LEAST_GAIN_US = 0.05

_FINALISTS = 2
_SCREEN_ROUNDS, _FINAL_ROUNDS, _FINAL_REPEATS = 3, 5, 3


class Search:
    def __init__(
        self,
        backend: KernelBackend,
        workload: Workload,
        problem: Problem,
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
        self._exhaustive, self._wave_size = exhaustive, FIRST_WAVE
        self._ranked = _fitting(backend, problem, backend.candidates(problem))
        self._skipped = set(self._ranked[: saved.resume_at or 0]) if saved else set()
        # What runs today, and what an earlier run had found, must be beaten too.
        incumbents = [choose(backend, problem, None).config, saved.config if saved else None]
        self._opening = _fitting(backend, problem, [self.heuristic, *filter(None, incumbents)])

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

    def next_wave(self) -> list[Config]:
        """The backend's next picks; and once there is a leader, as many again of its nearest neighbours."""
        waiting = [
            config for config in self._ranked if not self._tried(config) and config not in self.opening
        ]
        if not self.timings:
            return self.opening + waiting[: self._wave_size]
        half, leader = self._wave_size // 2, min(self.timings, key=self.timings.__getitem__)
        return waiting[:half] + sorted(waiting[half:], key=lambda config: _distance(config, leader))[:half]

    def judge(self, trial: Trial, wave: Sequence[Config], out_of_time: Callable[[], bool]) -> None:
        """Checks and times a wave of compiled configs, and lets the fastest challenge the best so far."""
        opening, before, judged = self.opening, self.best, []
        for config in wave:
            if config not in opening and out_of_time():
                break
            if fault := trial.fault(config):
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
        if finalists := sorted((c for c in judged if self.timings[c] < bar), key=self.timings.__getitem__):
            self._hold_final(trial, finalists[:_FINALISTS])
        self.converged = len(judged) >= LARGEST_WAVE * 3 // 4 and self.best == before and not self._exhaustive
        self._wave_size = min(2 * self._wave_size, LARGEST_WAVE)

    def _hold_final(self, trial: Trial, finalists: list[Config]) -> None:
        """Fresh timings in turn, so that neither one lucky reading nor a drifting clock picks the winner."""
        samples: dict[Config, list[float]] = {
            config: [] for config in (self.heuristic, self.best, *finalists)
        }
        for _ in range(_FINAL_REPEATS):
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


def _fitting(backend: KernelBackend, problem: Problem, configs: Iterable[Config]) -> list[Config]:
    fitting = []
    for config in dict.fromkeys(configs):
        try:
            backend.prepare(problem, config)
        except ConfigError:
            continue
        fitting.append(config)
    return fitting


def _scatter(times: list[float]) -> float:
    """Half of the interquartile range."""
    low, _, high = statistics.quantiles(times)
    return (high - low) / 2


def _distance(a: Config, b: Config) -> float:
    """In doublings of any choice. A change of variant counts as two."""
    pairs = zip(astuple(a), astuple(b), strict=True)
    return sum(abs(math.log2(x / y)) if type(x) is int else 2 * (x != y) for x, y in pairs)

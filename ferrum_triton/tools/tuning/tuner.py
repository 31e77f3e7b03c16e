"""Tunes many workloads within one budget.

One pool compiles the coming waves while this process times those that are ready. Every workload gets a
first wave, heaviest first. After that, waves go where the most time is left to gain above the floor.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...backends.interface import Problem
from ...backends.selection import kernel_backend
from ...core.config import Config
from ...core.jsonfile import InputError, check_writable
from ...core.version import __version__
from ...runtime.invariance import batch_invariant
from ...runtime.tables.scope import Scope, scope_of
from ...runtime.tables.sources import user_table
from ...runtime.tables.table import Entry, Table
from ..bench.floor import Floor, moved_bytes
from ..bench.rigs import Rig
from ..bench.workers import one_line
from ..bench.workload import Workload
from .compiling import Compilation, CompilePool, default_workers
from .fused import PassTrial
from .search import Search
from .stopwatch import Stopwatch
from .store import reread, save_entry
from .trial import Trial, fused_passes, problem_of

SECONDS_PER_WORKLOAD = 25

_WIND_DOWN = 0.9  # the share of the budget after which waves are judged without their stragglers

_MOST_AHEAD = 3  # waves of one search that are chosen before the first of them is timed
_MOST_READY = 4  # waves that are compiled and wait to be timed


@dataclass(eq=False)
class _Wave:
    search: Search
    configs: dict[Config, Compilation]

    def compiled(self) -> list[Config]:
        return [config for config, compilation in self.configs.items() if compilation.done()]

    def is_whole(self) -> bool:
        return all(compilation.done() for compilation in self.configs.values())


class _Listing(NamedTuple):
    """A search that waits for its candidates."""

    candidates: "Future[list[Config]]"
    workload: Workload
    problem: Problem
    saved: Entry | None


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    status: Literal["tuned", "partly tuned", "already tuned", "covered", "not reached", "skipped", "failed"]
    note: str = ""
    entry: Entry | None = None
    search: Search | None = None


@dataclass
class Tuner:
    rig: Rig
    path: Path | None = None  # the user's own table for the device, unless given
    budget: float | None = None  # seconds for all the workloads
    pool: CompilePool | None = None  # one of its own, unless given
    retune: bool = False  # search again where the table has an entry
    exhaustive: bool = False
    overwrite: bool = True  # replace an entry that another tuner saved in the meantime
    advance: Callable[[float, float], object] = lambda total, done: None
    clock: Callable[[], float] = time.monotonic
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def run(self, workloads: Sequence[Workload]) -> list[Outcome]:
        """Saves after every wave. After an interrupt, `outcomes` still says how far each workload got."""
        self._start = self.clock()
        self._fused: dict[Workload, Problem] = {}
        with batch_invariant(False):
            workloads = [one for each in workloads for one in self._fused_passes(each) or _passes(each)]
        self._budget = self.budget or SECONDS_PER_WORKLOAD * len(workloads)
        self._workloads = list(workloads)
        self._settled: dict[Workload, Outcome] = {}
        self._searches: list[Search] = []
        self._claimed: list[tuple[Scope, Workload]] = []
        self._unopened = sorted(workloads, key=lambda item: item.count * moved_bytes(item))
        self._listings: list[_Listing] = []
        self._waves: list[_Wave] = []
        self._trial: Any = None  # a `Trial` or a `PassTrial`, of the search that was judged last
        self._tried: Search | None = None
        self._floor = Floor(0, math.inf)  # only ranks workloads against each other
        self.table: Table | None = None
        backend = self.rig.backend
        with ExitStack() as stack:
            stack.enter_context(batch_invariant(False))  # in that mode every config would run as the same one
            stack.callback(self._release)
            stack.enter_context(self.stopwatch("in all"))
            pool = self.pool or CompilePool(backend, default_workers(backend))
            pool.stopwatch = self.stopwatch
            if pool is not self.pool:
                stack.enter_context(pool)
            stack.callback(pool.drop_backlog)
            self._queue_waves(pool)
            if len(workloads) > 1 and (self._waves or self._listings):
                with self.stopwatch("measuring the floor"):
                    self._floor = self.rig.floor()
            while self._is_expecting() and self._spent() < 1:
                if wave := self._ready_wave():
                    self._judge(wave)
                else:
                    with self.stopwatch("waiting for workers"):
                        wait(pool.backlog(), timeout=0.1, return_when=FIRST_COMPLETED)
                self._queue_waves(pool)
                self.advance(self._budget, self._spent() * self._budget)
        return self.outcomes()

    def _fused_passes(self, workload: Workload) -> list[Workload]:
        """A workload that stands for each."""
        found = {
            replace(workload, name=f"{workload.label} pass {number}", backward=False): problem
            for number, problem in enumerate(fused_passes(self.rig, workload), 1)
        }
        self._fused |= found
        return list(found)

    def _release(self) -> None:
        self._trial = None
        self.rig.release()

    def _is_expecting(self) -> bool:
        return bool(self._waves or (self._listings and self._spent() < _WIND_DOWN))

    def _spent(self) -> float:
        return (self.clock() - self._start) / self._budget

    def _open(self, workload: Workload, pool: CompilePool) -> None:
        try:
            if why := self.rig.refusal(workload):
                raise InputError(why)
            problem = self._fused.get(workload) or problem_of(self.rig, workload, workload.backward)
        except InputError as error:
            self._settled[workload] = Outcome(workload, "skipped", str(error))
            return
        if self.table is None:
            path = self.path or user_table(problem.device)
            check_writable(path)
            versions = {"ferrum-triton": __version__, **self.rig.versions()}
            self.table = reread(Table(path, self.rig.backend, problem.device, versions))

        scope = scope_of(problem)
        twin = next((other for claimed, other in self._claimed if claimed == scope), None)
        saved = None if self.retune else self.table.entry_for(problem)
        if twin is not None:
            self._settled[workload] = Outcome(workload, "covered", f"shares its entry with {twin.label}")
        elif saved is not None and saved.resume_at is None:
            self._settled[workload] = Outcome(workload, "already tuned", entry=saved)
        else:
            self._claimed.append((scope, workload))
            self._listings.append(_Listing(pool.candidates(problem), workload, problem, saved))

    def _next_search(self, pool: CompilePool) -> Search | None:
        """A workload that has had no wave, if any can have one yet, and else the most promising."""
        while not (listing := next((each for each in self._listings if each.candidates.done()), None)):
            if not self._unopened:
                return max(filter(self._may_go_on, self._searches), key=self._promise, default=None)
            if len(self._listings) > pool.size:
                return None
            self._open(self._unopened.pop(), pool)
        self._listings = [each for each in self._listings if each is not listing]
        candidates, workload, problem, saved = listing
        if error := candidates.exception():
            self._settled[workload] = Outcome(workload, "failed", f"no candidates: {one_line(error)}")
            return self._next_search(pool)
        backend = kernel_backend(self.rig.backend)
        self._searches.append(Search(backend, workload, problem, candidates.result(), saved, self.exhaustive))
        return self._searches[-1]

    def _may_go_on(self, search: Search) -> bool:
        ahead = sum(wave.search is search for wave in self._waves)
        return search.has_more and (self.exhaustive or ahead < _MOST_AHEAD)

    def _promise(self, search: Search) -> float:
        """Microseconds left to save, per config tried. Pure reads can beat the floor a little."""
        floor = self._floor.microseconds(moved_bytes(search.workload, search.workload.backward))
        room = (max(search.best_us - floor, 0) if search.started else 0) + 0.01 * floor
        return search.workload.count * room / (search.issued + 1)

    def _queue_waves(self, pool: CompilePool) -> None:
        """Keeps the pool busy, but not so far ahead that the budget ends on waves never timed."""

        def wants_more() -> bool:
            ready = sum(wave.is_whole() and not self._is_early(wave) for wave in self._waves)
            return not self._waves or (len(pool.backlog()) < 3 * pool.size and ready < _MOST_READY)

        with self.stopwatch("planning"):
            while self._spent() < _WIND_DOWN and wants_more() and (search := self._next_search(pool)):
                configs = {config: pool.submit(search.problem, config) for config in search.next_wave()}
                self._waves.append(_Wave(search, configs))

    def _is_early(self, wave: _Wave) -> bool:
        """Nothing can be judged before the heuristic, which is in a search's first wave."""
        return not wave.search.started and wave.search.heuristic not in wave.configs

    def _ready_wave(self) -> _Wave | None:
        """The oldest that is compiled. Later ones pass it, so a slow kernel holds up its own wave alone."""

        def is_ready(wave: _Wave) -> bool:
            if self._spent() < _WIND_DOWN:
                return wave.is_whole() and not self._is_early(wave)
            compiled = set(wave.compiled())
            return bool(compiled) and compiled.issuperset(wave.search.opening)

        return next(filter(is_ready, self._waves), None)

    def _judge(self, wave: _Wave) -> None:
        search = wave.search
        faults = {config: wave.configs[config].fault() for config in wave.compiled()}
        search.rejected |= {
            config: fault for config, fault in faults.items() if fault and config != search.heuristic
        }
        if self._trial is None or self._tried is not search:
            self._trial = None
            with self.stopwatch("freeing memory"):
                self.rig.trim()
            fused, self._tried = self._fused.get(search.workload), search
            self._trial = (
                PassTrial(self.rig, fused) if fused else Trial(self.rig, search.workload, self.stopwatch)
            )
        configs = [config for config in faults if config not in search.rejected]
        search.judge(self._trial, configs, lambda: self._spent() >= 1)
        self._waves = [other for other in self._waves if other is not wave and not other.search.converged]
        if entry := search.entry():
            assert self.table is not None
            with self.stopwatch("saving"):
                save_entry(self.table, entry, self.overwrite)

    def outcomes(self) -> list[Outcome]:
        found = self._settled | {search.workload: _outcome(search) for search in self._searches}
        return [found.get(workload) or Outcome(workload, "not reached") for workload in self._workloads]


def _passes(workload: Workload) -> list[Workload]:
    """What to tune. From here on, a workload with `backward` stands for its gradient's kernel."""
    if workload.takes("reduction"):  # the same pass over x, but a wrong row cannot hide in a mean
        workload = replace(workload, reduction="none")
    if workload.temperature == "rows":  # where that is no fused program, it becomes a scale
        workload = replace(workload, temperature=None, scale="rows", softcap=None)
    forward = replace(workload, backward=False)
    if workload.backward and workload.has_gradient_kernel:
        return [forward, replace(workload, name=f"{workload.label} +backward")]
    return [forward]


def _outcome(search: Search) -> Outcome:
    if fault := search.rejected.get(search.heuristic):
        return Outcome(
            search.workload, "failed", f"the heuristic's own config failed: {fault}", search=search
        )
    entry = search.entry()
    if entry is None:
        return Outcome(search.workload, "not reached")
    wrong = [config for config, fault in search.rejected.items() if fault.startswith("wrong")]
    note = f"{len(wrong)} gave a wrong result, such as {wrong[0]}" if wrong else ""
    return Outcome(search.workload, "tuned" if search.finished else "partly tuned", note, entry, search)

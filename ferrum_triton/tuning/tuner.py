"""Tunes many workloads within one budget.

One pool compiles the coming waves while this process times those that are ready. Every workload gets a
first wave, heaviest first. After that, waves go where the most time is left to gain above the floor.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from .. import __version__
from ..backends import kernel_backend
from ..bench.floor import Floor, moved_bytes
from ..bench.rigs import Rig
from ..bench.workload import FUSED_BACKWARD, Workload
from ..config import Config
from ..jsonfile import InputError, check_writable
from ..tables.scope import Scope, scope_of
from ..tables.sources import user_table
from ..tables.table import Entry, Table
from .compiling import CompilePool, default_workers
from .search import Search
from .store import reread, save_entry
from .trial import Trial, problem_of

SECONDS_PER_WORKLOAD = 25

_WIND_DOWN = 0.9  # the share of the budget after which waves are judged without their stragglers

Wave = dict[Config, "Future[str | None]"]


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

    def run(self, workloads: Sequence[Workload]) -> list[Outcome]:
        """Saves after every wave. After an interrupt, `outcomes` still says how far each workload got."""
        self._start = self.clock()
        workloads = [one for workload in workloads for one in _passes(workload)]
        self._budget = self.budget or SECONDS_PER_WORKLOAD * len(workloads)
        self._workloads = list(workloads)
        self._settled: dict[Workload, Outcome] = {}
        self._searches: list[Search] = []
        self._claimed: list[tuple[Scope, Workload]] = []
        self._unopened = sorted(workloads, key=lambda item: item.count * moved_bytes(item))
        self._waves: dict[Search, Wave] = {}
        self._floor = Floor(0, math.inf)  # only ranks workloads against each other
        self.table: Table | None = None
        backend = self.rig.backend
        try:
            with (
                nullcontext(self.pool)
                if self.pool
                else CompilePool(backend, default_workers(backend)) as pool
            ):
                self._queue_waves(pool)
                if len(workloads) > 1 and self._waves:
                    self._floor = self.rig.floor()
                while self._waves and self._spent() < 1:
                    self._judge_a_wave()
                    self._queue_waves(pool)
                    self.advance(self._budget, self._spent() * self._budget)
        finally:
            self.rig.release()
        return self.outcomes()

    def _spent(self) -> float:
        return (self.clock() - self._start) / self._budget

    def _open(self, workload: Workload) -> Search | None:
        try:
            if why := self.rig.refusal(workload):
                raise InputError(why)
            problem = problem_of(self.rig, workload, workload.backward)
        except InputError as error:
            self._settled[workload] = Outcome(workload, "skipped", str(error))
            return None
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
            self._searches.append(
                Search(kernel_backend(self.rig.backend), workload, problem, saved, self.exhaustive)
            )
            return self._searches[-1]
        return None

    def _next_search(self) -> Search | None:
        while self._unopened:
            if search := self._open(self._unopened.pop()):
                return search
        waiting = (search for search in self._searches if not search.finished and search not in self._waves)
        return max(waiting, key=self._promise, default=None)

    def _promise(self, search: Search) -> float:
        """Microseconds left to save, per config tried. Pure reads can beat the floor a little."""
        floor = self._floor.microseconds(moved_bytes(search.workload, search.workload.backward))
        room = max(search.best_us - floor, 0) + 0.01 * floor
        return search.workload.count * room / (len(search.timings) + len(search.rejected) + 1)

    def _compiling(self) -> "list[Future[str | None]]":
        return [future for wave in self._waves.values() for future in wave.values() if not future.done()]

    def _queue_waves(self, pool: CompilePool) -> None:
        """Keeps the pool busy, but not so far ahead that the budget ends on waves never timed."""

        def wants_more() -> bool:
            compiled = sum(all(future.done() for future in wave.values()) for wave in self._waves.values())
            return not self._waves or (len(self._compiling()) < 3 * pool.size and compiled < 4)

        while self._spent() < _WIND_DOWN and wants_more() and (search := self._next_search()):
            self._waves[search] = {
                config: pool.submit(search.problem, config) for config in search.next_wave()
            }

    def _judge_a_wave(self) -> None:
        """Takes the oldest wave that is ready, or waits a moment for one."""

        def is_ready(search: Search) -> bool:
            done = {config for config, future in self._waves[search].items() if future.done()}
            if self._spent() >= _WIND_DOWN:
                return bool(done) and done.issuperset(search.opening)
            return len(done) == len(self._waves[search])

        search = next(filter(is_ready, self._waves), None)
        if search is None:
            wait(self._compiling(), timeout=0.1, return_when=FIRST_COMPLETED)
            return
        faults = {
            config: future.result() for config, future in self._waves.pop(search).items() if future.done()
        }
        search.rejected |= {
            config: fault for config, fault in faults.items() if fault and config != search.heuristic
        }
        wave = [config for config in faults if config not in search.rejected]
        search.judge(Trial(self.rig, search.workload), wave, lambda: self._spent() >= 1)
        self.rig.release()
        if entry := search.entry():
            assert self.table is not None
            save_entry(self.table, entry, self.overwrite)

    def outcomes(self) -> list[Outcome]:
        found = self._settled | {search.workload: _outcome(search) for search in self._searches}
        return [found.get(workload) or Outcome(workload, "not reached") for workload in self._workloads]


def _passes(workload: Workload) -> list[Workload]:
    """What to tune. From here on, a workload with `backward` stands for its gradient's kernel."""
    forward = replace(workload, backward=False)
    if workload.backward and workload.op in FUSED_BACKWARD and workload.ord == 2:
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

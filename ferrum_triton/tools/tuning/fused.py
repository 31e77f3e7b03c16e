"""Tunes one pass of a fused function, on arrays of its own. A workload could not describe it."""

import time
from types import SimpleNamespace
from typing import Any

from ...backends.interface import Problem
from ...backends.selection import kernel_backend
from ...core.call import ArrayInfo
from ...core.config import Config
from ...core.jsonfile import check_writable
from ...core.version import __version__
from ...layout.strides import cdiv, offset_range
from ...runtime.tables.sources import user_table
from ...runtime.tables.table import Entry, Table
from ..bench.rigs import Rig
from ..bench.workers import one_line
from .agreement import Agreement
from .compiling import CompilePool, default_workers
from .search import Search
from .store import reread, save_entry

_MOST_COPIES = 200


class PassTrial:
    """What a `Search` asks of a `Trial`. With no oracle, a config must agree with the heuristic's."""

    def __init__(self, rig: Rig, problem: Problem) -> None:
        self._rig, self._problem, self._backend = rig, problem, kernel_backend(rig.backend)
        size = sum(_span(array) * array.dtype.size for array in problem.call.arrays.values())
        copies = min(cdiv(rig.rotation_bytes, size), rig.free_bytes() // (8 * size), _MOST_COPIES)
        self._rotation = [self._operands() for _ in range(max(copies, 1))]
        self._agreement = Agreement(rig, self._run(self._backend.heuristic(problem)))

    def _operands(self) -> dict[str, Any]:
        """Positive, so that roots and logarithms are numbers."""
        rig, call, found = self._rig, self._problem.call, dict[str, Any]()
        for name, array in call.arrays.items():
            count, dtype = _span(array), array.dtype
            storage = (
                rig.normal(count, dtype.name, 1, 0.2)
                if dtype.is_float
                else rig.integers(count, dtype.name, 0, 8)
            )
            place: Any = SimpleNamespace(
                shape=array.shape, x_strides=array.strides, offset=array.misalignment // dtype.size
            )
            found[name] = rig.view(storage, place)
        return found | dict.fromkeys(call.numbers, 2)

    def _run(self, config: Config) -> Any:
        self._rig.finish(results := self._backend.prepare(self._problem, config)(self._rotation[0]))
        return results

    def failure(self, config: Config) -> str | None:
        try:
            self._run(config)
        except Exception as error:
            self._rig.finish(())  # raises in turn if the device itself is lost
            return one_line(error)
        return None

    def fault(self, config: Config) -> str | None:
        if failure := self.failure(config):
            return failure
        right, size = self._agreement.check(self._run(config))
        return None if right else f"wrong result: off by {size:.2g} against {self._agreement.name}"

    def time(self, config: Config, rounds: int) -> list[float]:
        return self._rig.time(self._backend.prepare(self._problem, config), self._rotation, rounds)


def _span(array: ArrayInfo) -> int:
    return array.misalignment // array.dtype.size + offset_range(array.shape, array.strides)[1] + 1


def tune_pass(rig: Rig, problem: Problem, label: str, seconds: float) -> Entry | None:
    """Saves what it finds in the user's table, unless another process has meanwhile."""
    deadline, path = time.monotonic() + seconds, user_table(problem.device)
    check_writable(path)
    table = reread(Table(path, rig.backend, problem.device, {"ferrum-triton": __version__, **rig.versions()}))
    try:
        with CompilePool(rig.backend, default_workers(rig.backend)) as pool:
            trial: Any = PassTrial(rig, problem)
            named: Any = SimpleNamespace(label=label)
            search = Search(
                kernel_backend(rig.backend), named, problem, pool.candidates(problem).result(), None, False
            )
            while search.has_more and not (search.started and time.monotonic() > deadline):
                wave = {config: pool.submit(problem, config) for config in search.next_wave()}
                ready = []
                for config, compilation in wave.items():
                    if config not in search.opening and time.monotonic() > deadline:
                        break
                    if fault := compilation.fault():
                        search.rejected[config] = fault
                    else:
                        ready.append(config)
                search.judge(trial, ready, lambda: time.monotonic() > deadline + seconds / 4)
    finally:
        rig.release()
    if entry := search.entry():
        save_entry(table, entry, overwrite=False)
    return entry

"""A benchmark run: compile in parallel, then time one job at a time.

On a GPU each contender has worker processes of its own. A job is timed in the worker that compiled it, so
nothing is traced twice, and a peer that crashes or corrupts its CUDA context takes no one else with it.
"""

import contextlib
import math
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any

from ... import __version__
from ...core.jsonfile import write_json
from . import measure
from .contenders import CONTENDERS, EAGER, INVARIANT, OURS
from .floor import moved_bytes
from .measure import Job, Measurement
from .report import SCHEMA
from .rigs import Rig
from .workers import Worker, WorkerError, close_all, one_line, usable_cores
from .workload import Workload

_JOB_SECONDS = 90
_GRACE_SECONDS = 10  # for a peer that is compiling when the time for that runs out
_BYTES_PER_WORKER = 4 * 2**30  # of device memory, for its context and a large input with its results
_ROOM_FACTOR = 32  # the most memory that a job takes, with a peer's temporaries, per byte that it must move
_LONGEST_RUN = 8
_SAVE_SECONDS = 1
_PEER_DISTRIBUTIONS = ("quack-kernels", "liger-kernel", "flag-gems")


def jobs_for(
    rig: Rig, workloads: Iterable[Workload], contenders: Sequence[str], passes: Sequence[str]
) -> list[Job]:
    """Every pairing that exists on this rig, whether or not the contender is installed."""
    return [
        Job(workload, name, backward)
        for workload in workloads
        for backward in (False, True)
        if ("backward" if backward else "forward") in passes and (workload.backward or not backward)
        for name in contenders
        if rig.name in CONTENDERS[name].builders and CONTENDERS[name].takes(workload, backward)
    ]


def installed_versions(*distributions: str) -> dict[str, str]:
    versions = {}
    for name in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def machine(rig: Rig) -> dict[str, Any]:
    versions = {"ferrum-triton": __version__, **rig.versions(), **installed_versions(*_PEER_DISTRIBUTIONS)}
    return {"device": rig.device_name(), "backend": rig.backend, "versions": versions}


class Session:
    """Use it as a context manager: `compile()` once, then `measure(job)` for each job."""

    def __init__(
        self, rig: Rig, jobs: Sequence[Job], workers: int | None = None, path: Path | None = None
    ) -> None:
        """`workers=0` runs everything in this process. Results are saved to `path` as they arrive."""
        if workers is None:
            workers = min(usable_cores(), rig.free_bytes() // _BYTES_PER_WORKER) if rig.name == "cuda" else 0
        self._rig, self._path = rig, path
        self._settled = {job: Measurement(job, "skipped", why) for job in jobs if (why := self._refusal(job))}
        self._jobs = [job for job in jobs if job not in self._settled]
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._teams = _share_out(self._jobs, workers, self._scratch.name) if workers else {}
        self._owners: dict[Job, Worker] = {}
        self._holders: dict[str, Worker] = {}  # of each contender, the worker that keeps device memory
        self._entries: list[dict[str, Any]] = []
        self._saved_at = -math.inf

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        close_all(worker for team in self._teams.values() for worker in team)
        self._scratch.cleanup()
        if not self._teams:
            measure.release(self._rig.name)
        self._save()

    def _refusal(self, job: Job) -> str | None:
        if not CONTENDERS[job.contender].installed:
            return f"{job.contender} is not installed"
        if job.backward and self._rig.framework == "numpy":
            return "NumPy has no gradients"
        return self._rig.refusal(job.workload)

    def compile(
        self, advance: Callable[[int], object] = lambda total: None, seconds: float = math.inf
    ) -> None:
        """Compiles every job, calling `advance(total)` after each, and then measures the floor.

        A peer's jobs that have not been reached after `seconds` are skipped.
        """
        deadline = time.monotonic() + seconds
        queues = {
            name: iter(_in_runs([job for job in self._jobs if job.contender == name], len(team)))
            for name, team in self._teams.items()
        }

        def drain(name: str, worker: Worker) -> None:
            for job in chain.from_iterable(queues[name]):
                left = math.inf if name in (OURS, INVARIANT, EAGER) else deadline - time.monotonic()
                if left <= 0:
                    self._settled[job] = Measurement(job, "skipped", f"{name} ran out of its {seconds:g} s")
                    continue
                self._owners[job] = worker
                result = self._call(worker, measure.warm, job, min(left + _GRACE_SECONDS, _JOB_SECONDS))
                # Memory is short only while the workers share it, so that failure gets another try.
                if result.status == "error" and "out of memory" not in result.note.lower():
                    self._settled[job] = result
                advance(len(self._jobs))

        pairs = [(name, worker) for name, team in self._teams.items() for worker in team]
        threads = ThreadPoolExecutor(len(pairs) or 1)
        try:
            for future in [threads.submit(drain, *pair) for pair in pairs]:
                future.result()
        finally:
            threads.shutdown(wait=False)
        self.floor = measure.measure_floor(self._rig.name)
        self.machine = machine(self._rig) | {
            key: round(value, 3) for key, value in asdict(self.floor).items()
        }

    def _call(
        self, worker: Worker, step: Callable[[str, Job], Measurement], job: Job, timeout: float = _JOB_SECONDS
    ) -> Measurement:
        try:
            result = worker.call(step, self._rig.name, job, timeout=timeout)
        except WorkerError as error:
            return Measurement(job, "error", one_line(error))
        if result.device_lost:
            worker.restart()
        return result

    def measure(self, job: Job) -> Measurement:
        if job in self._settled:
            result = self._settled[job]
        elif job in self._owners:
            self._make_room(job)
            result = self._call(self._owners[job], measure.measure, job)
        else:
            result = measure.measure(self._rig.name, job)
        self._entries.append(result.to_json(self.floor))
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self._save()
        return result

    def _make_room(self, job: Job) -> None:
        """Getting memory from the driver takes longer than timing, so workers keep it while they can."""
        owner = self._owners[job]
        needs_all = _ROOM_FACTOR * moved_bytes(job.workload, job.backward) > self._rig.free_bytes()
        for contender, holder in list(self._holders.items()):
            if holder is not owner and (needs_all or contender == job.contender):
                del self._holders[contender]
                with contextlib.suppress(WorkerError):
                    holder.call(measure.release, self._rig.name)
        self._holders[job.contender] = owner

    def _save(self) -> None:
        if self._path is not None and self._entries:
            write_json(self._path, self.results())
            self._saved_at = time.monotonic()

    def results(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "machine": self.machine, "measurements": self._entries}


def _in_runs(jobs: list[Job], workers: int) -> list[list[Job]]:
    """A worker takes neighbouring jobs, and so is timed several times in a row on the memory that it has."""
    length = min(max(len(jobs) // (4 * workers), 1), _LONGEST_RUN)
    return [jobs[start : start + length] for start in range(0, len(jobs), length)]


def _share_out(jobs: Sequence[Job], workers: int, scratch: str) -> dict[str, list[Worker]]:
    """A worker for each contender, and the rest to whichever has the most compiling left per worker."""
    seconds: dict[str, float] = defaultdict(float)
    for job in jobs:
        seconds[job.contender] += CONTENDERS[job.contender].compile_seconds * (1 + job.backward)
    counts = dict.fromkeys(seconds, 1)
    for _ in range(workers - len(counts) if counts else 0):
        busiest = max(counts, key=lambda name: seconds[name] / counts[name])
        if seconds[busiest] / counts[busiest] < 3:  # less than a worker takes to start
            break
        counts[busiest] += 1

    def worker(number: int) -> Worker:
        # FlagGems keeps what it has tuned in SQLite, where workers with one file would lock each other out.
        gems_folder = os.path.join(scratch, str(number))
        return Worker({"TORCHINDUCTOR_COMPILE_THREADS": "1", "FLAGGEMS_CACHE_DIR": gems_folder})

    return {name: [worker(number) for number in range(count)] for name, count in counts.items()}

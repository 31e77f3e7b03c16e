"""Runs many cases, in processes that a fault of the device cannot outlive."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import NamedTuple

import torch

from ...core.environment import interpreting
from ..bench.workers import Worker, WorkerError, close_all, one_line, usable_cores
from .case import Case
from .programs import FusedCase
from .verify import fault_of

_BYTES_PER_WORKER = 2**30  # for its CUDA context
_BYTES_PER_ELEMENT = 256  # for the reference and its gradient


class Outcome(NamedTuple):
    status: str  # "ok", "wrong", or "error" where the call raised or its process died
    note: str = ""


def has_gpu() -> bool:
    return torch.cuda.is_available() and not interpreting()


def has_clusters() -> bool:
    return not has_gpu() or torch.cuda.get_device_capability() >= (9, 0)


def usual_workers(largest: int) -> int:
    """One for each core, as far as the GPU's memory allows."""
    if not has_gpu():
        return usable_cores()
    room = torch.cuda.mem_get_info()[0] // (_BYTES_PER_WORKER + _BYTES_PER_ELEMENT * largest)
    return max(min(usable_cores(), room), 1)


def run_cases(
    cases: Sequence[Case | FusedCase], workers: int, configs_may_not_fit: bool = False
) -> Iterator[Outcome]:
    """Their outcomes, in order. With no GPU they run in the interpreter; with no workers, in this process."""
    device = "cuda" if has_gpu() else "cpu"
    if workers == 0:
        yield from (_outcome(case, device, configs_may_not_fit) for case in cases)
        return
    environment = {"FERRUM_BACKEND": "triton", "OMP_NUM_THREADS": "1"}
    team = [Worker(environment | ({} if has_gpu() else {"TRITON_INTERPRET": "1"})) for _ in range(workers)]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in team:
        idle.put(worker)

    def in_a_worker(case: Case | FusedCase) -> Outcome:
        worker = idle.get()
        try:
            outcome = worker.call(_outcome, case, device, configs_may_not_fit)
        except WorkerError as error:
            outcome = Outcome("error", str(error))
        if outcome.status == "error":  # its CUDA context may be lost
            worker.restart()
        idle.put(worker)
        return outcome

    threads = ThreadPoolExecutor(workers)
    try:
        yield from threads.map(in_a_worker, cases)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        close_all(team)


def _outcome(case: Case | FusedCase, device: str, config_may_not_fit: bool) -> Outcome:
    try:
        fault = fault_of(case, device, config_may_not_fit)
    except Exception as error:
        return Outcome("error", one_line(error))
    return Outcome("wrong", fault) if fault else Outcome("ok")

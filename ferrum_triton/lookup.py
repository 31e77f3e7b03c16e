"""Which config a problem runs with: the caller's override, else the backend's heuristic."""

from typing import NamedTuple

from .backends import KernelBackend, Problem, Program
from .config import Config


class Choice(NamedTuple):
    program: Program
    config: Config
    source: str


def choose(backend: KernelBackend, problem: Problem, override: Config | None) -> Choice:
    if override is not None:
        return Choice(backend.prepare(problem, override), override, "override")
    config = backend.heuristic(problem)
    return Choice(backend.prepare(problem, config), config, "heuristic")

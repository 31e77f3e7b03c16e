"""Which config a problem runs with: the caller's override, else a table's, else the backend's heuristic."""

from dataclasses import replace
from typing import NamedTuple

from ..backends.interface import KernelBackend, Problem, Program
from ..core.config import Config
from ..core.errors import ConfigError
from ..core.plan import make_plan
from .tables.sources import tables, warn_once


class Choice(NamedTuple):
    program: Program
    config: Config
    source: str
    tuned: bool  # a table or the caller has settled this problem, if only in the heuristic's favour


def choose(backend: KernelBackend, problem: Problem, override: Config | None) -> Choice:
    if problem.call.invariant:  # any other config would set another order
        config = backend.heuristic(problem)
        return Choice(backend.prepare(problem, config), config, "batch-invariant", True)
    if override is not None:
        return Choice(backend.prepare(problem, override), override, "override", True)
    tuned = False
    for table in tables():
        entry = table.entry_for(problem) if table.serves(backend.name, problem.device) else None
        if entry is None:
            continue
        tuned = True
        if entry.config is None:
            break
        try:
            return Choice(backend.prepare(problem, entry.config), entry.config, str(table.path), True)
        except ConfigError:
            if cause := _never_fits(backend, problem, entry.config):
                number = table.entries.index(entry) + 1
                where = f"{table.path}: entry {number} is impossible on {problem.device.name}"
                warn_once(table.path, f"{where}, and is ignored: {cause}")
    config = backend.heuristic(problem)
    return Choice(backend.prepare(problem, config), config, "heuristic", tuned)


def _never_fits(backend: KernelBackend, problem: Problem, config: Config) -> str | None:
    """Blocks shrink to fit, so a config that fails on a sliver of the input is at fault, not the shape."""
    call = problem.call
    fast = (axis for axis, stride in enumerate(call.x.strides) if stride == problem.plan.fast.x)
    fast_axis = max(fast, key=call.x.shape.__getitem__, default=None)
    shape = tuple(min(size, 16) if axis == fast_axis else 1 for axis, size in enumerate(call.x.shape))
    out = call.out and replace(call.out, shape=shape, misalignment=0)
    sliver = replace(call, x=replace(call.x, shape=shape), out=out)
    try:
        backend.prepare(Problem(sliver, make_plan(sliver), problem.device), config)
    except ConfigError as error:
        return str(error)
    return None

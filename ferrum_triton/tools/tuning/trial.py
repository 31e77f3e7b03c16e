"""Runs one workload under chosen configs, on buffers of its own."""

import math
from functools import partial
from typing import Any

from ...backends.interface import Problem
from ...backends.selection import kernel_backend
from ...core.config import Config, use_config
from ...core.jsonfile import InputError
from ...explanation import dry_run_all
from ...runtime import pipeline
from ...runtime.launches import Launch
from ..bench.contenders import ours
from ..bench.reference import Reference
from ..bench.rigs import Inputs, Rig, Subject
from ..bench.workers import one_line
from ..bench.workload import Workload
from .agreement import Agreement
from .stopwatch import Stopwatch

# Fewer than a benchmark takes, since capturing the calls costs more than replaying them.
_MOST_COPIES = 200


def prepare_all(workload: Workload, inputs: Inputs) -> list[Launch]:
    """What dispatch decides for each op of the workload. Nothing runs."""
    steps: list[Launch] = ours.build(workload, partial(dry_run_all, workload.function.call))(inputs)
    return steps


def prepare(workload: Workload, inputs: Inputs) -> Launch:
    """The first of `prepare_all`, which is the pass over x."""
    return prepare_all(workload, inputs)[0]


def _subject(rig: Rig, workload: Workload, backward: bool) -> Subject:
    """With `backward`, a config that is in force applies to the gradient's kernel alone."""
    forward = ours.build(workload)
    return rig.with_backward(use_config(None)(forward)) if backward else forward


def _prepare_backward(rig: Rig, workload: Workload) -> Launch:
    """A backward has no dry run, so this runs one."""
    pipeline.clear_cache()
    rig.finish(_subject(rig, workload, backward=True)(rig.inputs(workload, backward=True)))
    for prepared in pipeline.decisions():
        if (
            prepared.call.primitive.elementwise
            and prepared.call.primitive is not workload.operation.primitive
        ):
            return prepared
    raise InputError("its backward has no kernel of its own")


def problem_of(rig: Rig, workload: Workload, backward: bool = False) -> Problem:
    prepared = _prepare_backward(rig, workload) if backward else prepare(workload, rig.inputs(workload))
    if prepared.backend != rig.backend or prepared.plan is None:
        raise InputError(
            f"it runs on the {prepared.backend} backend here, not {rig.backend}; see FERRUM_BACKEND"
        )
    return Problem(prepared.call, prepared.plan, kernel_backend(rig.backend).device(prepared.call))


def fused_passes(rig: Rig, workload: Workload) -> list[Problem]:
    """Those over x, if the call is a fused program. To save for a backward, its forward has another."""
    if not workload.fused or rig.refusal(workload):
        return []
    if prepare(workload, rig.inputs(workload)).call.primitive.fused is None:
        return []
    pipeline.clear_cache()
    for backward in {False, workload.backward}:
        rig.finish(_subject(rig, workload, backward)(rig.inputs(workload, backward)))
    return [
        Problem(each.call, each.plan, kernel_backend(rig.backend).device(each.call))
        for each in pipeline.decisions()
        if each.backend == rig.backend
        and each.plan
        and math.prod(each.call.x.shape) == math.prod(workload.shape)
    ]


class Trial:
    """A workload with `backward` is checked and timed with its forward, whose config stays as it is."""

    def __init__(self, rig: Rig, workload: Workload, stopwatch: Stopwatch | None = None) -> None:
        self.workload, self._rig, self._stopwatch = workload, rig, stopwatch or Stopwatch()
        self._subject = _subject(rig, workload, workload.backward)
        with self._stopwatch("making inputs"):
            self._rotation = rig.rotation(workload, workload.backward, most=_MOST_COPIES)
        self._checked: tuple[Inputs, Reference | Agreement] | None = None

    def failure(self, config: Config) -> str | None:
        """Why the config does not run, if it does not. One that failed while timed could cost the device."""
        with self._stopwatch("loading kernels"):
            return self._attempt(config, self._rotation[0])[0]

    def fault(self, config: Config) -> str | None:
        """Why the config may not win: it fails to run, or gives a wrong result on a poisoned output."""
        if self._checked is None or self.workload.in_place:
            with self._stopwatch("computing references"):
                inputs = self._rig.inputs(self.workload, self.workload.backward)
                self._checked = inputs, self._reference(inputs)
        inputs, reference = self._checked
        with self._stopwatch("checking"):
            with self._rig.poisoning(self.workload):
                failure, results = self._attempt(config, inputs)
            if failure:
                return failure
            right, size = reference.check(results)
        return None if right else f"wrong result: off by {size:.2g} against {reference.name}"

    def _attempt(self, config: Config, inputs: Inputs) -> tuple[str | None, Any]:
        try:
            with use_config(config):
                results = self._subject(inputs)
                self._rig.finish(results)
        except Exception as error:
            self._rig.finish(())  # raises in turn if the device itself is lost, which ends the search
            return one_line(error), None
        return None, results

    def _reference(self, inputs: Inputs) -> Reference | Agreement:
        if self.workload.custom is None:
            return Reference(self._rig, self.workload, inputs)
        problem = problem_of(self._rig, self.workload)
        with use_config(kernel_backend(self._rig.backend).heuristic(problem)):
            return Agreement(self._rig, self._subject(inputs))

    def time(self, config: Config, rounds: int) -> list[float]:
        with use_config(config), self._stopwatch("timing"):
            times = self._rig.time(self._subject, self._rotation, rounds)
        self._stopwatch.add("timing: the rounds that count", sum(times) * len(self._rotation) / 1e6)
        return times

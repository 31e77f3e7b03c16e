"""A workload as a call of our public API."""

from collections.abc import Callable
from typing import Any

from ....runtime.invariance import batch_invariant
from ..rigs import Inputs, Subject
from ..workload import Workload


def build(workload: Workload, call: Callable[..., Any] | None = None) -> Subject:
    """`call` stands in for the public function, and takes its arguments."""
    function, fixed = workload.function, workload.keywords
    run = call or function.call
    if not function.last_axis:
        fixed["axis"] = workload.axis_argument
    if workload.out_dtype and "dtype" in function.keywords:
        fixed["dtype"] = workload.out_dtype
    if not workload.fused and not function.tokens:
        return lambda inputs: run(inputs.x, **fixed)  # the least in the way of host time

    x_is_second = function.compares and workload.trained == "q"

    def subject(inputs: Inputs) -> Any:
        keywords = dict(fixed)
        if workload.mask:
            keywords["mask"] = inputs.mask
        if workload.scale is not None:
            keywords["scale"] = inputs.scale
        if workload.temperature is not None:
            keywords["temperature"] = inputs.temperature
        if workload.weight:
            keywords["weight"] = inputs.weight
        if workload.in_place:
            keywords["out"] = inputs.x
        arrays = (inputs.x,) if inputs.targets is None else (inputs.x, inputs.targets)
        return run(*arrays[:: -1 if x_is_second else 1], **keywords)

    return subject


def invariant(workload: Workload) -> Subject:
    return batch_invariant()(build(workload))

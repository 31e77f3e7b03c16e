"""A workload as a call of our public API."""

import importlib
from collections.abc import Callable
from typing import Any

from ....runtime.invariance import batch_invariant
from ..custom import value_range
from ..rigs import Inputs, Subject
from ..workload import CUSTOM_OP, LOGITS_OPS, WITH_TARGETS, Workload


def function(workload: Workload) -> Callable[..., Any]:
    if workload.reduction or workload.op == CUSTOM_OP:
        return workload.reduction or value_range
    found: Callable[..., Any] = getattr(importlib.import_module("ferrum_triton"), workload.op)
    return found


def build(workload: Workload, call: Callable[..., Any] | None = None) -> Subject:
    """`call` stands in for the public function, and takes its arguments."""
    run = call or function(workload)
    fixed: dict[str, Any] = {} if workload.op in WITH_TARGETS else {"axis": workload.axis_argument}
    if workload.out_dtype and workload.op not in LOGITS_OPS:
        fixed["dtype"] = workload.out_dtype
    if workload.op == "norm":
        fixed["ord"] = workload.ord
    if workload.op == "cross_entropy":
        fixed |= {"reduction": "none", "label_smoothing": workload.label_smoothing}
    if workload.with_entropy:
        fixed["with_entropy"] = True
    if workload.softcap:
        fixed["softcap"] = workload.softcap
    if not workload.fused and workload.op not in WITH_TARGETS:
        return lambda inputs: run(inputs.x, **fixed)  # the least in the way of host time

    def subject(inputs: Inputs) -> Any:
        keywords = dict(fixed)
        if workload.mask:
            keywords["mask"] = inputs.mask
        if workload.scale is not None:
            keywords["scale"] = inputs.scale
        if workload.in_place:
            keywords["out"] = inputs.x
        return run(inputs.x, *(() if inputs.targets is None else (inputs.targets,)), **keywords)

    return subject


def invariant(workload: Workload) -> Subject:
    return batch_invariant()(build(workload))

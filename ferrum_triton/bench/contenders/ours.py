"""A workload as a call of our public API."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from ..rigs import Inputs, Rig, Subject
from ..workload import LOGITS_OPS, WITH_TARGETS, Workload


def function(workload: Workload) -> Callable[..., Any]:
    found: Callable[..., Any] = getattr(importlib.import_module("ferrum_triton"), workload.op)
    return found


def lack(rig: Rig, workload: Workload, backward: bool) -> str | None:
    """What this version of the library is missing for a workload, if anything."""
    if not hasattr(importlib.import_module("ferrum_triton"), workload.op):
        return f"this version of ferrum_triton has no {workload.op}"
    if backward and rig.framework == "numpy":
        return "NumPy has no gradients"
    if backward and not _has_gradients():
        return "this version of ferrum_triton has no gradients"
    return None


@cache
def _has_gradients() -> bool:
    if "torch" not in sys.modules:
        return True
    probe = Workload(op="sum", shape=(1,))
    try:
        function(probe)(sys.modules["torch"].ones(1, requires_grad=True))
    except NotImplementedError:
        return False
    return True


def build(workload: Workload, call: Callable[..., Any] | None = None) -> Subject:
    """`call` stands in for the public function, and takes its arguments."""
    run = call or function(workload)
    fixed: dict[str, Any] = {} if workload.op in WITH_TARGETS else {"axis": workload.axis_argument}
    if workload.out_dtype and workload.op not in LOGITS_OPS:
        fixed["dtype"] = workload.out_dtype
    if workload.op == "norm":
        fixed["ord"] = workload.ord
    if workload.op == "cross_entropy":
        fixed["reduction"] = "none"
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

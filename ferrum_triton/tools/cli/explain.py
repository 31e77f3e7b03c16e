"""`explain`: how a workload would run, here or on a GPU that this machine lacks. It allocates nothing."""

import os
import re
from dataclasses import asdict, replace
from unittest import mock

from ...api.explanation import explanation_of
from ...backends.interface import Device, Problem
from ...backends.selection import kernel_backend
from ...core.call import Call
from ...core.jsonfile import InputError, to_text
from ...core.plan import make_plan
from ...layout.alignment import VECTOR_BYTES
from ...runtime.lookup import choose
from ...runtime.pipeline import Prepared, prepare
from ...runtime.tables.sources import tables
from ..bench.contenders import ours
from ..bench.rigs import Rig, best_rig, rig_named
from ..bench.workload import Workload
from ..tuning import trial

# By the name that people use: the name that the driver reports, multiprocessors and compute capability.
_NVIDIA = {
    "A100": Device("NVIDIA A100-SXM4-80GB", 108, 80),
    "H100": Device("NVIDIA H100 80GB HBM3", 132, 90),
    "H100 PCIe": Device("NVIDIA H100 PCIe", 114, 90),
    "H200": Device("NVIDIA H200", 132, 90),
    "B200": Device("NVIDIA B200", 148, 100),
    "L4": Device("NVIDIA L4", 58, 89),
    "L40S": Device("NVIDIA L40S", 142, 89),
    "RTX 3090": Device("NVIDIA GeForce RTX 3090", 82, 86),
    "RTX 4090": Device("NVIDIA GeForce RTX 4090", 128, 89),
    "RTX 5090": Device("NVIDIA GeForce RTX 5090", 170, 120),
}


def _key(name: str) -> str:
    return re.sub(r"nvidia|geforce|apple|[^a-z0-9]", "", name.lower())


def find_device(name: str) -> tuple[str, Device]:
    """The backend and the device, among those that we know and those that have a table."""
    known = {short: ("triton", device) for short, device in _NVIDIA.items()}
    known |= {
        table.device.name: (table.backend, table.device)
        for table in tables()
        if table.device not in _NVIDIA.values()
    }
    for short, (backend, device) in reversed(known.items()):
        if _key(name) in (_key(short), _key(device.name)):
            return backend, device
    if chip := re.fullmatch(r"(m\d)(pro|max|ultra)?", _key(name)):
        kernel_backend("metal")
        from ...backends.metal import apple_gpu

        return "metal", apple_gpu(" ".join(filter(None, ["apple", *chip.groups()])).title())
    raise InputError(
        f"unknown device {name!r}; the choices are {', '.join(known)}, or an Apple chip such as M3 Max"
    )


def _calls(rig: Rig, workload: Workload, device: str) -> list[Call]:
    if why := rig.unsupported(workload):
        raise InputError(why)
    with mock.patch.dict(os.environ, FERRUM_BACKEND="cpu"):  # the one backend that takes placeholders
        calls = [step.call for step in trial.prepare_all(workload, rig.placeholders(workload))]
    misalignment = workload.offset * workload.element.size % VECTOR_BYTES if rig.framework == "torch" else 0
    x = replace(calls[0].x, device=device, misalignment=misalignment)  # every step reads it
    return [replace(call, x=x, out=call.out and x) for call in calls]


def _steps_here(workload: Workload) -> list[Prepared]:
    rig = best_rig()
    device = {"cuda": "cuda:0", "metal": "gpu"}.get(rig.name, "cpu")
    return [prepare(call, os.environ.get("FERRUM_BACKEND")) for call in _calls(rig, workload, device)]


def _steps_on(name: str, gpu: Device, workload: Workload) -> list[Prepared]:
    backend, steps = kernel_backend(name), []
    framework, device = ("torch", "cuda:0") if name == "triton" else ("mlx", "gpu")
    for call in _calls(rig_named(framework), workload, device):
        problem = Problem(call, make_plan(call), gpu)
        choice = choose(backend, problem, None)
        steps.append(Prepared(call, name, choice.program, problem.plan, choice.config, choice.source))
    return steps


def _line(workload: Workload, steps: list[Prepared]) -> dict[str, object]:
    explanation = explanation_of(*steps)
    return {
        "workload": workload.label,
        "backend": explanation.backend,
        "plan": str(steps[0].plan),
        "kernels": explanation.kernels,
        "config": explanation.config and asdict(explanation.config),
        "config_source": explanation.config_source,
    }


def explain(workloads: list[Workload], device: str | None, as_json: bool) -> int:
    if not workloads:
        raise InputError("name a workload, as in --op sum --shape 25216x768 --axis 0, or a file of them")
    other = None if device is None else find_device(device)
    found = [(item, _steps_on(*other, item) if other else _steps_here(item)) for item in workloads]
    if as_json:
        print(to_text({"device": other and other[1].name, "workloads": [_line(*pair) for pair in found]}))
        return 0
    if other:
        print(f"On {other[1].name}:")
    for workload, steps in found:
        print(explanation_of(*steps, name=ours.function(workload).__name__))
    return 0

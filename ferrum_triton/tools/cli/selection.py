"""The workloads that a command line names: from a file, from flags, or both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.jsonfile import InputError
from ..bench.workload import Workload, load_workloads, parse_workload, with_unique_names
from ..tuning.grid import standard_grid

_FLAGS = ("op", "shape", "axis", "dtype", "out_dtype", "strides", "k")


def select(parameters: Mapping[str, Any]) -> list[Workload]:
    workloads = [] if parameters["file"] is None else load_workloads(Path(parameters["file"]))
    given = {name: parameters[name] for name in _FLAGS if parameters[name] is not None}
    if given:
        if missing := [f"--{name}" for name in ("op", "shape") if name not in given]:
            raise InputError(
                f"missing {' and '.join(missing)}; a workload is as in --op softmax --shape 4096x50257"
            )
        workloads.append(parse_workload(given))
    return with_unique_names(workloads)


def or_standard_grid(workloads: list[Workload]) -> list[Workload]:
    return workloads or standard_grid()

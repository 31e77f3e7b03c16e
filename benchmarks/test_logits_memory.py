"""A forward allocates under 3% of the logits' size, and a backward only the gradient besides.

The times of the same calls: `pytest benchmarks --workloads benchmarks/logits.json`.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from ferrum_triton.tools.bench.contenders import ours
from ferrum_triton.tools.bench.floor import input_bytes
from ferrum_triton.tools.bench.rigs import best_rig
from ferrum_triton.tools.bench.workload import load_workloads

SPARE = 0.03
WORKLOADS = [each for each in load_workloads(Path(__file__).with_name("logits.json")) if each.backward]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_memory(device, rehearsing, workload, backward):
    if rehearsing:
        workload = replace(workload, shape=tuple(min(size, 19) for size in workload.shape))
    rig, call = best_rig(), ours.build(workload)
    call, inputs = rig.with_backward(call) if backward else call, rig.inputs(workload, backward)
    rig.finish(call(inputs))
    if not rehearsing:
        assert rig.peak_bytes(call, inputs) / input_bytes(workload) < backward + SPARE

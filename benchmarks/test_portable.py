"""The portable path on CPU tensors, beside torch's own ops: `pytest benchmarks/test_portable.py`."""

from functools import partial

import pytest
from races import ReplayClock, take_turns, wall_time

from ferrum_triton.runtime.op import FUNCTIONS
from ferrum_triton.tools.bench.contenders import CONTENDERS, EAGER, OURS
from ferrum_triton.tools.bench.reference import Reference
from ferrum_triton.tools.bench.rigs import rig_named
from ferrum_triton.tools.bench.workload import Workload

pytest.importorskip("torch")

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

TITLE = "The portable path on CPU tensors: our time over torch's"
DTYPES = {"float32": "f32", "bfloat16": "bf16"}
SQUARE, VOCABULARY = (1024, 1024), (32, 50257)

# Every function along rows, those of logits on a vocabulary too, and a bias's gradient.
EVERY = [Workload(op=op, shape=SQUARE) for op in sorted(FUNCTIONS)]
CALLS = [
    *((each.op, SQUARE, -1) for each in EVERY),
    *((each.op, VOCABULARY, -1) for each in EVERY if not each.function.integers),
    ("sum", SQUARE, 0),
]
CASES = [
    pytest.param(op, shape, axis, backward, id=f"{op}-{shape[1]}-axis{axis}{'-backward' * backward}")
    for op, shape, axis in CALLS
    for backward in (False, True)
    if not backward or Workload(op=op, shape=shape).takes("backward")
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("op", "shape", "axis", "backward"), CASES)
def test_a_call_on_the_cpu(publish, rehearsing, monkeypatch, op, shape, axis, backward, dtype):
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")
    size = tuple(length // 16 for length in shape) if rehearsing else shape
    rig, workload = rig_named("torch"), Workload(op=op, shape=size, axis=(axis,), dtype=dtype)
    subjects = [CONTENDERS[name].build(rig.name, workload) for name in (OURS, EAGER)]
    inputs = rig.inputs(workload, backward)
    steps = [partial(rig.with_backward(each) if backward else each, inputs) for each in subjects]
    verdict = Reference(rig, workload, inputs).check(steps[0]())
    steps[1]()
    race = take_turns(*(partial(wall_time, step, 2, lambda: None) for step in steps), 1 if rehearsing else 5)
    row, column = f"{op}, {shape[0]} x {shape[1]}, axis {axis}", DTYPES[dtype] + " +backward" * backward
    publish(race, TITLE, row, {column: f"{race.ratio:.2f}"}, in_mean=True)
    assert verdict.right

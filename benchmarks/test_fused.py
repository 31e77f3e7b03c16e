"""Fused programs beside their peers and the floor: `pytest benchmarks/test_fused.py`.

Times are the device's, from a CUDA graph. `-k ours` leaves out the peers, whose compilation takes minutes.
"""

import gc
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from races import Race, ReplayClock, disagreement

from ferrum_triton.tools.bench.rigs import rig_named
from ferrum_triton.tools.bench.rigs.base import CaptureError

torch = pytest.importorskip("torch")

from fused_programs import PROGRAMS  # noqa: E402

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

CASES = [
    (name, contender, backward)
    for name, program in PROGRAMS.items()
    for backward in (False, True)[: 1 + bool(program.trained)]
    for contender in ("ours", "eager", "compile", *program.peers)
]

FIRST_CALL = """
import time, torch
from fused_programs import PROGRAMS
arrays = [torch.randn(shape, device="{device}", dtype=torch.bfloat16) for shape in {shapes}]
float(arrays[0].flatten()[0])
start = time.perf_counter()
float(PROGRAMS["{name}"].ours(*arrays).flatten()[0])
print(time.perf_counter() - start)
"""


@pytest.fixture(scope="module")
def rig(device):
    return rig_named("cuda" if device == "cuda" else "torch")


@pytest.fixture(scope="module")
def floor(rig):
    return rig.floor()


def shapes_of(program, rehearsing):
    return [tuple(min(size, 6) if rehearsing else size for size in shape) for shape in program.shapes]


def step_of(function, trained):
    """From the arrays and an upstream gradient to the result and the gradients."""

    def step(given):
        *arrays, upstream = given
        leaves = [each.detach().requires_grad_() for each in arrays[:trained]]
        result = function(*leaves, *arrays[trained:])
        return result.detach(), *(
            torch.autograd.grad(result, leaves, upstream.to(result.dtype)) if leaves else ()
        )

    return step


def size_of(tensors):
    return sum(each.numel() * each.element_size() for each in tensors)


@pytest.mark.parametrize(("name", "contender", "backward"), CASES)
def test_a_fused_program(publish, rig, floor, rehearsing, name, contender, backward):
    program, shapes = PROGRAMS[name], shapes_of(PROGRAMS[name], rehearsing)
    if rehearsing and contender not in ("ours", "eager", "native"):
        pytest.skip("needs a GPU")
    torch.compiler.reset()
    functions = {"ours": program.ours, "eager": program.eager, **program.peers}
    function = functions.get(contender) or torch.compile(program.eager, dynamic=False)
    step, eager = (step_of(each, program.trained * backward) for each in (function, program.eager))

    def inputs():
        arrays = [rig.normal(math.prod(shape), "bfloat16").view(shape) for shape in shapes]
        result = program.ours(*arrays)
        return *arrays, torch.randn_like(result) if backward else result

    rotation = [inputs()]
    try:
        results = step(rotation[0])
    except ImportError as error:
        pytest.skip(str(error))
    errors = [disagreement(*pair) for pair in zip(results, eager(rotation[0]), strict=True)]
    read, written = size_of(rotation[0][:-1]), size_of(results)
    moved = read + written + backward * size_of(rotation[0])  # a backward reads the inputs again
    rotation += [inputs() for _ in range(1 if rehearsing else max(rig.rotation_bytes // read, 1))]
    gc.collect()  # or freeing the reference's arrays could hide what the step takes
    extra = (rig.peak_bytes(step, rotation[0]) or written) - written
    try:
        times = rig.time(step, rotation)
    except CaptureError as error:
        if contender == "ours":
            raise
        pytest.xfail(str(error))
    race = Race(times, [floor.microseconds(moved)] * len(times))
    cells = {contender: f"{race.ratio:.2f}"}
    if contender == "ours":
        cells |= {"our us": f"{statistics.median(times):.0f}", "our extra memory": f"{extra / read:.1%}"}
    title = f"Fused programs{' with their backward' * backward}: time over the floor"
    publish(race, title, name, cells, in_mean=contender == "ours", contender=contender, extra_bytes=extra)
    rig.release()
    assert contender != "ours" or max(errors) < 0.05


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_first_call_with_an_empty_cache(publish, device, rehearsing, name):
    code = FIRST_CALL.format(name=name, device=device, shapes=shapes_of(PROGRAMS[name], rehearsing))
    with tempfile.TemporaryDirectory() as cache:
        paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        environment = os.environ | {"TRITON_CACHE_DIR": cache, "PYTHONPATH": paths}
        seconds = float(subprocess.check_output([sys.executable, "-c", code], env=environment))
    publish(Race([seconds * 1e6], [1e6]), "A fused program's first call", name, {"seconds": f"{seconds:.2f}"})

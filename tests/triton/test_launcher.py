"""What reaches the CUDA driver. `test_compiled.py` checks that the kernels take just that."""

import contextlib
import ctypes
import math
import shutil
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.backends.triton import driver, launch
from ferrum_triton.backends.triton.launcher import Launcher, code, parameters
from ferrum_triton.backends.triton.placeholders import Fixed
from ferrum_triton.core.call import Operands
from ferrum_triton.tools.bench.rigs.torch_rig import TorchRig

from . import fake_cuda
from .problems import problem_of, program_of

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

X = torch.ones(6, 1000)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return fake_cuda.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def fake(library, monkeypatch):
    def binary(kernel):
        return driver.Binary(kernel.name, bytes([len(parameters(kernel))]), 512)

    monkeypatch.setattr(launch.Kernel, "binary", binary)
    monkeypatch.setattr(launch, "_binaries", {})
    monkeypatch.setattr(launch, "_handles", {})
    fake_cuda.take_launches(library)
    with fake_cuda.installed(library):
        yield library


def launcher_of(fn, x=X, variant=None, capability=90, **options):
    config = variant and ft.Config(variant=variant, block_reduced=32, unroll=1, split=2)
    program = program_of(problem_of(fn, x, -1, capability=capability, **options), config)
    return Launcher(program.launches, program.results, torch.device("cpu", 0)), program.launches


def received(kernel, record):
    """The parameters that vary, in order. The others must be what the program described."""
    cells = zip(parameters(kernel), record.cells[: record.count], strict=True)
    values = [(leaf, struct.unpack_from(code(leaf), struct.pack("Q", cell))[0]) for leaf, cell in cells]
    assert all(value == leaf.value for leaf, value in values if isinstance(leaf, Fixed))
    return [value for leaf, value in values if not isinstance(leaf, Fixed)]


@pytest.mark.parametrize(("capability", "overlaps"), [(80, 0), (90, 1)])
def test_each_call_passes_its_own_addresses_and_numbers(fake, capability, overlaps):
    mask = X > 0
    launcher, (kernel,) = launcher_of(ft.softmax, capability=capability, mask=mask, scale=2.0, softcap=3.0)
    for x, scale, rounded in ((X, 0.5, 0.5), (X.clone(), -1e300, -math.inf)):
        result = launcher.run(Operands(x, mask, scale, 30.0))
        (record,) = fake_cuda.take_launches(fake)
        assert (result.shape, result.dtype) == (X.shape, X.dtype)
        assert received(kernel, record) == [x.data_ptr(), mask.data_ptr(), rounded, 30.0, result.data_ptr()]
        assert (record.grid, record.block, record.shared) == (kernel.programs, 32 * kernel.warps, 512)
        assert (record.stream, record.overlaps) == (fake_cuda.STREAM, overlaps)


@pytest.mark.parametrize(("width", "peers"), [(1000, 1), (20000, 5), (65536, 16)])
def test_a_cluster_is_launched_as_one(fake, width, peers):
    x = torch.ones(3, width)
    launcher_of(ft.softmax, x)[0].run(Operands(x))
    (record,) = fake_cuda.take_launches(fake)
    assert (record.grid, record.cluster, record.overlaps) == (3 * peers, peers, 1)


def test_a_call_with_x_alone_passes_its_own_addresses(fake):
    launcher, (kernel,) = launcher_of(ft.sum, variant="stream")
    for x in (X, X.clone()):
        result = launcher.run(Operands(x))
        (record,) = fake_cuda.take_launches(fake)
        assert received(kernel, record) == [x.data_ptr(), result.data_ptr()]


def test_the_kernels_of_a_program_compile_at_once(fake, monkeypatch):
    binary, both, compiled = launch.Kernel.binary, threading.Barrier(2, timeout=30), set()

    def meet(kernel):
        if kernel.name not in compiled:
            both.wait()
            compiled.add(kernel.name)
        return binary(kernel)

    monkeypatch.setattr(launch.Kernel, "binary", meet)
    _, kernels = launcher_of(ft.sum, variant="split")
    assert compiled == {kernel.name for kernel in kernels}


@pytest.mark.parametrize("failing", ["reduce_parts", "merge_parts"])
def test_the_caller_gets_the_error_of_any_compilation(fake, monkeypatch, failing):
    binary = launch.Kernel.binary

    def refuse(kernel):
        if kernel.name == failing:
            raise ft.BackendError(failing)
        return binary(kernel)

    monkeypatch.setattr(launch.Kernel, "binary", refuse)
    with pytest.raises(ft.BackendError, match=failing):
        launcher_of(ft.sum, variant="split")


def test_kernels_compile_in_turn_where_no_thread_can_start(fake, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    launcher_of(ft.sum, variant="split")[0].run(Operands(X))
    assert len(fake_cuda.take_launches(fake)) == 2


def test_two_launches_share_a_workspace(fake):
    x = X.double()
    launcher, kernels = launcher_of(ft.var_mean, x, "split")
    var, mean = launcher.run(Operands(x, correction=0.1))
    (source, workspace), second = map(received, kernels, fake_cuda.take_launches(fake))
    assert source == x.data_ptr()
    assert second == [workspace, var.data_ptr(), mean.data_ptr(), 999.9]
    assert len({source, *second}) == 5


def test_the_relay_workspace_is_zeroed(fake, monkeypatch):
    made = []

    def allocate(shape, strides, dtype):
        made.append(torch.empty_strided(shape, strides, dtype=dtype).fill_(1))
        return made[-1]

    with monkeypatch.context() as patch:
        patch.setattr(torch._C._dynamo.guards, "_empty_strided_cuda", allocate)
        result = launcher_of(ft.softmax, variant="relay")[0].run(Operands(X))
    assert result is made[0]
    assert [bool(array.any()) for array in made] == [True, False]


def test_the_tuner_can_poison_results(fake):
    launcher, _ = launcher_of(ft.softmax)
    with TorchRig().poisoning(None):
        assert launcher.run(Operands(X)).isnan().all()


def test_threads_with_no_context_launch_at_once_and_mix_nothing_up(fake):
    launcher, (kernel,) = launcher_of(ft.softmax, scale=2.0)
    inputs, interval = [X.clone() for _ in range(4)], sys.getswitchinterval()

    def work(place):
        for _ in range(500):
            launcher.run(Operands(inputs[place], scale=float(place)))

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    seen = sorted(received(kernel, record)[:2] for record in fake_cuda.take_launches(fake))
    assert seen == sorted([[x.data_ptr(), place] for place, x in enumerate(inputs)] * 500)


def test_a_launch_is_made_on_the_tensors_device_and_its_stream(fake, monkeypatch):
    current, allocated_on = [1], []

    @contextlib.contextmanager
    def on(device):
        current.append(device)
        yield
        current.pop()

    def allocate(*layout):
        allocated_on.append(current[-1])
        return X

    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: current[-1], raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "device", on)
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        patch.setattr(torch._C._dynamo.guards, "_empty_strided_cuda", allocate)
        launcher_of(ft.softmax)[0].run(Operands(X))
    assert (allocated_on, current) == ([0], [1])
    assert [record.stream for record in fake_cuda.take_launches(fake)] == [fake_cuda.STREAM]


def test_a_refused_launch_names_the_kernel_and_the_cause_and_the_next_one_runs(fake):
    launcher, _ = launcher_of(ft.sum, variant="stream")
    ctypes.c_int.in_dll(fake, "next_error").value = 701
    with pytest.raises(RuntimeError, match=r"launch reduce_slices: as the test asked \(error 701\)"):
        launcher.run(Operands(X))
    assert launcher.run(Operands(X)).shape == (6,)
    assert len(fake_cuda.take_launches(fake)) == 1


def test_large_shared_memory_is_asked_for(fake, monkeypatch):
    monkeypatch.setattr(launch.Kernel, "binary", lambda kernel: driver.Binary("large", b"\0", 65536))
    launcher_of(ft.softmax)[0].run(Operands(X))
    assert fake_cuda.take_launches(fake)[0].shared == 65536
    with pytest.raises(RuntimeError, match="give huge 1000000 bytes of shared memory"):
        driver.load(driver.Binary("huge", b"\0", 10**6), 0, 1)

"""What only a device can show: huge inputs, streams, graphs, contention and repeated runs."""

import math

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.tools.fuzz.case import Case, View
from ferrum_triton.tools.fuzz.verify import fault_of

from ..targets.triton import peers_absent

# One call for each kernel, at sizes that take many waves of programs.
CALLS = {
    "rows": (ft.sum, (4096, 1024), -1),
    "split rows": (ft.var, (8, 2**20 + 1), -1),
    "split columns": (ft.sum, (2**17, 96), 0),
    "resident": (ft.softmax, (4096, 1024), -1),
    "cluster": (ft.softmax, (160, 128256), -1),
    "trimmed cluster": (ft.log_softmax, (400, 50257), -1),
    "cluster of columns": (ft.softmax, (16, 2000, 520), 1),
    "split": (ft.log_softmax, (1, 2**20), -1),
    "split softmax of columns": (ft.softmax, (2**16, 200), 0),
    "relay": (ft.log_softmax, (60, 300001), -1),
}
each_call = pytest.mark.parametrize(("fn", "shape", "axis"), CALLS.values(), ids=CALLS)


def assert_right(result, fn, x, axis):
    options = {"correction": 0} if fn is ft.var else {}
    expected = getattr(torch, fn.__name__)(x.double(), axis, **options)
    bound = 1e-5 * (x.double().abs().sum(axis) if fn is ft.sum else expected.abs())
    assert ((result - expected).abs() <= bound).all()


@each_call
def test_repeated_runs_give_the_same_bits(cuda, fn, shape, axis):
    x = torch.randn(shape, device=cuda)
    first = fn(x, axis)
    assert_right(first, fn, x, axis)
    assert torch.stack([(fn(x, axis) == first).all() for _ in range(200)]).all()


@each_call
def test_a_captured_graph_replays_on_new_data(cuda, fn, shape, axis):
    x = torch.randn(shape[0] + 1, *shape[1:], device=cuda)  # a shape that no call has seen
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fn(x, axis)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_right(result, fn, x, axis)


@each_call
def test_side_streams_need_no_synchronisation_and_share_no_scratch(cuda, fn, shape, axis):
    inputs = [torch.randn(shape, device=cuda) for _ in range(3)]
    expected = [fn(x, axis) for x in inputs]
    torch.cuda.synchronize()
    results = []
    for source in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros_like(source)
            torch.cuda._sleep(20_000_000)
            x.copy_(source)
            results.append([fn(x, axis) for _ in range(5)])
    torch.cuda.synchronize()
    assert all(
        torch.equal(result, want) for runs, want in zip(results, expected, strict=True) for result in runs
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [50257, 131072])
def test_relay_gives_the_same_bits_in_place_and_with_no_peers_to_wait_for(cuda, dtype, width):
    x = torch.randn(200, width, device=cuda, dtype=dtype)
    copies = [x.clone() for _ in range(10)]
    with ft.use_config(ft.Config(variant="relay")):
        expected = ft.log_softmax(x)
        results = [ft.log_softmax(copy, out=copy) for copy in copies[:5]]
        with peers_absent():
            results += [ft.log_softmax(x), *(ft.log_softmax(copy, out=copy) for copy in copies[5:])]
    assert all(torch.equal(result, expected) for result in results)


@pytest.mark.parametrize("peers", [2, 3, 8, 9, 16])
def test_clusters_give_the_same_bits_in_place_and_on_a_busy_device(cuda, peers):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs clusters")
    x, busy = torch.randn(3000, 1024 * peers + 3, device=cuda), torch.randn(4096, 4096, device=cuda)
    with ft.use_config(ft.Config(variant="cluster", block_reduced=32, warps=1, split=peers)):
        expected = ft.softmax(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                busy @ busy
        same = [(ft.softmax(copy := x.clone(), out=copy) == expected).all() for _ in range(100)]
    torch.cuda.synchronize()
    assert_right(expected, ft.softmax, x, -1)
    assert torch.stack(same).all()


def test_rows_past_2_to_the_31_elements(cuda):
    x = torch.zeros(2**30 + 8, 2, dtype=torch.float16, device=cuda)
    lowest, highest = ft.log_softmax(x, out=x).aminmax()
    assert lowest == highest == torch.tensor(-math.log(2), dtype=torch.float16)


def test_one_slice_past_2_to_the_31_elements(cuda):
    count = 2**31 + 5
    x = torch.ones(count, dtype=torch.uint8, device=cuda)
    x[-2] = 3
    assert (ft.sum(x).item(), ft.argmax(x).item()) == (count + 2, count - 2)
    assert ft.mean(x).item() == pytest.approx(1, rel=1e-5)
    columns = x[: count - 5].view(-1, 128)
    assert (ft.sum(columns, 0) == len(columns)).all()


def test_softmax_of_one_slice_past_2_to_the_31_elements(cuda):
    x = torch.zeros(2**31 + 8, dtype=torch.bfloat16, device=cuda)
    lowest, highest = ft.softmax(x, out=x).aminmax()
    assert lowest == highest == 2**-31


@each_call
def test_nothing_is_allocated_but_the_result_and_a_small_workspace(cuda, fn, shape, axis):
    x = torch.randn(shape, device=cuda, dtype=torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = fn(x, axis, dtype="float32")
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= result.nbytes + 4 * 2**20


@pytest.mark.parametrize(
    "case",
    [
        Case("sum", "bfloat16", View((2, 8, 4, 4096, 128), (2**24, 2**21, 2**19, 1, 4096)), (2,)),
        Case("cross_entropy", "bfloat16", View((101, 21, 110, 1), (2331, 111, 1, 1), 1), (3,)),
    ],
    ids=["the gradient of repeated keys", "one class"],
)
def test_layouts_that_a_false_claim_of_contiguity_would_spoil(cuda, case):
    assert fault_of(case, "cuda") is None


def test_static_and_dynamic_shared_memory_that_together_pass_48_kib(cuda):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs clusters")
    config = ft.Config(
        variant="cluster", block_kept=64, block_reduced=8, unroll=1, vector=4, warps=16, split=16
    )
    assert (
        fault_of(Case("softmax", "float32", View.dense(4, 1024, 1028), (1,), config=config), "cuda") is None
    )

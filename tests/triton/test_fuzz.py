"""The fuzzer's short pass and the cases of `check`. In the interpreter, every load is watched too."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
import torch
from triton.runtime.interpreter import interpreter_builder

import ferrum_triton as ft
from ferrum_triton.runtime import pipeline
from ferrum_triton.tools.cli import main
from ferrum_triton.tools.fuzz import inputs, verify
from ferrum_triton.tools.fuzz.campaign import has_clusters, has_gpu, run_cases
from ferrum_triton.tools.fuzz.case import Case, View
from ferrum_triton.tools.fuzz.draw import draw
from ferrum_triton.tools.fuzz.ops import OPS
from ferrum_triton.tools.fuzz.variants import variant_cases

from .test_compiled import KERNELS, OF_TOKENS

DEVICE = "cuda" if has_gpu() else "cpu"
VARIANTS = variant_cases(not has_gpu(), has_clusters())


@pytest.fixture(autouse=True)
def loads_stay_within_arrays(monkeypatch):
    arrays, in_parent, load = [], inputs.in_parent, interpreter_builder.create_masked_load

    def watched_array(view, values):
        array = in_parent(view, values)
        span = (view.parent_size - view.offset - view.slack) * array.element_size()
        arrays.append((array, array.data_ptr(), array.data_ptr() + span))
        return array

    def watched_load(pointers, mask, *rest, **options):
        starts = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)].astype(np.int64)
        ends = starts + max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        for _, first, end in arrays:  # nothing else is allocated within the same aligned 16 bytes
            assert not ((starts < first) & (ends > first & -16)).any(), "a load starts before the array"
            assert not ((ends > end) & (starts < end + -end % 16)).any(), "a load ends after the array"
        return load(pointers, mask, *rest, **options)

    monkeypatch.setattr(inputs, "in_parent", watched_array)
    monkeypatch.setattr(verify, "in_parent", watched_array)
    monkeypatch.setattr(interpreter_builder, "create_masked_load", watched_load)


@pytest.fixture
def loads_find_only_what_was_written(monkeypatch):
    """As initcheck does on a GPU: new arrays hold a byte that no wider value here is made of."""
    allocate, load = torch.empty_strided, interpreter_builder.create_masked_load

    def poisoned(*arguments, **options):
        array = allocate(*arguments, **options)
        array.untyped_storage().fill_(0xA5)
        return array

    def watched_load(pointers, mask, *rest, **options):
        loaded = load(pointers, mask, *rest, **options)
        values = np.ascontiguousarray(loaded.data[np.broadcast_to(mask.data, loaded.data.shape)])
        is_poison = (values.view(np.uint8).reshape(-1, values.itemsize) == 0xA5).all(1)
        assert values.itemsize == 1 or not is_poison.any(), "a load finds memory that nothing wrote"
        return loaded

    if not has_gpu():
        monkeypatch.setattr(torch, "empty_strided", poisoned)
        monkeypatch.setattr(interpreter_builder, "create_masked_load", watched_load)


@pytest.mark.parametrize("seed", range(100))
def test_a_random_call(seed):
    case = draw(seed, 2000)
    assert verify.fault_of(case, DEVICE, config_may_not_fit=True) is None, case


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(name, loads_find_only_what_was_written):
    assert verify.fault_of(VARIANTS[name], DEVICE) is None


@pytest.mark.parametrize("blocks", [65, 68, 71, 72])
@pytest.mark.parametrize(("dtype", "axis"), [("bfloat16", 1), ("float32", 1), ("float32", 0)])
def test_the_last_vector_of_maxima_is_written_whole(blocks, dtype, axis, loads_find_only_what_was_written):
    shape = (2, 64 * blocks - 3 * (blocks % 2))[:: 1 if axis else -1]
    config = ft.Config(block_kept=2, block_reduced=16, unroll=4, variant="split", split=2)
    case = Case("topk", dtype, View.dense(*shape), (axis,), options={"k": 3}, config=config)
    assert verify.fault_of(case, DEVICE) is None


_SMALL_TILES = {"block_kept": 2, "block_reduced": 4, "unroll": 2}
_ENDS = {
    "ragged rows": Case("sum", "bfloat16", View.dense(5, 201), (1,), config=ft.Config(**_SMALL_TILES)),
    "ragged runs": Case("sum", "float32", View.dense(3, 2, 19), (0, 2), config=ft.Config(**_SMALL_TILES)),
    "one row twice": Case("max", "int8", View((5, 69), (0, 1)), (1,), config=ft.Config(**_SMALL_TILES)),
    "sliding windows": Case("sum", "float16", View((7, 41), (1, 1)), (1,), config=ft.Config(**_SMALL_TILES)),
    "short padded rows": Case("sum", "bfloat16", View((5, 13), (16, 1)), (1,)),
    "short rows of bytes": Case("sum", "uint8", View.dense(3, 7), (1,)),
    "five bytes": Case("sum", "int8", View.dense(5), (0,)),
    "columns": Case("sum", "float16", View.dense(5, 19), (0,)),
    "packed rows": Case("sum", "bfloat16", View.dense(67, 7), (1,), config=ft.Config(variant="packed")),
    "two packed bytes": Case("sum", "int8", View.dense(2), (0,), config=ft.Config(variant="packed")),
    "a broadcast mask": Case("softmax", "float32", View.dense(3, 37), (1,), mask=View.dense(1, 37, offset=1)),
    "batch-invariant rows": Case("softmax", "bfloat16", View.dense(3, 37), (1,), invariant=True),
}


@pytest.mark.parametrize("offset", [0, 1, 2, 7])
@pytest.mark.parametrize("name", _ENDS)
def test_an_array_that_starts_or_ends_inside_a_vector(name, offset):
    case = _ENDS[name]
    assert verify.fault_of(replace(case, x=case.x._replace(offset=offset)), DEVICE) is None


@pytest.mark.parametrize("layout", ["permuted", "stepped", "misaligned"])
def test_the_variants_launch_every_kernel_on_each_layout(layout, monkeypatch):
    launched = set()

    def record(prepared, stage, launches, routine):
        for program in (launch.program for launch in launches if launch.call.primitive.family != "formula"):
            launched.update(program.kernels)
            launched.update("cluster" for kernel in program.launches if kernel.cluster > 1)
        return routine

    pipeline.clear_cache()
    monkeypatch.setattr(pipeline, "OBSERVERS", [record])
    monkeypatch.setattr("ferrum_triton.backends.triton.launch.Kernel.interpret", lambda *_: None)
    monkeypatch.setattr(verify, "compare", lambda *_: None)
    for name, case in VARIANTS.items():
        if layout in name and isinstance(case, Case):
            verify.fault_of(case, DEVICE)
    unfit = {"reduce_packed", "rowwise_packed"} if layout == "stepped" else set()
    assert launched == (KERNELS | OF_TOKENS | ({"cluster"} if has_clusters() else set())) - unfit


def test_every_function_is_fuzzed():
    modules = {getattr(ft, name).__module__ for name in OPS}
    functions = {name for name in ft.__all__ if getattr(getattr(ft, name), "__module__", None) in modules}
    assert functions == {draw(seed, 100).op for seed in range(500)}


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_that_counts_an_ignored_row_is_found(monkeypatch, reduction):
    case = Case("cross_entropy", "float32", View.dense(30, 9), (1,), {"reduction": reduction}, gradient=True)
    assert verify.fault_of(case, DEVICE) is None
    loss = ft.cross_entropy
    monkeypatch.setattr(ft, "cross_entropy", lambda x, targets, **more: loss(x, targets.clamp(0), **more))
    assert "the result are wrong" in verify.fault_of(case, DEVICE)


def _slightly_off(x, axis, **options):
    return torch.softmax(x, axis[0]) * (1 + 1e-4)


def _with_a_wrong_gradient(x, axis, **options):
    return torch.softmax(x, axis[0]) + 1e-3 * (x - x.detach())


def _reading_the_padding(x, axis, **options):
    return torch.softmax(x + 0 * inputs.parent_of(x)[-1], axis[0])


def _writing_the_padding(x, axis, out=None):
    if out is None:
        return torch.softmax(x, axis[0])
    inputs.parent_of(out)[-1] = 0
    return out.copy_(torch.softmax(x, axis[0]))


@pytest.mark.parametrize(
    ("faulty", "options", "note"),
    [
        (_slightly_off, {}, "elements of the result are wrong"),
        (_with_a_wrong_gradient, {"gradient": True}, "elements of the gradient are wrong"),
        (_reading_the_padding, {}, "is nan"),
        (_writing_the_padding, {"in_place": True}, "wrote outside out"),
        (None, {}, "TypeError"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, faulty, options, note):
    monkeypatch.setattr(ft, "softmax", faulty)
    case = Case("softmax", "float32", View((3, 8), (8, 1), slack=1), (1,), **options)
    (outcome,) = run_cases([case], workers=0)
    assert note in outcome.note


def test_a_failure_prints_the_command_that_repeats_it(monkeypatch, capsys):
    def failures(*arguments):
        assert main([*arguments, "--workers", "0", "--json"]) == 1
        return json.loads(capsys.readouterr().out)["failures"]

    for name in OPS:
        monkeypatch.setattr(ft, name, None)
    last = failures("fuzz", "--seed", "40", "--calls", "3", "--largest", "99")[-1]
    assert failures(*shlex.split(last["repeat"])[1:]) == [last]

"""What only torch tensors can be."""

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host, oracle
from ..contract.functions import REDUCTIONS, SOFTMAXES, each
from ..targets import Target, TorchArrays, all_targets

torch = pytest.importorskip("torch")

on_each_backend = pytest.mark.parametrize(
    "chosen",
    [target for target in all_targets() if target.arrays.framework == "torch" and target.config is None],
    ids=lambda target: target.name,
)


@on_each_backend
@each(ft.sum, ft.max, ft.argmax, ft.var_mean, ft.softmax)
def test_a_pending_negation_is_honoured(chosen, fn):
    values = host.random((4, 30))
    result = chosen.call(fn, torch._neg_view(chosen.array(values)), -1)
    expected = oracle.expected(fn.__name__, -values, -1)
    oracle.assert_matches(chosen.read(result[1] if fn is ft.var_mean else result), expected[-1])


@on_each_backend
def test_in_place_under_a_pending_negation(chosen):
    values = host.random((4, 30))
    x = torch._neg_view(chosen.array(values))
    chosen.call(ft.softmax, x, out=x)
    oracle.assert_matches(chosen.read(x), *oracle.expected("softmax", -values))


@on_each_backend
def test_autograd_sees_a_write_to_out(chosen):
    x = chosen.array(host.random((4, 30)))
    product = (torch.ones_like(x, requires_grad=True) * x).sum()
    chosen.call(ft.softmax, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@on_each_backend
def test_parameters_and_inference_tensors(chosen):
    values = host.random((4, 30))
    (expected,) = oracle.expected("softmax", values)
    with torch.no_grad():
        result = chosen.call(ft.softmax, torch.nn.Parameter(chosen.array(values)))
    oracle.assert_matches(chosen.read(result), expected)
    with torch.inference_mode():
        x = chosen.array(values)
        oracle.assert_matches(chosen.read(chosen.call(ft.softmax, x, out=x)), expected)


@on_each_backend
@each(ft.mean, ft.prod, ft.logsumexp)
def test_torchs_global_settings_change_no_result(chosen, fn):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast(torch.device(chosen.arrays.device).type, torch.bfloat16):
            chosen.check(fn, host.random_for(fn, (4, 30), "int8"), -1)
            chosen.check(fn, host.random_for(fn, (4, 30)), -1)
    finally:
        torch.set_default_dtype(torch.float32)


@each(*REDUCTIONS, *SOFTMAXES)
def test_meta_tensors(fn):
    result = fn(torch.empty((2**20, 3, 2**20), dtype=torch.bfloat16, device="meta"), 1)
    result = result[0] if fn is ft.var_mean else result
    assert result.is_meta
    assert result.shape == ((2**20, 3, 2**20) if fn in SOFTMAXES else (2**20, 2**20))
    assert str(result.dtype) == f"torch.{oracle.result_dtype(fn.__name__, 'bfloat16')}"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(3, dtype=torch.complex64), "complex64.*float32"),
        (lambda: torch.ones(3).to(torch.float8_e4m3fn), "float8_e4m3fn.*float32"),
        (lambda: torch.ones(3).to_sparse(), "dense.*sparse_coo"),
    ],
    ids=["complex", "float8", "sparse"],
)
def test_tensors_that_are_not_ours(make, message):
    with pytest.raises(TypeError, match=message):
        ft.sum(make())


def test_companions_share_the_framework_and_device_of_x():
    with pytest.raises(TypeError, match=r"mask must be a torch array.*numpy"):
        ft.sum(torch.ones(3), mask=np.ones(3, bool))
    with pytest.raises(ValueError, match="mask must be on x's device, cpu; got meta"):
        ft.sum(torch.ones(3), mask=torch.ones(3, dtype=torch.bool, device="meta"))
    with pytest.raises(TypeError, match="dtype must be a torch dtype"):
        ft.sum(torch.ones(3), dtype=np.float32)


def test_a_cpu_tensor_takes_the_portable_path_without_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert ft.explain(ft.sum, torch.ones(3)).backend == "cpu"
    monkeypatch.setenv("FERRUM_BACKEND", "triton")
    with pytest.raises(ft.BackendError, match="TRITON_INTERPRET=1"):
        ft.sum(torch.ones(3))


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
@each(*REDUCTIONS, *SOFTMAXES)
def test_mps_tensors(fn):
    target = Target("mps", TorchArrays("mps"), "cpu")
    target.check(fn, host.random_for(fn, (5, 70), "float32" if fn in SOFTMAXES else "int32"), -1)


def test_out_is_checked_on_every_call_and_across_storages():
    memory = np.zeros(24, np.float32)
    x, apart, before, after = (torch.from_numpy(memory[start : start + 8]) for start in (4, 12, 0, 8))
    assert ft.softmax(x, out=apart) is apart
    for out in (before, after):
        with pytest.raises(ValueError, match="out overlaps x"):
            ft.softmax(x, out=out)

"""What only MLX arrays can be, on the portable path."""

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host, oracle
from ..contract.functions import REDUCTIONS, SOFTMAXES, each

mx = pytest.importorskip("mlx.core")


@pytest.fixture(autouse=True)
def portable(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")


@each(*REDUCTIONS, *SOFTMAXES)
def test_calls_stay_lazy(fn, tmp_path):
    """An array that was evaluated would have left the graph."""
    x = mx.sin(mx.arange(24.0).reshape(4, 6))
    result = fn(x, -1)
    mx.export_to_dot(str(tmp_path / "graph.dot"), result[0] if fn is ft.var_mean else result)
    assert "Sin" in (tmp_path / "graph.dot").read_text()


@each(ft.sum, ft.argmax, ft.std, ft.logsumexp, ft.log_softmax)
def test_inside_compile(fn):
    values = host.random((4, 70))
    result = mx.compile(lambda x: fn(x, -1))(mx.array(values))
    oracle.assert_matches(np.array(result), *oracle.expected(fn.__name__, values, -1))


def test_out_rebinds_without_touching_other_holders_of_the_old_value():
    x = mx.zeros(4)
    earlier = x + 1
    assert ft.softmax(x, out=x) is x
    assert (x.tolist(), earlier.tolist()) == ([0.25] * 4, [1] * 4)


def test_float64_is_refused_by_metal_and_otherwise_takes_the_portable_path(monkeypatch):
    x = mx.zeros(3, mx.float64, stream=mx.cpu)
    monkeypatch.delenv("FERRUM_BACKEND")
    assert ft.explain(ft.sum, x).backend == "cpu"
    monkeypatch.setenv("FERRUM_BACKEND", "metal")
    with pytest.raises(ft.BackendError, match="no float64"):
        ft.sum(x)


def test_complex_is_refused():
    with pytest.raises(TypeError, match="complex64"):
        ft.sum(mx.zeros(3, mx.complex64))


@each(ft.var, ft.logsumexp)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_lazy_graph_does_not_widen_every_tile_at_once(fn, axis):
    x = mx.ones((4096, 8192), mx.float16)
    mx.eval(x)
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(fn(x, axis))
    assert mx.get_peak_memory() - before < x.nbytes


def test_a_compiled_function_is_batch_invariant_with_the_block_inside_it():
    @mx.compile
    def total(x):
        with ft.batch_invariant():
            return ft.sum(x, -1)

    columns = mx.random.normal((1024, 9), key=mx.random.key(0)).T  # a power of two leaves nothing to build
    with ft.batch_invariant():
        assert mx.array_equal(total(columns), mx.stack([ft.sum(row) for row in columns]))

"""`explain`, and the choice of backend."""

import pytest

import ferrum_triton as ft

from .. import host
from .functions import REDUCTIONS, SOFTMAXES, each


@each(*REDUCTIONS, *SOFTMAXES)
def test_explain_names_the_backend_and_its_kernels(default_target, fn):
    explanation = default_target.explain(fn, default_target.array(host.random((6, 40))), -1)
    assert explanation.backend == default_target.backend
    assert explanation.kernels
    assert all(kernel in str(explanation) for kernel in explanation.kernels)
    assert str(explanation).startswith(f"{fn.__name__} of float32[6, 40]")
    assert (explanation.config is None) == (default_target.backend == "cpu")
    assert (explanation.config_source == "none") == (default_target.backend == "cpu")


def test_explain_runs_nothing_and_shows_a_forced_config(softmax_target):
    values = host.random((6, 40))
    x = softmax_target.array(values)
    explanation = softmax_target.explain(ft.softmax, x, out=x)
    assert (softmax_target.read(x) == values).all()
    if forced := softmax_target.config_for(ft.softmax, x, out=x):
        assert (explanation.config, explanation.config_source) == (forced, "override")


def test_an_empty_input_needs_no_kernel(default_target):
    assert default_target.explain(ft.sum, default_target.array(host.random((0, 3)))).kernels == ()


def test_explain_checks_arguments_and_leaves_later_calls_running():
    with pytest.raises(ft.AxisError):
        ft.explain(ft.sum, host.full(3, 1), axis=1)
    assert ft.sum(host.full(3, 1)) == 3


@pytest.mark.parametrize("fn", [sum, "sum", ft.explain, ft.use_config])
def test_explain_takes_only_our_functions(fn):
    with pytest.raises(TypeError, match="fn must be one of ferrum_triton's"):
        ft.explain(fn, host.random(3))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("triton", "takes torch tensors.*got a numpy"),
        ("metal", "takes MLX.*got a numpy"),
        ("gpu", "got 'gpu'"),
    ],
)
def test_a_forced_backend_never_falls_back(monkeypatch, name, message):
    x = host.random(3)
    assert ft.explain(ft.sum, x).backend == "cpu"
    monkeypatch.setenv("FERRUM_BACKEND", name)
    with pytest.raises(ft.BackendError, match=message):
        ft.sum(x)

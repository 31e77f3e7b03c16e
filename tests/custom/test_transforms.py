"""Under a framework's transforms, a user's reduction is right or it refuses."""

import numpy as np
import pytest

from ferrum_triton.tools.bench.custom import value_range

from .definitions import census


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def mx():
    return pytest.importorskip("mlx.core")


def test_torch_gradients_are_refused(torch):
    x = torch.arange(4.0, requires_grad=True)
    attempts = (
        lambda: value_range(x),
        lambda: torch.func.grad(value_range)(x.detach()),
        lambda: torch.func.jvp(value_range, (x.detach(),), (x.detach(),)),
    )
    for attempt in attempts:
        with pytest.raises(ValueError, match=r"no gradient.*x\.detach\(\)"):
            attempt()
    with torch.no_grad():
        assert value_range(x) == 3


def test_torch_compile_runs_it_between_graphs(torch):
    compiled = torch.compile(lambda x: value_range(x * 2, -1) + 1, backend="eager")
    assert [compiled(torch.arange(float(n))).item() for n in (4, 6)] == [7, 11]


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_torch_tracers_are_refused(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(2, 3)
    attempts = (
        lambda: make_fx(lambda x: value_range(x))(x),
        lambda: torch.jit.trace(lambda x: value_range(x), x),
        lambda: torch.vmap(value_range)(x),
    )
    for attempt in attempts:
        with pytest.raises(TypeError, match="call it outside"):
            attempt()


def test_mlx_gradients_are_refused(mx):
    x = mx.arange(4.0)
    for attempt in (lambda: mx.grad(value_range)(x), lambda: mx.jvp(value_range, [x], [x])):
        with pytest.raises(ValueError, match=r"no gradient.*mx\.stop_gradient"):
            attempt()
    assert mx.grad(lambda x: x.sum() * value_range(mx.stop_gradient(x)))(x).tolist() == [3] * 4


def test_mlx_vmap_and_compile(mx):
    values = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
    x = mx.array(values)
    np.testing.assert_array_equal(mx.vmap(value_range, 1)(x), np.ptp(values, (0, 2)))
    np.testing.assert_array_equal(mx.vmap(lambda x: census(x, 0)[1], 2)(x), census(values, 0)[1].T)
    np.testing.assert_array_equal(mx.compile(lambda x: value_range(x, 1))(x), np.ptp(values, 1))

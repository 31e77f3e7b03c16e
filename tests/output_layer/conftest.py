import pytest

from ..targets import all_targets, installed

collect_ignore_glob = [] if installed("torch") else ["test_torch*.py", "test_ranks.py"]
collect_ignore = [] if installed("torch") and installed("triton") else ["test_one_pass.py"]

_TARGETS = [target for target in all_targets() if target.name in ("torch", "triton")]


@pytest.fixture(params=_TARGETS, ids=lambda target: target.name)
def device(request):
    """Sends the whole test to one of torch's backends, and gives the device for its tensors."""
    with request.param.active():
        yield request.param.arrays.device


@pytest.fixture
def portable(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")


@pytest.fixture
def small_blocks(monkeypatch):
    """At most four rows each, on any framework."""
    from ferrum_triton.ops.linear import layer, route

    modules = [route]
    if installed("torch"):
        from ferrum_triton.ops.linear import torch_sweep

        modules.append(torch_sweep)
    if installed("mlx"):
        from ferrum_triton.ops.linear import mlx_route

        modules.append(mlx_route)
    for module in modules:
        monkeypatch.setattr(module, "blocks", lambda rows, limit: layer.blocks(rows, min(limit, 4)))

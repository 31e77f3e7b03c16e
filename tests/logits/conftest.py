"""These tests check against torch in float64."""

import pytest

from ..targets import all_targets, installed

collect_ignore_glob = [] if installed("torch") else ["*.py"]

# One for each backend and framework. The fused kernels' variants have tests of their own.
_BACKENDS = ("numpy", "torch", "mlx", "triton", "metal")
_TARGETS = [target for target in all_targets() if target.name in _BACKENDS]


@pytest.fixture(autouse=True)
def portable_unless_asked(monkeypatch):
    """The interpreter is slow, and adds nothing to a test of transforms."""
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")


@pytest.fixture(params=_TARGETS, ids=lambda target: target.name)
def backend(request, portable_unless_asked):
    with request.param.active():
        yield request.param

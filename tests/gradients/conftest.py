"""These tests are torch's. They run on each backend that takes tensors, forward and backward."""

import pytest

from ..targets import all_targets, installed

collect_ignore_glob = [] if installed("torch") else ["*.py"]

_TARGETS = [t for t in all_targets() if t.arrays.framework == "torch" and t.config is None]


def _activate(request):
    with request.param.active():
        yield request.param.arrays.device


def _fixture(targets):
    return pytest.fixture(params=targets, ids=lambda target: target.name)


@_fixture(_TARGETS)
def device(request):
    """Sends the whole test to one backend, and gives the device for its tensors."""
    yield from _activate(request)


@_fixture([target for target in _TARGETS if not target.simulated])
def fast_device(request):
    """The same, for what no kernel has a part in: no interpreter, and no small tiles."""
    yield from _activate(request)

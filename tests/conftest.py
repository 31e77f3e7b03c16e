"""Chooses between the GPU and the interpreter, and hands targets to the tests that ask for them."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from ferrum_triton.core.gc_pause import paused_gc

pytest.register_assert_rewrite("tests.oracle", "tests.targets")

from .targets import all_targets, installed  # noqa: E402

# The suite chooses backends and modes itself.
os.environ.pop("FERRUM_BACKEND", None)
os.environ.pop("FERRUM_BATCH_INVARIANT", None)

if installed("torch"):
    import torch

    if not torch.cuda.is_available():
        os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this as it is imported
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A test that has one of these as an argument runs once for each target that the rule admits.
_TARGET_ARGUMENTS = {
    "target": lambda target: not target.softmax_only,
    "softmax_target": lambda target: True,
    "default_target": lambda target: target.config is None,
    "fast_target": lambda target: target.config is None and not target.simulated,
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks and the tests live to the end, so the collector need not go through them."""
    with paused_gc():
        collected = yield
        gc.freeze()
    return collected


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report leaks as Python exits


def pytest_generate_tests(metafunc):
    for argument, admits in _TARGET_ARGUMENTS.items():
        if argument in metafunc.fixturenames:
            metafunc.parametrize(argument, list(filter(admits, all_targets())), ids=lambda t: t.name)

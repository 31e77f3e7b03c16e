"""Tests here need MLX. Those that take `metal` run kernels, and those that take `emulator` look inside."""

import os

import pytest

from . import gpu


def _require(reason):
    """Only a Mac, whose GPU runs the kernels, may leave the emulator's tests out of CI."""
    if reason and os.environ.get("CI") and not gpu.is_real():
        pytest.fail(f"{reason}, and CI must not skip the Metal tests")
    if reason:
        pytest.skip(reason)


@pytest.fixture
def metal_backend(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "metal")


@pytest.fixture
def metal(metal_backend):
    _require(gpu.unavailable())
    with gpu.running():
        yield


@pytest.fixture
def emulator(metal_backend):
    _require(gpu.emulator_unavailable())
    from . import emulator

    return emulator

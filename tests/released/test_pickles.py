"""A pickle names the module of each class and function in it, so those names outlive any move."""

import importlib
import pickle

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton import layout

from . import SAMPLES
from .calls import CONFIGS, REDUCTIONS, SWIZZLE


def load(name):
    return pickle.loads((SAMPLES / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction(default_target, name):
    loaded, x = load("reductions")[name], np.linspace(-3, 4, 24, dtype=np.float32).reshape(4, 6)
    assert type(loaded) is ft.Reduction
    assert repr(loaded) == repr(REDUCTIONS[name])  # which holds the digest that tables know it by
    wanted = default_target.run(REDUCTIONS[name], x, -1)
    np.testing.assert_equal(default_target.run(loaded, x, -1), wanted)
    np.testing.assert_equal(default_target.run(pickle.loads(pickle.dumps(loaded)), x, -1), wanted)


def test_configs():
    assert load("configs") == CONFIGS
    assert set(load("configs")) == set(CONFIGS)


def test_functions_and_classes():
    for (module, name), loaded in load("functions").items():
        assert loaded is getattr(importlib.import_module(module), name)


def test_errors():
    kinds = ft.AxisError, ft.BackendError, ft.ConfigError
    assert [(type(error), str(error)) for error in load("errors")] == [(kind, "the cause") for kind in kinds]


def test_an_explanation():
    loaded = load("explanation")
    assert type(loaded) is ft.Explanation
    assert (loaded.backend, loaded.kernels, loaded.config) == ("cpu", ("numpy_sum",), None)
    assert loaded.config_source == "none"
    assert str(loaded).startswith("sum of float32[4, 6]")


def test_layout_objects():
    swizzle, tile, workspace = load("layout")
    assert (swizzle, tile) == (SWIZZLE, layout.BankedTile(8, 32, SWIZZLE, 2))
    assert (type(workspace), workspace.offsets, workspace.nbytes) == (layout.Workspace, (0, 32), 96)

"""Configs, and how they are forced."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrum_triton as ft
from ferrum_triton.core.config import OVERRIDE

from .. import host


@pytest.mark.parametrize(
    ("field", "value"),
    [("variant", "fast"), ("warps", 0), ("split", 1.0), ("unroll", True), ("block_kept", 3), ("vector", -4)],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(ft.ConfigError, match=f"{field} must be .*got {value!r}"):
        ft.Config(**{field: value})


def test_a_config_is_a_value():
    config = ft.Config(variant="split", split=3)
    assert {config} == {ft.Config(split=3, variant="split")}
    assert "variant=split" in str(config)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.split = 4


def test_overrides_nest_and_unwind_on_errors():
    outer = ft.Config(warps=8)
    with ft.use_config(outer):
        with ft.use_config(None):
            assert OVERRIDE.get() is None
        with pytest.raises(ft.AxisError), ft.use_config(ft.Config()):
            ft.sum(host.random(3), 1)
        assert OVERRIDE.get() is outer
    assert OVERRIDE.get() is None


def test_an_override_belongs_to_its_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # starts the thread before there is anything to inherit
        with ft.use_config(ft.Config()):
            assert pool.submit(OVERRIDE.get).result() is None


def test_only_a_config_can_be_forced():
    with pytest.raises(TypeError, match="config must be"), ft.use_config({"warps": 4}):
        pass


def test_the_portable_path_has_no_configs():
    with ft.use_config(ft.Config(variant="relay")):
        assert ft.explain(ft.sum, host.random(3)).config is None

"""Configs on Metal: the heuristic always fits, a misfit is named, and every tiling gives the right answer."""

import pytest
from ferrum_triton.backends.interface import Device
from ferrum_triton.backends.selection import kernel_backend
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_triton as ft
from ferrum_triton.api.explanation import dry_run
from ferrum_triton.layout.swizzle import Swizzle
from ferrum_triton.runtime import pipeline

from .. import host
from ..contract.functions import each
from .forced import check

mx = pytest.importorskip("mlx.core")

pytestmark = pytest.mark.usefixtures("metal_backend")


def launches(fn, shape, axis):
    return dry_run(fn, mx.broadcast_to(mx.array(0.0), shape), axis).program.pipeline.launches


def assert_launchable(fn, shape, axis):
    for launch in launches(fn, shape, axis):
        tiling = launch.tiling
        assert tiling.threads in (32, 64, 128, 256)
        assert launch.grid[0] % tiling.threads == 0
        assert max(launch.grid) < 2**31
        assert launch.grid[0] // tiling.reduced_lanes * launch.grid[1] * tiling.slices_per_thread >= (
            launch.kept_count
        )


@each(ft.sum, ft.softmax)
@pytest.mark.parametrize("shape", [(32, 2**29), (2**29, 32), (2**30 + 8, 2), (2**20, 2**20)], ids=str)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_no_grid_dimension_reaches_two_to_the_31(fn, shape, axis):
    assert_launchable(fn, shape, axis)


sizes = st.integers(0, 13).flatmap(lambda bits: st.integers(1, 2**bits))


@given(st.tuples(sizes, sizes, sizes), st.sets(st.integers(0, 2)), st.sampled_from([ft.var, ft.softmax]))
def test_the_heuristic_always_fits(shape, axes, fn):
    assert_launchable(fn, shape, tuple(axes))


@pytest.mark.parametrize(
    ("fn", "config", "message"),
    [
        (ft.softmax, ft.Config(variant="relay"), "has the variants stream, split, resident; got 'relay'"),
        (ft.sum, ft.Config(variant="resident"), "sum on Metal has the variants stream, split; got"),
        (ft.sum, ft.Config(warps=9), "warps must be at most 8"),
        (ft.softmax, ft.Config(variant="resident", warps=1), "up to 256 elements.*got 5000"),
        (ft.sum, ft.Config(swizzle=Swizzle(2, 0, -8)), "swizzle must keep the tile's offsets below 256"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(fn, config, message):
    with ft.use_config(config), pytest.raises(ft.ConfigError, match=message):
        fn(mx.zeros((5000, 8)), 0)


def test_a_swizzle_must_be_a_swizzle():
    with pytest.raises(ft.ConfigError, match=r"swizzle must be a Swizzle or None; got \(5, 0, 5\)"):
        ft.Config(swizzle=(5, 0, 5))


blocks = st.sampled_from([1, 2, 4, 8, 16, 32, 64, 128, 256, 1024])
configs = st.builds(
    ft.Config,
    variant=st.sampled_from(["stream", "split"]),
    block_kept=blocks,
    block_reduced=blocks,
    vector=st.sampled_from([1, 4]),
    warps=st.integers(1, 8),
    split=st.sampled_from([1, 2, 5, 40, 5000]),
    swizzle=st.sampled_from([None, Swizzle(0, 0, 0), Swizzle(5, 0, 5), Swizzle(2, 1, -4)]),
)


@each(ft.argmax, ft.var_mean, ft.log_softmax)
@settings(max_examples=25)
@given(configs, st.sampled_from([(3, 300), (21, 5), (530, 2), (2, 7, 3), (2, 530)]), st.integers(0, 1))
def test_any_config_is_right(metal, fn, config, shape, axis):
    check(config, fn, host.random(shape), axis)


def test_a_grid_folded_into_two_dimensions(metal, monkeypatch):
    monkeypatch.setattr("metal_mlx.launch._GRID_WIDTH", 4)
    config = ft.Config(variant="split", split=2, warps=1)
    with ft.use_config(config):
        assert launches(ft.softmax, (11, 203), 1)[0].grid == (4 * 32, 3, 2)
    check(config, ft.softmax, host.random((11, 203)), 1)


@each(ft.sum, ft.softmax)
@pytest.mark.parametrize(("chip", "cores"), [("Apple M1", 10), ("Apple M2 Ultra", 80)])
@pytest.mark.parametrize(
    ("shape", "axis", "per_core"),
    [((4096, 4096), 0, 12), ((65_536, 64), 0, 3), ((8, 151_936), 1, 12), ((1, 151_936), 1, 1)],
    ids=str,
)
def test_columns_and_few_rows_fill_the_gpu(monkeypatch, fn, chip, cores, shape, axis, per_core):
    monkeypatch.setattr(kernel_backend("metal"), "device", lambda call: Device(chip, cores))
    pipeline.clear_cache()
    first = launches(fn, shape, axis)[0]
    pipeline.clear_cache()
    assert first.blocks * first.parts >= per_core * cores


def test_the_device_is_known_by_its_name(monkeypatch):
    monkeypatch.setattr(mx.metal, "is_available", lambda: True)
    for name, cores in [("Apple M3 Max", 40), ("Apple M1", 10), ("Apple Paravirtual device", 10)]:
        monkeypatch.setattr(mx, "device_info", lambda device, name=name: {"device_name": name})
        assert kernel_backend("metal").device(None) == Device(name, cores)

"""Configs on Metal: the heuristic always fits, a misfit is named, and every tiling gives the right answer."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_triton as ft
from ferrum_triton.api.explanation import dry_run
from ferrum_triton.layout.swizzle import Swizzle

from .. import host
from ..contract.functions import each
from ..targets import MLXArrays, Target

mx = pytest.importorskip("mlx.core")

pytestmark = pytest.mark.usefixtures("metal_backend")


def launches(fn, shape, axis):
    return dry_run(fn, mx.broadcast_to(mx.array(0.0), shape), axis).program.pipeline.launches


def check(config, fn, x, *args, **kwargs):
    return Target("forced", MLXArrays(), "metal", config).check(fn, x, *args, **kwargs)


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
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRUM_BACKEND", "metal")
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


@pytest.mark.parametrize("config", [None, ft.Config(block_reduced=1, warps=1)], ids=["heuristic", "one lane"])
def test_a_long_chain_of_additions_keeps_its_accuracy(metal, config):
    check(config, ft.sum, host.full((2**21,), 0.1), 0)


def test_the_mean_of_ones_past_two_to_the_24(metal):
    assert ft.mean(mx.broadcast_to(mx.array(1.0), (2**24 + 2**20, 2)), 0).tolist() == [1, 1]


def test_more_axes_than_a_mask_of_axes_has_bits(metal):
    shape = (3, *[1] * 70, 5, 1, 2)
    x = mx.arange(math.prod(shape), dtype=mx.float32).reshape(shape)
    result = ft.sum(x, (0, 5, -1))
    assert result.shape == (*[1] * 69, 5, 1)
    assert result.flatten().tolist() == np.arange(30).reshape(3, 5, 2).sum((0, 2)).tolist()

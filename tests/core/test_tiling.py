"""How the portable path cuts its input."""

import math
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import ferrum_triton as ft
from ferrum_triton.backends.portable.numpy_library import NumPyLibrary
from ferrum_triton.backends.portable.tiling import Frame

from .. import host, strategies
from ..contract.functions import ONE_PER_STATE, each
from ..targets import NumPyArrays, Target


@given(st.data(), strategies.shapes(), st.integers(1, 3000))
def test_tiles_cover_each_element_once_and_keep_to_the_limit(data, shape, limit):
    strides = host.storage(data.draw(strategies.views(shape, np.empty)))[2]
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))))
    visits = np.zeros(shape, int)
    for band, tiles in Frame(shape, strides, axes, invariant=False).bands(limit):
        for tile in tiles:
            visits[tile] += 1
            assert visits[tile].size <= limit
        assert visits[band].all()
    assert (visits == 1).all()


@given(st.data(), strategies.shapes(), st.integers(1, 3000))
def test_bands_of_whole_slices_cover_each_element_once_or_are_none(data, shape, limit):
    strides = host.storage(data.draw(strategies.views(shape, np.empty)))[2]
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))))
    visits, length = np.zeros(shape, int), math.prod(shape[axis] for axis in axes)
    bands = Frame(shape, strides, axes, invariant=False).whole_slices(limit)
    for band in bands:
        visits[band] += 1
        assert visits[band].size <= limit
        assert all(visits[band].shape[axis] == shape[axis] for axis in axes)
    assert (visits == 1).all() if bands else 16 * length > limit


@each(*ONE_PER_STATE, ft.log_softmax)
def test_states_merge_through_several_levels(fn):
    with mock.patch.object(NumPyLibrary, "tile_elements", return_value=2):
        target = Target("numpy", NumPyArrays(), "cpu")
        target.check(fn, host.random((50, 61)).T + np.float32(100), None)
        assert target.run(ft.var, host.full(3001, 0.1)) == 0

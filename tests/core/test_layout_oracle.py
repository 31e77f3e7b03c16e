"""Swizzles, coalescing and bank conflicts against `tensor-layouts`, another version of CuTe's algebra."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum_triton.core.plan import Dim, merge_dims
from ferrum_triton.layout import BankedTile, Swizzle, bank_conflicts

cute = pytest.importorskip("tensor_layouts", reason="tensor-layouts is not installed")
analysis = pytest.importorskip("tensor_layouts.analysis")


@st.composite
def swizzles(draw):
    bits = draw(st.integers(0, 5))
    return bits, draw(st.integers(0, 6)), draw(st.sampled_from([1, -1])) * (bits + draw(st.integers(0, 4)))


@st.composite
def dims(draw):
    """Sizes and strides, fastest first as CuTe has them. About half continue the dim before."""
    sizes, strides = draw(st.lists(st.integers(2, 5), min_size=1, max_size=6)), []
    dense = 1
    for size in sizes:
        strides.append(draw(st.just(dense) | st.integers(-12, 12)))
        dense = strides[-1] * size
    return tuple(sizes), tuple(strides)


@given(swizzles(), st.lists(st.integers(0, 2**20) | st.integers(0, 2**48), min_size=4, max_size=4))
def test_swizzles(fields, offsets):
    assert list(map(Swizzle(*fields), offsets)) == list(map(cute.Swizzle(*fields), offsets))


@given(dims())
def test_the_planner_merges_the_dims_that_coalesce(layout):
    merged = merge_dims(Dim(size, stride) for size, stride in reversed(list(zip(*layout, strict=True))))
    coalesced = cute.coalesce(cute.Layout(*layout))
    wanted = zip(cute.as_tuple(coalesced.shape), cute.as_tuple(coalesced.stride), strict=True)
    assert [(dim.size, dim.x) for dim in reversed(merged)] == list(wanted)


@given(swizzles(), st.integers(1, 130), st.sampled_from([1, 2, 4]))
def test_bank_conflicts_down_a_column(fields, pitch, element_size):
    column = cute.compose(cute.Swizzle(*fields), cute.Layout(32, pitch))
    offsets = [row[0] for row in BankedTile(32, pitch, Swizzle(*fields), element_size).offsets]
    wanted = analysis.bank_conflicts(column, element_bytes=element_size)["max_ways"]
    assert bank_conflicts(offsets, element_size) == wanted

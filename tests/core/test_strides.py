"""Stride algebra and overlap, against counting by brute force."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum_triton.layout import strides as algebra
from ferrum_triton.layout.alignment import align_up, max_alignment
from ferrum_triton.layout.overlap import Memory, overlaps, overlaps_itself

layouts = st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), min_size=1, max_size=3).map(
    lambda dims: tuple(zip(*dims, strict=True))
)


def offsets(shape, strides):
    return [
        sum(steps)
        for steps in itertools.product(
            *([i * s for i in range(n)] for n, s in zip(shape, strides, strict=True))
        )
    ]


@given(layouts)
def test_offset_range(layout):
    assert algebra.offset_range(*layout) == (min(offsets(*layout)), max(offsets(*layout)))


@given(layouts)
def test_overlap_with_itself(layout):
    assert overlaps_itself(*layout) == (len(set(offsets(*layout))) < len(offsets(*layout)))


@given(layouts, layouts, st.integers(-20, 20), st.sampled_from([1, 2, 4]))
def test_overlap_of_two_views(first, second, distance, size):
    memories = Memory.of(1000, size, *first), Memory.of(1000 + distance, 2, *second)
    a, b = (
        {
            m.address + offset + byte
            for offset in offsets(m.shape, m.byte_strides)
            for byte in range(m.element_size)
        }
        for m in memories
    )
    assert overlaps(*memories) == bool(a & b)


def test_dense_and_broadcast_strides():
    assert algebra.dense_strides((2, 3, 4)) == (12, 4, 1)
    assert algebra.dense_strides((2, 3, 4), order=(2, 0, 1)) == (3, 1, 6)
    assert algebra.broadcast_strides((1, 4), (4, 1), rank=3) == (0, 0, 1)


@given(st.integers(1, 2**70))
def test_powers_of_two_enclose_a_number(n):
    below, above = algebra.previous_power_of_2(n), algebra.next_power_of_2(n)
    assert below.bit_count() == above.bit_count() == 1
    assert n <= above < 2 * n
    assert below <= n < 2 * below


@pytest.mark.parametrize(
    ("counts", "alignment"), [((0,), 16), ((64, 48), 16), ((64, 24), 8), ((-6, 4), 2), ((7,), 1)]
)
def test_max_alignment(counts, alignment):
    assert max_alignment(*counts) == alignment


def test_align_up():
    assert [align_up(count, 16) for count in (0, 1, 16, 17)] == [0, 16, 16, 32]


def test_a_large_permuted_and_stepped_view_does_not_overlap_itself():
    assert not overlaps_itself((10, 131072, 2, 4), (2, 20, 2621440, 5242888))

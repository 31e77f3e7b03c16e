"""Blocks of rows, and the functions on NumPy arrays."""

import inspect
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrum_triton as ft
from ferrum_triton.ops.linear.layer import blocks

from .cases import each_case


@given(st.lists(st.integers(0, 40), max_size=3), st.integers(0, 300))
def test_blocks_cover_the_rows_in_order_and_none_is_larger_than_the_first(rows, limit):
    numbers = np.arange(math.prod(rows)).reshape(rows)
    parts = [numbers[block].ravel() for block in blocks(tuple(rows), limit)]
    assert np.concatenate(parts).tolist() == numbers.ravel().tolist()
    assert max(map(len, parts)) == len(parts[0]) <= max(limit, 1)


def test_blocks_are_few_and_whole_tiles_of_the_product():
    assert [rows.start for (rows,) in blocks((16000,), 4150)] == [0, 4096, 8192, 12288]
    assert blocks((8, 2048), 4150) == [(slice(at, at + 2),) for at in (0, 2, 4, 6)]


@each_case()
def test_numpy(small_blocks, case):
    for ours, whole in zip(case.ours(**case.arrays), case.whole(**case.arrays), strict=True):
        assert type(ours) is np.ndarray
        np.testing.assert_allclose(ours, whole, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["cross_entropy", "token_logprobs"])
def test_every_option_of_the_function_that_is_extended_is_there(name):
    def options(function):
        parameters = inspect.signature(function).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}

    wanted = {
        option: value for option, value in options(getattr(ft, name)).items() if option not in ("axis", "dim")
    }
    assert options(getattr(ft, f"linear_{name}")) == {"linear_bias": None, **wanted}

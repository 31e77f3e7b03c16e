"""Swizzles and the bank-conflict counter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum_triton.layout.banks import BankedTile, bank_conflicts, transposing_swizzle
from ferrum_triton.layout.swizzle import Swizzle


def test_which_bits_move():
    assert Swizzle(2, 1, 3)(0b110_00_1) == 0b110_11_1
    assert Swizzle(2, 1, -3)(0b000_11_1) == 0b110_11_1
    assert Swizzle(0, 4, 3)(1234) == 1234


@given(st.integers(0, 3), st.integers(0, 3), st.integers(0, 2), st.sampled_from([1, -1]))
def test_a_swizzle_is_its_own_inverse_and_keeps_the_low_bits(bits, base, extra, sign):
    swizzle, offsets = Swizzle(bits, base, sign * (bits + extra)), np.arange(2**12)
    np.testing.assert_array_equal(swizzle(swizzle(offsets)), offsets)
    np.testing.assert_array_equal(swizzle(offsets) % 2**base, offsets % 2**base)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ((3, 0, 2), ValueError, "overlap"),
        ((3, 0, -2), ValueError, "overlap"),
        ((-1, 0, 2), ValueError, "bits must not be negative"),
        ((1, -1, 2), ValueError, "base must not be negative"),
        ((1, 0, 2.0), TypeError, "shift must be an integer"),
    ],
)
def test_bad_swizzles(fields, error, message):
    with pytest.raises(error, match=message):
        Swizzle(*fields)


def test_conflicts_count_different_words_in_one_bank():
    assert bank_conflicts(range(32)) == bank_conflicts([7] * 32) == bank_conflicts(range(32), 2) == 1
    assert bank_conflicts(range(0, 64, 2)) == bank_conflicts(range(32), 8) == 2
    assert bank_conflicts(range(0, 1024, 32)) == 32


def test_a_square_tile():
    plain, swizzled = BankedTile(32, 32), BankedTile(32, 32, transposing_swizzle(32, 32))
    assert (plain.row_conflicts, plain.column_conflicts) == (1, 32)
    assert str(swizzled).splitlines()[0] == "Swizzle(5, 0, 5): rows 1-way, columns 1-way"
    assert str(swizzled).splitlines()[2].split()[:4] == ["1", "0", "3", "2"]


def test_a_plot_shows_the_banks():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    tile = BankedTile(8, 32, Swizzle(3, 2, 3))
    assert tile.plot(figure.add_subplot()).images[0].get_array().tolist() == tile.banks

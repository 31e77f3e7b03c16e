"""What only NumPy arrays can be."""

import tracemalloc

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host, oracle
from ..contract.functions import REDUCTIONS, SOFTMAXES, each
from ..contract.test_special_values import special_rows


def packed_field(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = values
    return records["value"]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@each(ft.sum, ft.argmax, ft.norm, ft.max, ft.softmax)
@pytest.mark.parametrize(
    "kind", [packed_field, np.matrix, lambda a: a.astype(">f4")], ids=["field", "matrix", "swapped"]
)
def test_unusual_arrays(fn, kind):
    values = host.random((5, 70))
    result = fn(kind(values), 1)
    assert type(result) is np.ndarray
    oracle.assert_matches(result, *oracle.expected(fn.__name__, values, 1))


def test_a_scalar_is_a_zero_dimensional_array():
    result = ft.sum(np.int8(3))
    assert (type(result), result.dtype, result) == (np.ndarray, np.int64, 3)


@each(*REDUCTIONS, *SOFTMAXES)
def test_special_values_raise_no_floating_point_error(fn):
    x = special_rows(40, "float16")
    with np.errstate(all="raise"):
        result = fn(x, -1)
        assert set(np.geterr().values()) == {"raise"}
    assert len(result[0] if fn is ft.var_mean else result) == len(x)


def test_results_are_row_major_but_softmax_keeps_the_inputs_order():
    x = host.random((3, 4, 5)).transpose(2, 0, 1)
    assert ft.sum(x, 1).flags.c_contiguous
    assert ft.softmax(x).strides == x.strides


def test_a_result_never_aliases_the_input():
    x = host.random((3, 1))
    assert not np.shares_memory(ft.max(x, 1), x)
    assert not np.shares_memory(ft.sum(x, ()), x)


@each(ft.sum, ft.argmax, ft.var, ft.logsumexp, ft.softmax)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_widening_makes_no_copy_of_the_input(fn, axis):
    x = np.ones((4096, 4096), np.float16 if fn is not ft.softmax else np.float32)[:, ::-1]
    tracemalloc.start()
    try:
        fn(x, axis, **({"out": x} if fn is ft.softmax else {}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_masked_arrays_are_refused():
    with pytest.raises(TypeError, match=r"masked array.*mask=~x\.mask"):
        ft.sum(np.ma.array([1.0, 2.0], mask=[True, False]))


def test_a_read_only_out_is_refused():
    x = host.random(3)
    ft.softmax(x, out=x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="out must be writeable"):
        ft.softmax(x, out=x)

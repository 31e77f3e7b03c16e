"""Bad input gets an error that names the argument, what was given and what is accepted."""

import math
import re

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from .functions import INDEXES, REDUCTIONS, SOFTMAXES, each

X, INTEGERS = host.random((2, 3)), host.random((2, 3), "int32")

# name: (function, input, arguments, error, pieces of its message)
CASES = {
    "axis-high": (ft.sum, X, {"axis": 2}, ft.AxisError, ["axis 2", "(2, 3)", "-2 to 1"]),
    "axis-low": (ft.softmax, X, {"axis": (0, -3)}, ft.AxisError, ["axis -3", "(2, 3)"]),
    "axis-of-0-d": (ft.sum, host.array(1), {"axis": 0}, ft.AxisError, ["axis 0", "()", "axis=None"]),
    "softmax-of-0-d": (ft.softmax, host.array(1), {}, ft.AxisError, ["axis -1", "axis=None"]),
    "axis-repeated": (ft.sum, X, {"axis": (1, -1)}, ValueError, ["(1, -1)", "repeated"]),
    "axis-bool": (ft.sum, X, {"axis": True}, TypeError, ["axis", "True", "integer"]),
    "axis-numpy-bool": (ft.sum, X, {"axis": np.True_}, TypeError, ["axis", "True"]),
    "axis-float": (ft.sum, X, {"axis": 1.0}, TypeError, ["axis", "1.0", "integer"]),
    "axis-float-in-tuple": (ft.sum, X, {"axis": (0, 1.0)}, TypeError, ["axis", "(0, 1.0)"]),
    "axis-text": (ft.sum, X, {"axis": "0"}, TypeError, ["axis", "'0'"]),
    "axes-for-argmax": (ft.argmax, X, {"axis": (0, 1)}, TypeError, ["argmax", "one axis", "(0, 1)"]),
    "axis-and-dim": (ft.sum, X, {"axis": None, "dim": 0}, TypeError, ["axis and dim"]),
    "softmax-axis-and-dim": (ft.softmax, X, {"axis": -1, "dim": -1}, TypeError, ["axis and dim"]),
    "both-keepdims": (ft.max, X, {"keepdims": False, "keepdim": False}, TypeError, ["keepdims and keepdim"]),
    "keepdims-text": (ft.sum, X, {"keepdims": "no"}, TypeError, ["keepdims", "'no'", "True or False"]),
    "dtype-unknown": (ft.sum, X, {"dtype": "float33"}, TypeError, ["dtype", "float33", "float32"]),
    "dtype-complex": (ft.sum, X, {"dtype": "complex64"}, TypeError, ["dtype", "complex64", "float32"]),
    "dtype-integer-of-floats": (ft.sum, X, {"dtype": "int32"}, TypeError, ["dtype", "int32", "float32"]),
    "dtype-integer-mean": (ft.mean, INTEGERS, {"dtype": "int32"}, TypeError, ["dtype", "mean", "float32"]),
    "dtype-bool": (ft.sum, INTEGERS, {"dtype": "bool"}, TypeError, ["dtype", "bool", "integer"]),
    "softmax-of-integers": (ft.softmax, INTEGERS, {"dtype": "float32"}, TypeError, ["int32", "floating"]),
    "log-softmax-of-bools": (ft.log_softmax, X > 0, {}, TypeError, ["log_softmax", "bool", "floating"]),
    "mask-of-floats": (ft.sum, X, {"mask": X}, TypeError, ["mask", "float32", "bool"]),
    "mask-list": (ft.sum, X, {"mask": [True] * 3}, TypeError, ["mask", "list"]),
    "mask-shape": (ft.sum, X, {"mask": X.T > 0}, ValueError, ["mask", "(3, 2)", "(2, 3)"]),
    "mask-rank": (ft.softmax, X, {"mask": X[None] > 0}, ValueError, ["mask", "(1, 2, 3)", "(2, 3)"]),
    "scale-along-the-axis": (ft.softmax, X, {"scale": X[0]}, ValueError, ["scale", "(3,)", "(2, 1)"]),
    "scale-text": (ft.softmax, X, {"scale": "2"}, TypeError, ["scale", "str", "a number"]),
    "scale-none": (ft.softmax, X, {"scale": None}, TypeError, ["scale", "NoneType"]),
    "scale-bools": (ft.softmax, X, {"scale": X[:, :1] > 0}, TypeError, ["scale", "bool"]),
    "softcap-zero": (ft.softmax, X, {"softcap": 0}, ValueError, ["softcap", "got 0", "positive"]),
    "softcap-negative": (ft.softmax, X, {"softcap": -1.0}, ValueError, ["softcap", "-1.0"]),
    "softcap-nan": (ft.softmax, X, {"softcap": math.nan}, ValueError, ["softcap", "nan"]),
    "correction-text": (ft.var, X, {"correction": "1"}, TypeError, ["correction", "str", "number"]),
    "correction-nan": (ft.std, X, {"correction": math.nan}, ValueError, ["correction", "nan", "finite"]),
    "ord-3": (ft.norm, X, {"ord": 3}, ValueError, ["ord", "got 3", "1, 2 or"]),
    "ord-text": (ft.norm, X, {"ord": "fro"}, ValueError, ["ord", "'fro'"]),
    "out-shape": (ft.softmax, X, {"out": X.T}, ValueError, ["out", "(3, 2)", "(2, 3)"]),
    "out-dtype": (ft.softmax, X, {"out": X.astype("float16")}, TypeError, ["out", "float16", "float32"]),
    "out-list": (ft.softmax, X, {"out": []}, TypeError, ["out", "list"]),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_arguments(default_target, case):
    fn, x, arguments, error, pieces = CASES[case]
    with pytest.raises(error) as raised:
        default_target.run(fn, x, **arguments)
    assert [piece for piece in pieces if piece not in str(raised.value)] == [], raised.value


def test_an_axis_error_is_both_of_its_kinds():
    assert issubclass(ft.AxisError, ValueError)
    assert issubclass(ft.AxisError, IndexError)


@pytest.mark.parametrize("axis", [True, 1.0, (True,)])
def test_a_cached_call_admits_no_bad_axis_that_equals_a_good_one(axis):
    ft.sum(X, 1), ft.sum(X, (1,))
    with pytest.raises(TypeError, match="axis"):
        ft.sum(X, axis)


@each(*REDUCTIONS, *SOFTMAXES)
def test_inputs_that_are_no_arrays(fn):
    for value in ([1.0, 2.0], 1.5, None):
        with pytest.raises(TypeError, match=f"x must be a torch tensor.* got {type(value).__name__}"):
            fn(value)


@each(*INDEXES, ft.max, ft.any)
def test_functions_with_a_fixed_result_type_take_no_dtype(fn):
    with pytest.raises(TypeError, match="dtype"):
        fn(X, dtype="float32")


@pytest.mark.parametrize("dtype", ["complex64", "object", "datetime64[s]"])
def test_numpy_dtypes_that_are_not_ours(dtype):
    with pytest.raises(TypeError, match=f"x has dtype {re.escape(dtype)}.*float32"):
        ft.sum(np.zeros(3, dtype))


def skip_where_arrays_are_immutable(target):
    if target.arrays.framework == "mlx":
        pytest.skip("MLX arrays cannot overlap")


@pytest.mark.parametrize("view", [lambda a: a[1:], lambda a: a[:4].T], ids=["shifted", "transposed"])
def test_out_that_overlaps_x_is_refused_before_any_write(default_target, view):
    skip_where_arrays_are_immutable(default_target)
    values = host.random((5, 4))
    parent = default_target.array(values)
    default_target.call(ft.softmax, parent[:4], out=view(default_target.array(values)))  # fills the cache
    with pytest.raises(ValueError, match="out overlaps x"):
        default_target.call(ft.softmax, parent[:4], out=view(parent))
    np.testing.assert_array_equal(default_target.read(parent), values)


def test_out_that_overlaps_the_scale(default_target):
    skip_where_arrays_are_immutable(default_target)
    x = default_target.array(X)
    with pytest.raises(ValueError, match="out overlaps scale"):
        default_target.call(ft.softmax, x, scale=x[:, :1], out=x)


def test_out_that_is_broadcast(default_target):
    skip_where_arrays_are_immutable(default_target)
    with pytest.raises(ValueError, match="out has elements that share memory"):
        default_target.run(ft.softmax, X, out=np.broadcast_to(X[0], X.shape))

"""A user's reduction gives the same results on every backend."""

import math

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton.tools.bench.custom import value_range

from .. import host, oracle
from ..targets import all_targets
from .definitions import REDEFINED, census, every_operation, operations

each_builtin = pytest.mark.parametrize("builtin", REDEFINED, ids=lambda fn: fn.__name__)

# Each reduction has kernels of its own to compile, so Metal gets one count of threads.
TARGETS = [t for t in all_targets() if not t.softmax_only and not t.name.endswith(("-32", "-64", "-256"))]
each_target = pytest.mark.parametrize("runner", TARGETS, ids=lambda target: target.name)


def assert_as_builtin(target, builtin, x, axis, **options):
    (wanted,) = oracle.expected(builtin.__name__, x, axis, **options)
    oracle.assert_matches(target.run(REDEFINED[builtin], x, axis, **options), wanted, f"{x.shape} {axis}")


@each_target
@each_builtin
def test_redefined_builtins_match_on_rows_and_columns(runner, builtin):
    assert_as_builtin(runner, builtin, host.random((5, 331)), -1)
    assert_as_builtin(runner, builtin, host.random((203, 12)), 0, keepdims=True)


@each_builtin
def test_redefined_builtins_match_over_many_steps_and_parts(fast_target, builtin):
    x = host.random((12, 70_000), "float32" if builtin is ft.sum else "bfloat16")
    assert_as_builtin(fast_target, builtin, x, -1)
    assert_as_builtin(fast_target, builtin, x.reshape(-1, 24), 0)


@each_builtin
def test_redefined_builtins_match_on_special_values_and_ties(default_target, builtin):
    x = host.random((6, 40))
    x[0, [7, 30]] = math.nan
    x[1, :35] = -math.inf
    x[2] = -math.inf
    x[3, [11, 12, 39]] = 9
    x[4, 20] = math.inf
    assert_as_builtin(default_target, builtin, x, -1)


@each_target
def test_the_index_is_row_major_whatever_the_strides_and_each_result_has_its_own_type(runner):
    x = host.random((7, 6, 2, 18))[1:, :, 0, ::2].transpose(2, 0, 1)
    mean, indexes, any_low = runner.run(census, x, (0, 2))
    rows = x.transpose(1, 0, 2).reshape(6, -1)
    assert [result.dtype.name for result in (mean, indexes, any_low)] == ["float32", "int64", "bool"]
    np.testing.assert_allclose(mean, rows.mean(1, np.float64), atol=1e-6)
    np.testing.assert_array_equal(indexes, (rows > 0) @ np.arange(rows.shape[1]))
    np.testing.assert_array_equal(any_low, (rows < -2).any(1))


@each_target
def test_padding_never_reaches_a_result(runner):
    """Each slice lies between far larger and far smaller ones."""
    x = host.array(host.random((9, 72)) + 100 * np.arange(9)[:, None] * (-1) ** np.arange(9)[:, None])
    x[4, 5] = math.nan
    for view, axis in ((x, 1), (x[:, 1:70], 1), (np.ascontiguousarray(x[:8, :69].T), 0)):
        np.testing.assert_array_equal(runner.run(value_range, view, axis), np.ptp(view, axis))


def test_every_operation_means_what_it_does_in_numpy(default_target):
    values = host.array([0.3, -0.3, 1.7, -2.6, 0.5, 4, -1, 1e-3, math.inf, -math.inf, math.nan, 2.25])
    results = default_target.run(operations, np.diag(values), -1)
    with np.errstate(all="ignore"):
        wanted = every_operation(np, values.astype(np.float64), np.arange(len(values)))
    for number, (result, want) in enumerate(zip(results, wanted, strict=True)):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(result, want.astype(np.float32), 1e-5, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(result, want, f"result {number}", strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16", "float64"])
def test_a_sum_has_the_types_of_the_builtin(default_target, dtype):
    if dtype not in default_target.dtypes:
        pytest.skip(f"no {dtype} here")
    assert_as_builtin(default_target, ft.sum, host.random((3, 700), dtype), -1)


def test_integers_stay_exact_and_dtype_sets_the_floats(default_target):
    assert default_target.run(REDEFINED[ft.sum], host.array([2**60, 1, 2], "int64")) == 2**60 + 3
    result = default_target.run(value_range, host.array([2048, -1], "float16"), dtype="float32")
    assert (result.dtype, result) == (np.float32, 2049)


def test_float64_keeps_its_constants(default_target):
    if "float64" not in default_target.dtypes:
        pytest.skip("no float64 here")
    tenths = ft.reduction(identity=0, map=lambda x: x * 0.1, combine=lambda a, b: a + b)
    assert default_target.run(tenths, host.array([1, 0], "float64")) == 0.1


def test_no_elements_give_the_finish_of_the_identity(default_target):
    mean, indexes, any_low = default_target.run(census, host.random((2, 0)), 1)
    assert np.isnan(mean).all()
    assert (indexes.tolist(), indexes.dtype, any_low.tolist()) == ([0, 0], np.int64, [False, False])
    assert default_target.run(value_range, host.random((0, 3)), 1).shape == (0,)


def test_reductions_that_differ_in_map_alone_share_no_kernel(default_target):
    x = host.array([1, 2, 3])
    for factor in (2, 3):
        scaled = ft.reduction(identity=0, map=lambda x, factor=factor: x * factor, combine=lambda a, b: a + b)
        assert default_target.run(scaled, x) == 6 * factor


def test_no_axes_and_no_dimensions(fast_target):
    x = host.random((2, 3))
    np.testing.assert_array_equal(fast_target.run(census, x, ())[0], x)
    assert fast_target.run(census, host.array(3.0))[0].tolist() == 3


def test_it_runs_in_the_kernels_of_the_builtins(default_target):
    x = default_target.array(host.random((64, 300)))
    for axis in (0, 1):
        ours, builtin = (default_target.explain(fn, x, axis) for fn in (value_range, ft.max))
        assert (ours.backend, ours.config) == (builtin.backend, builtin.config)
        assert ours.backend == "cpu" or ours.kernels == builtin.kernels


def test_the_largest_state_fits(default_target):
    residues = ft.reduction(
        identity=(0,) * 8,
        map=lambda x: tuple(x % 8 == residue for residue in range(8)),
        combine=lambda a, b: tuple(left + right for left, right in zip(a, b, strict=True)),
    )
    x = host.random((90, 8), "int32")
    wanted = [(x % 8 == residue).sum(0) for residue in range(8)]
    np.testing.assert_array_equal(default_target.run(residues, x, 0), wanted)

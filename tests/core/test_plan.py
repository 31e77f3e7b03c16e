"""The planner, which needs no framework."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum_triton import ops
from ferrum_triton.core.call import ArrayInfo, Call
from ferrum_triton.core.dtypes import BOOL, FLOAT16, FLOAT32, UINT8
from ferrum_triton.core.plan import UNIT, make_plan
from ferrum_triton.layout.strides import dense_strides

from .. import host, strategies


def info(shape, strides=None, dtype=FLOAT32, misalignment=0):
    return ArrayInfo("torch", "cpu", dtype, shape, strides or dense_strides(shape), misalignment)


def plan(x, axes, op=ops.SUM, **rest):
    return make_plan(Call(op, x, axes, op.default_result(x.dtype), **rest))


def sizes(dims):
    return [dim.size for dim in dims if dim != UNIT]


@pytest.mark.parametrize(
    ("x", "axes", "outer", "reduced", "inner"),
    [
        (info((2, 3, 4)), (2,), [6], [4], 1),
        (info((2, 3, 4)), (0, 1), [], [6], 4),
        (info((2, 3, 4)), (1,), [2], [3], 4),
        (info((2, 3, 4, 5)), (0, 2, 3), [3], [2, 20], 1),
        (info((2, 1, 3, 1)), (0, 1, 2, 3), [], [6], 1),
        (info((4, 2, 3), (1, 12, 4)), (0, 1, 2), [], [24], 1),
        (info((3, 4), (1, 3)), (1,), [], [4], 3),
        (info((3, 4), (8, 1)), (0, 1), [], [3, 4], 1),
    ],
)
def test_axes_are_sorted_and_merged(x, axes, outer, reduced, inner):
    result = plan(x, axes)
    assert (sizes(result.outer), sizes(result.reduced), result.inner.size) == (outer, reduced, inner)
    assert result.fast_axis == ("kept" if inner > 1 else "reduced")


def test_a_broadcast_mask_keeps_axes_apart():
    assert sizes(plan(info((2, 3, 4)), (2,), mask=info((3, 4), dtype=BOOL)).outer) == [2, 3]


@pytest.mark.parametrize(
    ("x", "vector"),
    [
        (info((3, 64)), 4),
        (info((3, 64), dtype=FLOAT16), 8),
        (info((3, 64), dtype=UINT8), 16),
        (info((3, 6)), 2),
        (info((3, 49)), 1),
        (info((3, 64), (66, 1)), 2),
        (info((3, 64), (128, 2)), 1),
        (info((3, 64), misalignment=8), 2),
    ],
)
def test_the_vector_is_the_widest_that_is_aligned(x, vector):
    assert plan(x, (1,)).vector == vector


@pytest.mark.parametrize(
    ("x", "bits"),
    [
        (info((2**15, 2**15)), 32),
        (info((2**30 + 8, 2)), 64),
        (info((32769, 64), (65536, 1), UINT8), 64),
        (info((32769, 64), (-65536, 1), UINT8), 64),
        (info((2, 2**31), (0, 0)), 64),
    ],
)
def test_the_largest_offset_picks_the_index_width(x, bits):
    assert plan(x, (1,)).index_bits == bits


def test_a_far_reaching_out_widens_the_index():
    assert plan(info((3, 4)), (1,), ops.SOFTMAX, out=info((3, 4), (2**30, 1))).index_bits == 64


def offsets(shape, strides):
    return (np.indices(shape).reshape(len(shape), -1).T @ np.array(strides)).tolist()


@given(st.data(), strategies.shapes(300), st.sampled_from([ops.SUM, ops.SOFTMAX, ops.ARGMAX]))
def test_a_plan_pairs_every_element_with_its_mask_and_its_result(data, shape, op):
    x_strides, mask_strides = (host.storage(data.draw(strategies.views(shape, np.empty)))[2] for _ in "xm")
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1)))))
    result = plan(info(shape, x_strides), axes, op, mask=info(shape, mask_strides, BOOL))

    kept = dense_strides([1 if axis in axes else size for axis, size in enumerate(shape)])
    index = dense_strides([size if axis in axes else 1 for axis, size in enumerate(shape)])
    out = [(index[a] * (op is ops.ARGMAX) if a in axes else kept[a]) for a in range(len(shape))]
    wanted = [x_strides, mask_strides, result.result_strides if op.elementwise else out]

    dims = [*result.outer, *result.reduced, result.inner]
    planned = [
        offsets([d.size for d in dims], [getattr(d, name) for d in dims]) for name in ("x", "mask", "out")
    ]
    assert sorted(zip(*planned, strict=True)) == sorted(
        zip(*(offsets(shape, s) for s in wanted), strict=True)
    )
    assert result.reduced_count == np.prod([shape[axis] for axis in axes])
    assert all(start % result.vector == 0 for start in [result.fast.size, *(dim.x for dim in result.slow)])

"""Ways of reading that need large or odd inputs: packed, trimmed and widened rows, shifts and peeling."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.core.environment import interpreting
from ferrum_triton.tools.bench.custom import value_range

from .. import host
from ..targets.triton import TARGETS

PACKED = ft.Config(variant="packed", block_kept=32, warps=1)
STRIPS = ft.Config(block_kept=4, block_reduced=4, unroll=2, warps=1)
STEPS = ft.Config(block_kept=4, block_reduced=8, unroll=1, warps=1, split=20)
TALL = ft.Config(variant="split", block_kept=32, block_reduced=32, warps=32, split=2)


def under(config):
    return replace(TARGETS[0], config=config)


def offset_by(elements, values):
    buffer = np.concatenate([values.ravel()[:elements], values.ravel()]).view(values.dtype)
    return buffer[elements:].reshape(values.shape)


@pytest.mark.parametrize("width", [2, 3, 17, 49, 64])
@pytest.mark.parametrize("fn", [ft.sum, ft.argmax, ft.var_mean, ft.logsumexp, ft.softmax, ft.log_softmax])
def test_packed_rows(fn, width):
    under(PACKED).check(fn, host.random((67, width), "bfloat16"), -1)  # two whole programs, and a part of one


@pytest.mark.parametrize(
    ("fn", "dtype"),
    [
        (ft.softmax, "float32"),
        (ft.log_softmax, "float64"),
        (ft.min, "int8"),
        (ft.any, "bool"),
        (ft.sum, "int64"),
    ],
)
@pytest.mark.parametrize("offset", [0, 1])
def test_packed_rows_of_any_type_and_alignment(fn, dtype, offset):
    under(PACKED).check(fn, offset_by(offset, host.random((67, 5), dtype)), -1)


@pytest.mark.parametrize("fn", [ft.mean, ft.softmax])
def test_packed_rows_keep_masks_and_special_values_apart(fn):
    x, keep = host.random((67, 7)), host.random((67, 7), seed=1) > -0.5
    x[1], x[3, 6], x[5, 0], keep[7] = -np.inf, np.nan, np.inf, False
    under(PACKED).check(fn, x, -1, mask=keep)


def test_one_packed_row():
    under(PACKED).check(ft.softmax, host.random(13), -1)


def test_packed_rows_in_place_and_backward():
    target, values = under(PACKED), host.random((67, 13))
    x, upstream = target.array(values).requires_grad_(), target.array(host.random((67, 13), seed=1))
    expected = torch.softmax(0.5 * x.double(), -1)
    with ft.use_config(PACKED), target.active(), torch.autograd.set_multithreading_enabled(False):
        (gradient,) = torch.autograd.grad(ft.softmax(x, scale=0.5), x, upstream)
        overwritten = target.array(values)
        ft.softmax(overwritten, scale=0.5, out=overwritten)
    torch.testing.assert_close(overwritten, expected.float())
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, x, upstream.double())[0])


def test_a_custom_reduction_of_packed_rows():
    x = host.random((67, 5))
    np.testing.assert_array_equal(under(PACKED).run(value_range, x, -1), x.max(-1) - x.min(-1))


@pytest.mark.parametrize("dtype", ["int8", "bool", "float16", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_shifted_vectors(dtype, axis):
    for offset in (0, 1, 3):
        under(STRIPS).check(ft.sum, offset_by(offset, host.random((13, 19), dtype)), axis)


@pytest.mark.parametrize("variant", ["resident", "cluster", "stream", "split", "relay"])
def test_columns_that_overlap_are_not_written_twice_in_place(variant):
    target, values = under(replace(STRIPS, variant=variant, split=2)), host.random((21, 33), "float16")
    expected, x = target.check(ft.softmax, values, 0), target.array(values)
    np.testing.assert_allclose(target.read(target.call(ft.softmax, x, 0, out=x)), expected, rtol=2e-3)


@pytest.mark.parametrize("width", [191, 192, 193, 199, 200, 201])
@pytest.mark.parametrize(
    ("fn", "variant"), [(ft.var, "stream"), (ft.argmin, "split"), (ft.log_softmax, "relay")]
)
def test_peeled_steps_stop_short_of_the_ends(fn, variant, width):
    padded = host.full((8, width + 9 - width % 2), np.nan, "float16")  # an odd pitch gives every alignment
    padded[:, :width] = host.random((8, width), "float16")
    under(replace(STEPS, variant=variant)).check(fn, padded[:, :width], -1)


@pytest.mark.parametrize("variant", ["resident", "cluster", "stream", "split", "relay"])
@pytest.mark.parametrize("width", [127, 129, 135, 193])
def test_trimmed_rows_count_their_ends_once(variant, width):
    x = host.random((8, width), "float16")  # an odd width gives every alignment
    x[:, [0, -1]] += 6
    under(replace(STEPS, variant=variant, split=2)).check(ft.log_softmax, x, -1)


@pytest.mark.parametrize("fn", [ft.softmax, ft.log_softmax])
def test_a_peer_may_hold_nothing_that_counts(fn):
    config = ft.Config(variant="cluster", block_reduced=4, vector=4, warps=1, split=3)
    x = host.random((4, 96))
    second = np.arange(96) // 16 % 3 == 1
    x[0, second], x[1, second], x[2, ~second], x[3] = -np.inf, -1e30, -np.inf, -np.inf
    under(config).check(fn, x, -1, scale=0.5)
    under(config).check(fn, x, -1, mask=second)


@pytest.mark.parametrize("fn", [ft.sum, ft.var_mean, ft.logsumexp, ft.min, ft.argmax, ft.log_softmax])
@pytest.mark.parametrize("shape", [(1024, 3), (1026, 5), (1025, 3), (2, 1028, 3)])
def test_tall_columns_are_read_several_rows_wide(fn, shape):
    under(TALL).check(fn, host.random(shape), -2)


@pytest.mark.parametrize("offset", [1, 6])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("fn", [ft.sum, ft.var, ft.logsumexp])
def test_tall_columns_that_start_inside_a_vector(fn, dtype, offset):
    under(TALL).check(fn, offset_by(offset, host.random((1024, 6), dtype)), 0)


@pytest.mark.parametrize("fn", [ft.mean, ft.softmax])
@pytest.mark.parametrize("mask_shape", [(1024, 3), (1024, 1), (3,)])
def test_tall_columns_with_a_mask(fn, mask_shape):
    under(TALL).check(fn, host.random((1024, 3)), 0, mask=host.random(mask_shape, seed=1) > -1)


@pytest.mark.parametrize("scale_shape", [(2, 1, 1), (1, 1, 3)])
def test_tall_columns_with_a_scale(scale_shape):
    under(TALL).check(ft.softmax, host.random((2, 1024, 3)), 1, scale=host.random(scale_shape, seed=1))


def test_a_merge_of_narrower_tiles_keeps_each_column_to_its_own_scale():
    config = ft.Config(variant="split", block_kept=32, block_reduced=1, unroll=2, vector=2, warps=1, split=3)
    scale = np.abs(host.random((2, 1, 70), seed=1)) + 0.5
    under(config).check(ft.softmax, host.random((2, 6, 70)), 1, scale=scale)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("fn", "sign"), [(ft.argmax, 1), (ft.argmin, -1)])
def test_the_neighbour_of_an_extreme_is_not_taken_for_it(fn, sign, dtype):
    limits = np.finfo(dtype)
    best = np.array([0, -0.0, 1, -1, limits.smallest_subnormal, limits.max, -limits.max, np.inf], dtype)
    with np.errstate(over="ignore"):
        x = np.nextafter(best, -np.inf)[:, None].repeat(8, 1)
    x[:, 5] = best
    assert (under(STEPS).run(fn, sign * x, -1) == 5).all()


@pytest.mark.skipif(not interpreting(), reason="watches the interpreter's loads")
@pytest.mark.parametrize(
    ("config", "shape", "axis"),
    [(PACKED, (67, 5), 1), (STRIPS, (5, 19), 0), (STRIPS, (5, 19), 1), (STEPS, (3, 201), 1)],
)
@pytest.mark.parametrize("offset", [0, 1, 7])
def test_no_load_leaves_the_aligned_16_bytes_around_the_input(monkeypatch, config, shape, axis, offset):
    from triton.runtime.interpreter import InterpreterBuilder

    target, load, addresses = under(config), InterpreterBuilder.create_masked_load, []

    def watched(self, pointers, mask, *rest):
        addresses.extend(pointers.data[mask.data])
        return load(self, pointers, mask, *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", watched)
    x = target.array(offset_by(offset, host.random(shape, "float16")))
    target.call(ft.sum, x, axis)
    first, last = x.data_ptr(), x.data_ptr() + x.nbytes - 1
    assert (min(addresses) // 16, max(addresses) // 16) == (first // 16, last // 16)

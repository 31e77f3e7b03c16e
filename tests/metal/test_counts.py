"""What speed depends on, counted in the emulator: passes, coalescing, vectors, arithmetic and banks."""

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton.layout.swizzle import Swizzle

mx = pytest.importorskip("mlx.core")

SECTOR = 32  # bytes


def record(emulator, fn, x, axis, config=None, **options):
    """The `Accesses` of each dispatch, and the kernels' names."""
    with emulator.emulated(record=True) as dispatches, ft.use_config(config):
        fn(x, axis, **options)
        return dispatches, ft.explain(fn, x, axis, **options).kernels


def reads(dispatches, name="x"):
    return set(sum(each.per_element(name) for each in dispatches if name in each.buffers).tolist())


def efficiency(dispatch, name):
    """The bytes used, over the bytes of the sectors that each simdgroup instruction touches."""
    used = moved = 0
    for lanes in dispatch.instructions(name):
        first, last = lanes["offset"], lanes["offset"] + lanes["bytes"] - 1
        used += int(lanes["bytes"].sum())
        moved += SECTOR * len(np.union1d(first // SECTOR, last // SECTOR))
    return used / moved


REDUCTIONS = [
    ((300, 4), 1, ("reduce_rows",)),
    ((70, 49), 1, ("reduce_rows",)),
    ((5, 2049), 1, ("reduce_rows",)),
    ((1, 40_001), 1, ("partial_rows", "merge")),
    ((50, 301), 0, ("reduce_columns",)),
    ((3, 70, 50), 1, ("reduce_columns",)),
    ((4000, 17), 0, ("partial_columns", "merge")),
    ((6, 10, 7, 9), (0, 2, 3), ("reduce_rows",)),
]


@pytest.mark.parametrize("fn", [ft.sum, ft.argmax, ft.var_mean, ft.logsumexp], ids=lambda fn: fn.__name__)
def test_a_reduction_reads_each_element_once(emulator, fn):
    for shape, axis, wanted in REDUCTIONS:
        if fn is not ft.argmax or isinstance(axis, int):
            dispatches, kernels = record(emulator, fn, mx.zeros(shape), axis)
            assert (kernels, reads(dispatches)) == (wanted, {1}), shape


@pytest.mark.parametrize(
    ("shape", "axis", "wanted", "passes"),
    [
        ((300, 4), 1, ("softmax_resident_rows",), 1),
        ((9, 197), 1, ("softmax_resident_rows",), 1),
        ((2, 8192), 1, ("softmax_resident_rows",), 1),
        ((2, 8193), 1, ("softmax_stream_rows",), 2),
        ((1, 50_257), 1, ("partial_rows", "softmax_split_rows"), 2),
        ((2, 256, 50), 1, ("softmax_resident_columns",), 1),
        ((300, 130), 0, ("softmax_stream_columns",), 2),
        ((4000, 17), 0, ("partial_columns", "softmax_split_columns"), 2),
    ],
    ids=str,
)
def test_softmax_reads_once_from_registers_and_twice_otherwise(emulator, shape, axis, wanted, passes):
    mask = mx.ones(shape, mx.bool_)
    dispatches, kernels = record(emulator, ft.softmax, mx.zeros(shape), axis, mask=mask, softcap=30.0)
    assert kernels == wanted
    assert reads(dispatches) == reads(dispatches, "mask") == {passes}
    assert set(dispatches[-1].per_element("result0")) == {1}


def record_gradient(emulator, loss, x):
    with emulator.emulated(record=True) as dispatches:
        mx.grad(loss)(x)
        return dispatches


@pytest.mark.parametrize("shape", [(5, 200), (1, 20_000)], ids=str)
def test_a_loss_reads_the_logits_once_in_each_direction(emulator, shape):
    targets = mx.arange(shape[0])
    dispatches = record_gradient(
        emulator, lambda x: ft.cross_entropy(x, targets, z_loss=0.1, reduction="none").sum(), mx.zeros(shape)
    )
    state, *_, pick, backward = dispatches
    assert len(dispatches) == 3 + (shape[0] == 1)  # one long row is split
    assert reads([state]) == reads([backward]) == reads([backward], "result0") == {1}
    assert pick.per_element("x").sum() == shape[0]
    assert efficiency(backward, "x") == efficiency(backward, "result0") == 1
    assert backward.per_element("token_weights").tolist() == [1] * shape[0]


@pytest.mark.parametrize(("length", "passes"), [(200, 1), (8200, 2), (20_000, 2)])
def test_the_gradient_of_softmax_reads_the_logits_only_to_write(emulator, length, passes):
    dispatches = record_gradient(emulator, lambda x: ft.softmax(x, softcap=9.0)[0], mx.zeros(length))
    backward = [dispatch for dispatch in dispatches if "grad" in dispatch.buffers]
    assert reads(backward) == reads(backward, "grad") == {passes}
    assert reads(backward, "logits") == {1}


LAYOUTS = [((512, 4), 1), ((64, 64), 1), ((4, 4096), 1), ((64, 256), 0), ((3, 40, 128), 1), ((2048, 16), 0)]


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
@pytest.mark.parametrize("fn", [ft.sum, ft.softmax], ids=lambda fn: fn.__name__)
def test_neighbouring_lanes_take_neighbouring_vectors(emulator, fn, shape, axis):
    dispatches, _ = record(emulator, fn, mx.zeros(shape), axis)
    streams = [(dispatches[0], "x"), *([(dispatches[-1], "result0")] if fn is ft.softmax else [])]
    for dispatch, name in streams:
        assert set(dispatch.of(name)["bytes"]) == {16}
        assert efficiency(dispatch, name) == 1
        steps = np.concatenate(
            [np.diff(lanes["offset"].astype(int)) for lanes in dispatch.instructions(name)]
        )
        assert np.mean(steps == 16) > 0.85  # the rest are where a simdgroup moves to the next row


@pytest.mark.parametrize("axis", [0, 1])
def test_vectors_survive_slicing_and_reversed_rows(emulator, axis):
    x = mx.zeros((64, 300), mx.float16)[::-2, 3:259]
    (dispatch,), _ = record(emulator, ft.sum, x, axis)
    assert set(dispatch.of("x")["bytes"]) == {8}


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(256, 512), (4096, 8), (8, 4096)], ids=str)
@pytest.mark.parametrize("fn", [ft.sum, ft.argmax, ft.softmax], ids=lambda fn: fn.__name__)
def test_a_transposed_view_is_read_coalesced(emulator, fn, shape, axis):
    dispatches, _ = record(emulator, fn, mx.zeros(shape).T, axis)
    assert {efficiency(dispatch, "x") for dispatch in dispatches if "x" in dispatch.buffers} == {1}
    assert max(dispatch.worst_bank_conflict() for dispatch in dispatches) <= 1
    assert fn is ft.softmax or reads(dispatches) == {1}


@pytest.mark.parametrize(
    ("view", "axis", "mask"),
    [
        (lambda x: x[:, :-1], 2, None),
        (lambda x: x[::-1, ::2, 3:], 2, None),
        (lambda x: x.swapaxes(0, 1), 2, None),
        (lambda x: x, 2, (4, 1, 64)),
        (lambda x: x, 1, (4, 10, 1)),
        (lambda x: x[..., 1:], 1, None),
    ],
    ids=["shifted", "sliced", "kept axes swapped", "key mask", "padding mask", "odd columns"],
)
def test_everyday_views_take_the_flat_path(emulator, view, axis, mask):
    """Only that path keeps a slice in registers."""
    x, mask = view(mx.zeros((4, 10, 64))), mask and mx.ones(mask, mx.bool_)
    (dispatch,), _ = record(emulator, ft.softmax, x, axis, mask=mask)
    assert dispatch.per_element("x").sum() == x.size


def test_the_general_path_reads_once_for_each_stage(emulator):
    (dispatch,), _ = record(
        emulator, ft.softmax, mx.zeros((4, 256)), 1, ft.Config(variant="resident", vector=1)
    )
    assert reads([dispatch]) == {3}


def test_axes_that_do_not_merge_are_still_read_as_vectors(emulator):
    (dispatch,), _ = record(emulator, ft.sum, mx.zeros((6, 10, 8, 8)), (0, 2, 3))
    assert set(dispatch.of("x")["bytes"]) == {16}


@pytest.mark.parametrize("fn", [ft.softmax, ft.log_softmax], ids=lambda fn: fn.__name__)
@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 128), 1), ((2, 4096), 1), ((2, 8192), 1), ((128, 64), 0)], ids=str
)
def test_a_resident_slice_takes_one_exponential_an_element(emulator, fn, shape, axis):
    (dispatch,), _ = record(emulator, fn, mx.zeros(shape), axis)
    assert dispatch.counts.exponentials == np.prod(shape)


@pytest.mark.parametrize(("fn", "passes"), [(ft.logsumexp, 1), (ft.entropy, 1), (ft.softmax, 2)])
def test_an_online_pass_takes_one_exponential_an_element(emulator, fn, passes):
    """The joins add a few for each thread. The logits rise, so that every step moves the maximum."""
    x = mx.arange(12_288) / 100
    (dispatch,), _ = record(emulator, fn, x, 0)
    assert 0 <= dispatch.counts.exponentials - passes * x.size <= 4 * dispatch.dispatch.threadgroup[0]


@pytest.mark.parametrize(
    ("fn", "reductions"), [(ft.sum, 1), (ft.max, 2), (ft.argmax, 3), (ft.softmax, 2), (ft.logsumexp, 4)]
)
def test_a_long_row_is_joined_in_two_levels_of_native_reductions(emulator, fn, reductions):
    (dispatch,), _ = record(emulator, fn, mx.zeros(4096), 0)
    assert (dispatch.counts.shuffles, dispatch.counts.simd_reductions) == (0, 2 * reductions * 256 // 32)


def test_a_config_can_turn_vectors_off(emulator):
    (dispatch,), _ = record(emulator, ft.sum, mx.zeros((4, 256)), 1, ft.Config(vector=1))
    assert set(dispatch.of("x")["bytes"]) == {4}


def test_a_broadcast_mask_is_read_where_it_lies(emulator):
    mask = mx.ones(64, mx.bool_)
    (dispatch,), _ = record(emulator, ft.softmax, mx.zeros((10, 64)), 1, mask=mask)
    assert dispatch.per_element("mask").tolist() == [10] * 64


@pytest.mark.parametrize("warps", [1, 2, 3, 8])
@pytest.mark.parametrize("width", [1, 2, 8, 16, 32, 64, 128])
def test_the_swizzled_tile_has_no_bank_conflicts(emulator, width, warps):
    config = ft.Config(block_kept=width, warps=warps)
    (dispatch,), _ = record(emulator, ft.var, mx.zeros((9, 4 * width + 1)), 0, config)
    assert dispatch.worst_bank_conflict() == (1 if width < 32 * warps else 0)  # one row needs no tile


def test_the_config_chooses_the_swizzle(emulator):
    x = mx.zeros((40, 128))
    assert ft.explain(ft.sum, x, 0).config.swizzle == Swizzle(3, 2, 3)
    for swizzle, conflicts in [(Swizzle(0, 0, 0), 8), (Swizzle(1, 2, 3), 4), (Swizzle(3, 2, 3), 1)]:
        (dispatch,), _ = record(emulator, ft.sum, x, 0, ft.Config(block_kept=32, warps=8, swizzle=swizzle))
        assert dispatch.worst_bank_conflict() == conflicts

"""`ft.fuse` on Metal: each variant and path, reads, bits, the limit on buffers, and MLX's transforms."""

import numpy as np
import pytest

import ferrum_triton as ft
from ferrum_triton import math as fm

mx = pytest.importorskip("mlx.core")

from .emulator import proxy  # noqa: E402
from .emulator.kernel_source import dispatches, trace  # noqa: E402

KB = 1024
SPLIT = ft.Config(variant="split", split=3)
CONFIGS = {"heuristic": None, "stream": ft.Config(variant="stream", warps=1), "split": SPLIT}

highest_place = ft.reduction(
    identity=(-np.inf, 0),
    map=lambda x, index: (x, index),
    combine=lambda a, b: (
        fm.maximum(a[0], b[0]),
        fm.where(a[0] == b[0], fm.maximum(a[1], b[1]), fm.where(a[0] > b[0], a[1], b[1])),
    ),
    finish=lambda state, count: state[1],
)


@ft.fuse
def kl(p, q, axis=-1):
    log_p, log_q = ft.log_softmax(p, axis), ft.log_softmax(q, axis)
    return ft.sum(fm.exp(log_p) * (log_p - log_q), axis)


@ft.fuse
def three_stages(x, weight, axis=-1, gain=0.5):
    centred = x - ft.mean(x, axis, keepdims=True)
    spread = ft.max(abs(centred), axis, keepdims=True)
    return ft.softmax(centred / spread * gain, axis) * weight, spread


@ft.fuse
def every_monoid(x, counts, mask, axis):
    options = {"axis": axis, "mask": mask}
    floats = (fn(x, **options) for fn in (ft.sum, ft.max, ft.min, ft.var, ft.logsumexp))
    integers = (fn(counts, **options) for fn in (ft.sum, ft.prod, ft.max, ft.argmin))
    return *floats, ft.prod(1 + x / 64, axis), *integers, ft.argmax(x, **options), highest_place(x, axis)


def normal(*shape, seed=0):
    return mx.array(np.random.default_rng(seed).normal(size=shape).astype(np.float32))


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def in_float64(function, *arguments):
    """On the portable path."""

    def widened(each):
        is_float = isinstance(each, mx.array) and mx.issubdtype(each.dtype, mx.floating)
        return each.astype(mx.float64) if is_float else each

    with pytest.MonkeyPatch.context() as patch, ft.use_config(None), mx.stream(mx.cpu):
        patch.setenv("FERRUM_BACKEND", "cpu")
        return [np.array(each) for each in as_list(function(*map(widened, arguments)))]


def check(function, *arguments):
    for actual, wanted in zip(as_list(function(*arguments)), in_float64(function, *arguments), strict=True):
        assert actual.shape == wanted.shape
        if wanted.dtype.kind == "f":
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(np.array(actual), wanted, rtol=1e-5, atol=1e-5 * size)
        else:
            np.testing.assert_array_equal(np.array(actual), wanted)


def bits(array):
    return np.array(array).view(np.uint32)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_stages_on_both_paths(metal, config):
    x = normal(6, 5, 301)
    with ft.use_config(config):
        check(three_stages, x, normal(301))
        check(three_stages, x[:, ::-1, ::2], normal(302)[::2])
        check(three_stages, normal(301, 6).T, normal(301))
        check(three_stages, x[0, :2, :3], normal(3))


@pytest.mark.parametrize("config", [None, SPLIT], ids=["heuristic", "split"])
def test_stages_down_columns(metal, config):
    with ft.use_config(config):
        check(three_stages, normal(3, 70, 45), normal(70, 1), 1)
        check(three_stages, normal(3, 45, 70).swapaxes(1, 2), normal(70, 1), 1)


@pytest.mark.parametrize("config", [None, SPLIT], ids=["heuristic", "split"])
def test_every_monoid_in_one_stage(metal, config):
    x, counts = np.array(normal(5, 333)), (normal(5, 333, seed=1) * 9).astype(mx.int16) | 1
    mask = np.array(normal(5, 333, seed=2) > 0)
    mask[1], mask[2, 7], x[3] = False, True, -np.inf
    with ft.use_config(config):
        check(every_monoid, mx.array(x), counts, mx.array(mask), 1)
        check(every_monoid, mx.array(x.T.copy()).T, counts, mx.array(mask), 1)


def test_a_nan_spoils_a_logsumexp_whatever_is_beside_it(metal):
    x = mx.array([[np.nan, np.inf, 0], [np.nan, -np.inf, -np.inf], [np.inf, 0, 1], [-np.inf] * 3])
    result = ft.fuse(lambda x: ft.logsumexp(x, axis=1))(x)
    np.testing.assert_array_equal(np.array(result), [np.nan, np.nan, np.inf, -np.inf])


def test_a_long_sum_has_the_bits_of_the_built_in(metal):
    x = normal(1, 32 * 4 * 2100 + 5) + 1
    with ft.use_config(CONFIGS["stream"]):
        assert bits(ft.fuse(lambda x: ft.sum(x, axis=1))(x)) == bits(ft.sum(x, axis=1))


def test_indexes_numbers_and_casts(metal):
    @ft.fuse
    def causal(x, slope):
        ahead = fm.indices(x, -1) - fm.indices(x, -2)
        weights = ft.softmax(x + slope * ahead, mask=ahead <= 0)
        return weights, (x * 64).astype("int8") + ahead, (x.astype("bfloat16") - x).astype("float32")

    for x in (normal(2, 9, 37), normal(37, 9, 2).T):
        check(causal, x, 0.25)


def test_a_pass_with_no_array_along_its_slices(metal):
    check(ft.fuse(lambda x, y: x * y), mx.array(3.0), mx.array(0.5))
    check(ft.fuse(lambda x: ft.sum(fm.indices(x, 1) * fm.indices(x, 0), axis=1)), normal(3, 50))


def test_a_number_keeps_the_sign_of_its_zero(metal):
    divide = ft.fuse(lambda x, by: x / by)
    assert [divide(mx.ones(n), by)[0].item() for n, by in [(9, 0.0), (10, -0.0)]] == [np.inf, -np.inf]


def test_the_composed_functions_keep_their_digits(metal):
    size = np.concatenate([np.geomspace(1e-30, 80, 400), np.arange(0.5, 9), [0, 200, 1e30, np.inf, np.nan]])
    x = np.concatenate([size, -size]).astype(np.float32)
    fused = ft.fuse(
        lambda x: (fm.expm1(x), fm.sigmoid(x), fm.logaddexp(x, 0), fm.logaddexp(x, x), fm.round(x))
    )
    with np.errstate(all="ignore"):
        x64 = x.astype(np.float64)
        exact = np.expm1(x64), 1 / (1 + np.exp(-x64)), np.logaddexp(x64, 0), x64 + np.log(2), np.rint(x64)
        for actual, wanted in zip(fused(mx.array(x)), exact, strict=True):
            np.testing.assert_allclose(np.array(actual), wanted.astype(np.float32), rtol=1e-6)


def reads(emulator, function, *arguments):
    """How often any element of the first two arrays is read."""
    with emulator.emulated(record=True) as recorded:
        function(*arguments)
    counts = (sum(each.per_element(name) for each in recorded) for name in ("x", "input1"))
    return [set(each.tolist()) for each in counts]


@pytest.mark.parametrize(
    ("shape", "kernels", "passes"),
    [
        ((70, 5), ("fused_resident_rows",), 1),
        ((2, 4093), ("fused_resident_rows",), 1),
        ((2, 8192), ("fused_resident_rows",), 1),
        ((2, 8193), ("fused_stream_rows",), 2),
        ((1, 40_001), ("fused_partial_rows", "fused_partial_rows", "fused_split_rows"), 2),
    ],
    ids=str,
)
def test_a_slice_is_read_once_if_it_fits_and_else_once_a_stage(emulator, shape, kernels, passes):
    p, q = normal(*shape), normal(*shape, seed=1)
    assert ft.explain(kl, p, q).kernels == kernels
    assert reads(emulator, kl, p, q) == [{passes}, {passes}]


def test_columns_are_read_once_through_three_stages(emulator):
    assert reads(emulator, three_stages, normal(3, 70, 45), normal(70, 1), 1)[0] == {1}


def test_a_weight_along_only_some_reduced_axes_leaves_x_on_the_flat_path(emulator):
    x, weight = normal(3, 6, 50), normal(6, 1)
    assert reads(emulator, three_stages, x, weight, (1, 2))[0] == {1}
    with emulator.emulated():
        check(three_stages, x, weight, (1, 2))


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_elements_that_need_no_state_are_written_as_they_are_folded(emulator, config):
    added = ft.fuse(lambda x, y: (x + y, ft.norm(x + y, axis=-1)))
    with ft.use_config(config):
        assert reads(emulator, added, normal(3, 500), normal(3, 500)) == [{1}, {1}]
        with emulator.emulated():
            check(added, normal(3, 500), normal(3, 500, seed=1))


def test_more_than_the_registers_hold_is_streamed(metal_backend):
    mixed = ft.fuse(lambda *xs: sum(xs) / ft.sum(sum(xs), axis=-1, keepdims=True))
    assert ft.explain(mixed, *[mx.zeros((2, 8192))] * 3).kernels == ("fused_resident_rows",)
    assert ft.explain(mixed, *[mx.zeros((2, 8192))] * 4).kernels == ("fused_stream_rows",)


@pytest.mark.parametrize("ieee", [False, True], ids=["fused and flushed", "ieee"])
def test_a_product_is_rounded_before_it_is_added(emulator, ieee):
    a, b, c = (normal(4, 99, seed=seed) for seed in range(3))
    largest = ft.fuse(lambda a, b, c: ft.max(a * b + c, axis=-1))
    rounded = np.array(a) * np.array(b) + np.array(c)
    with emulator.emulated(ieee=ieee):
        assert (bits(largest(a, b, c)) == bits(rounded.max(-1))).all()
        gradient = mx.grad(lambda c: largest(a, b, c).sum())(c)
    assert (np.array(gradient) == (rounded == rounded.max(-1, keepdims=True))).all()


def test_a_compiler_that_fuses_across_statements_is_told_not_to(emulator):
    with emulator.full_names():
        (kernel,) = dispatches(trace(ft.fuse(lambda a, b: a * b + a), mx.zeros(99), mx.zeros(99)))
    assert proxy.multiply_adds(kernel.source) == 0
    assert proxy.multiply_adds(kernel.source.replace("contract(off)", "contract(fast)")) > 0


@pytest.mark.parametrize("length", [700, 20_000])
def test_an_invariant_slice_has_the_same_bits_in_any_company(metal, length):
    x, weight = normal(3, length), normal(length)
    alone = ft.fuse(lambda x, weight, axis=-1: ft.sum(x * weight, axis))

    @ft.fuse
    def among_others(x, weight):
        total = ft.sum(x * weight, axis=-1, keepdims=True)
        return total, x / total, ft.argmax(x, axis=-1)

    with ft.batch_invariant():
        wanted = bits(alone(x, weight))
        assert (bits(alone(x[1:2], weight)) == wanted[1]).all()
        assert (bits(alone(x, mx.tile(weight, (3, 1)))) == wanted).all()
        assert (bits(alone(mx.contiguous(x.T), weight[:, None], 0)) == wanted).all()
        assert (bits(among_others(x, weight)[0])[:, 0] == wanted).all()


@pytest.mark.parametrize(("count", "config"), [(6, None), (30, None), (30, SPLIT)])
def test_more_arrays_than_metal_has_buffers(metal, count, config):
    """The backward takes the eight arrays, and a gradient for each of the results."""

    @ft.fuse
    def many(a, b, c, d, e, f, weight, gain):
        mixed = ft.softmax(a * b + c * d + e * f + weight * gain, axis=-1)
        slices = (ft.sum(mixed * (a + n), axis=-1) for n in range(count // 3))
        return *(mixed * (b + n) for n in range(count)), *slices

    arrays = [*(normal(37, 3, seed=seed).T for seed in range(6)), normal(37), normal(3, 1)]

    def pulled(*arrays):
        results = many(*arrays)
        return *results, mx.vjp(many, arrays, results)[1][0]

    with ft.use_config(config):
        check(pulled, *arrays)


def test_bundles_hold_any_types(metal):
    dtypes = [mx.bool_, mx.int8, mx.uint8, mx.int16, mx.bfloat16, mx.float16, mx.int32, mx.int64]
    arrays = [(normal(2, 3 if n < 4 else 1, seed=n) > 0).astype(dtype) for n, dtype in enumerate(dtypes)]
    fused = ft.fuse(lambda *xs: tuple((sum(xs) * n).astype(x.dtype) for n in (1, 2, 3) for x in xs))
    total = sum(each.astype(mx.float32) for each in arrays)
    wanted = [(total * n).astype(dtype) for n in (1, 2, 3) for dtype in dtypes]
    for actual, each in zip(fused(*arrays), wanted, strict=True):
        assert actual.dtype == each.dtype
        assert mx.array_equal(actual, each)


def loss(x, weight, bias):
    return kl(ft.layer_norm(x, weight, bias), x).sum()


@pytest.mark.parametrize(
    "transformed",
    [
        mx.grad(loss, (0, 1, 2)),
        lambda x, weight, bias: mx.jvp(loss, [x, weight, bias], [x * x, bias, weight])[1],
        mx.vmap(mx.grad(loss, 1), (0, None, None)),
    ],
    ids=["grad", "jvp", "vmap of grad"],
)
def test_mlx_transforms(metal, transformed):
    check(transformed, normal(3, 4, 50), normal(50, seed=1), normal(50, seed=2))


def test_a_compiled_call_holds_our_kernel_and_copies_nothing(metal_backend):
    primitives = trace(mx.compile(lambda x, w: ft.rms_norm(x[:, ::-2], w)), mx.zeros((4, 100)), mx.zeros(50))
    (kernel,) = dispatches(primitives)
    assert {each.name for each in primitives} <= {
        "CustomKernel",
        "Broadcast",
        "Slice",
        "Reshape",
        "ExpandDims",
    }
    assert kernel.name.startswith("custom_kernel_ferrum_fused_resident_rows")
    assert not kernel.copies_inputs


def test_shapes_and_numbers_are_not_part_of_the_source(metal_backend):
    def source(shape, eps):
        arrays = mx.zeros(shape), mx.zeros(shape[-1])
        return dispatches(trace(lambda x, weight: ft.rms_norm(x, weight, eps=eps), *arrays))[0].source

    assert source((4, 100), 1e-6) == source((3, 5, 999), 0.5)


def test_a_resident_kernel_is_small_and_stays_in_registers(emulator):
    x, weight = mx.zeros((8, 8192), mx.bfloat16), mx.zeros(8192, mx.bfloat16)
    (kernel,) = dispatches(trace(ft.layer_norm, x, weight, weight))
    footprint = proxy.footprint(kernel.source)
    assert len(kernel.source) <= 15 * KB
    assert footprint.code_bytes <= 24 * KB
    assert footprint.stack_bytes == footprint.calls == 0


def test_the_source_is_that_of_the_kernel(emulator):
    x = np.zeros((4, 100), np.float32)
    source = kl.source("metal", x, x)
    with emulator.full_names():
        (kernel,) = dispatches(trace(kl, mx.array(x), mx.array(x)))
    statements = [line for line in source.splitlines() if line.endswith(";")]
    assert len(statements) > 20
    assert all("".join(line.split()) in "".join(kernel.source.split()) for line in statements)
    with pytest.raises(ValueError, match="Metal has no float64"):
        kl.source("metal", x.astype(np.float64), x)

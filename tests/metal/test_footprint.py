"""The size of what MLX is handed, and of what the proxy compiler makes of it."""

import pytest

import ferrum_triton as ft

from ..contract.functions import REDUCTIONS, SOFTMAXES, each

mx = pytest.importorskip("mlx.core")

from metal_mlx.minify import compact, shorten  # noqa: E402

from .emulator import proxy  # noqa: E402

KB = 1024


def sources(emulator, function, shape, dtype=mx.float32):
    return [each.source for each in emulator.dispatches(emulator.trace(function, mx.zeros(shape, dtype)))]


def with_every_option(x, axis=-1):
    return ft.log_softmax(x, axis, scale=x.max(axis, keepdims=True), softcap=30.0, mask=x > 0)


@each(*REDUCTIONS, *SOFTMAXES, with_every_option)
def test_a_kernel_is_at_most_15_kb_of_source(emulator, fn):
    for shape, axis in [((8, 8192), 1), ((256, 64), 0), ((2, 10**6), 1)]:
        for source in sources(emulator, lambda x, axis=axis: fn(x, axis), shape, mx.bfloat16):
            assert len(source) <= 15 * KB
            assert "//" not in source


def test_top_k_is_one_kernel_that_keeps_its_states_in_registers(emulator):
    (source,) = sources(emulator, lambda x: ft.topk_logprobs(x, 64, mask=x > 0)[0], (8, 151936), mx.bfloat16)
    footprint = proxy.footprint(source)
    assert len(source) <= 15 * KB
    assert footprint.stack_bytes == footprint.calls == 0


def test_the_resident_softmax_leaves_room_for_a_full_core(emulator):
    (source,) = sources(emulator, ft.softmax, (8, 4096))
    footprint = proxy.footprint(source)
    assert footprint.registers <= 48
    assert footprint.stack_bytes == footprint.calls == 0


def test_the_largest_kernel_is_at_most_24_kb_of_code(emulator):
    (source,) = sources(emulator, with_every_option, (8, 8192), mx.bfloat16)
    assert proxy.footprint(source).code_bytes <= 24 * KB


def test_no_loop_of_the_flat_path_divides(emulator):
    with emulator.full_names():
        (source,) = sources(emulator, lambda x: ft.var(x, 1), (8, 100, 64))
    flat = proxy.flat_path(source)
    assert proxy.divisions_in_loops(flat) == 0
    assert (
        proxy.divisions_in_loops(flat.replace("rest=quotient(index,axis)", "rest=index/Index(axis.size)")) > 0
    )


def test_minifying_keeps_operators_numbers_and_metals_names_apart():
    code = compact("float top = a - -b + 1.5e-8f;\nfor (;;) { out[0] = metal::precise::log(top & &c); }")
    assert code == "float top=a- -b+1.5e-8f;\nfor(;;){out[0]=metal::precise::log(top& &c);}\n"
    assert shorten("", code, frozenset({"out", "a"})) == (
        "",
        "float b=a- -c+1.5e-8f;\nfor(;;){out[0]=metal::precise::log(b& &d);}\n",
    )

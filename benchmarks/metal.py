"""What can be measured of the Metal kernels with no Apple GPU, beside MLX's own and the targets.

Run it from the repository's root, as `python -m benchmarks.metal`. Code size, registers and divisions come
from the proxy compiler, which docs/metal.md describes and which needs x86-64 Linux. Host time is for
adding a call to MLX's graph, and nothing is evaluated.
"""

import argparse
import os
import time
from functools import partial
from itertools import product
from unittest import mock

import mlx.core as mx
import mlx.nn

import ferrum_triton as ft
from tests.metal import gpu

KB = 1024
LAYOUTS = [((64, 4096), 1), ((64, 8192), 1), ((4096, 12_288), 1), ((2, 10**6), 1)]
LAYOUTS += [((rows, columns), 0) for rows in (128, 256, 300, 4096) for columns in (4096, 4097)]

# MLX's kernels are templates that expect these from its utils.h, which the proxy cannot compile.
PEER = """
#define SOFTMAX_N_READS 4
template <typename T> struct Limits {{ static constexpr constant T min = -INFINITY, finite_min = -3.4e38f; }};
template <typename T, typename U> METAL_FUNC T ceildiv(T a, U b) {{ return (a + b - 1) / b; }}
using precise::log;
{header}
[[kernel]] void peer(const device float* x [[buffer(0)]], device float* y [[buffer(1)]],
    constant int& size [[buffer(2)]], uint row [[threadgroup_position_in_grid]],
    uint index [[thread_index_in_threadgroup]], uint threads [[threads_per_threadgroup]],
    uint lane [[thread_index_in_simdgroup]], uint simd [[simdgroup_index_in_threadgroup]]) {{
  {name}<float>(x, y, size, row, index, {threads} lane, simd);
}}
"""


def with_options(fn, x, axis, mask=False, softcap=None):
    options = {"mask": x > 0} if mask else {}
    if softcap:
        options |= {"softcap": softcap, "scale": x.max(axis, keepdims=True)}
    return fn(x, axis, **options)


def loss(x, axis):
    with mock.patch.object(mx, "contiguous", mx.array):  # which MLX cannot export
        return ft.cross_entropy(x, mx.zeros(x.shape[:-1], mx.int32), label_smoothing=0.1, softcap=30.0)


@ft.fuse
def kl(p, q, axis):
    log_p, log_q = ft.log_softmax(p, axis), ft.log_softmax(q, axis)
    return ft.sum(ft.math.exp(log_p) * (log_p - log_q), axis)


def plain_kl(p, q):
    log_p, log_q = mlx.nn.log_softmax(p), mlx.nn.log_softmax(q)
    return mx.sum(mx.exp(log_p) * (log_p - log_q), -1)


FUSED = {
    "rms_norm": lambda x, axis: ft.rms_norm(x, x[0], axis),
    "layer_norm": lambda x, axis: ft.layer_norm(x, x[0], x[1], axis),
    "fused KL of two arrays": lambda x, axis: kl(x, x[::-1], axis),
}


def forward_calls(every):
    """A label, a function of x and the axis, and x's type. Unless `every`, only the longest of each kind."""
    options = list(product((False, True), (None, 30.0))) if every else [(True, 30.0)]
    for fn, (mask, cap) in product((ft.softmax, ft.log_softmax) if every else (ft.log_softmax,), options):
        label = fn.__name__ + ", masked" * mask + ", capped" * bool(cap)
        yield label, partial(with_options, fn, mask=mask, softcap=cap), mx.bfloat16
    yield "var_mean", ft.var_mean, mx.int64
    if every:
        for fn in (ft.sum, ft.prod, ft.max, ft.argmax, ft.var_mean, ft.norm, ft.logsumexp, ft.entropy):
            yield fn.__name__, fn, mx.bfloat16
        yield "mean, masked", partial(with_options, ft.mean, mask=True), mx.bfloat16
        yield "argmax", ft.argmax, mx.int64
        yield "cross_entropy, smoothed, capped", loss, mx.bfloat16


def footprints(every):
    from tests.metal import emulator
    from tests.metal.emulator import proxy, toolchain

    def row(label, source, flat=None, handed=None):
        code, registers, stack, calls = proxy.footprint(source)
        flat_code = proxy.footprint(flat).code_bytes if flat else code
        divisions = proxy.divisions_in_loops(flat or source)
        size = f"{len(handed) / KB:.1f}" if handed else ""
        print(
            f"| {label} | {code / KB:.1f} | {flat_code / KB:.1f} | {registers} | {divisions} | {size} |",
            flush=True,
        )
        return code, divisions, len(handed or ""), stack + calls

    seen = {}

    def ours(label, function, dtype, shape, axis):
        def traced():
            return emulator.dispatches(emulator.trace(lambda x: function(x, axis), mx.zeros(shape, dtype)))

        with emulator.full_names():
            readable = traced()
        for handed, full in zip(traced(), readable, strict=True):
            if full.source not in seen:
                kernel = full.name.removeprefix("custom_kernel_ferrum_").split("_")
                name = "_".join(kernel[: next(i for i, word in enumerate(kernel) if len(word) == 12)])
                case = f"{label}, {str(dtype).split('.')[-1]} {list(shape)}: `{name}`"
                seen[full.source] = row(case, full.source, proxy.flat_path(full.source), handed.source)

    def peer(file, name):
        header = (toolchain.mlx_include() / "mlx/backend/metal/kernels" / file).read_text()
        threads = "threads," if name.endswith("looped") else ""
        source = PEER.format(header=header.replace("[[kernel]]", "METAL_FUNC"), name=name, threads=threads)
        row(f"MLX's `{name}`", source)

    print("| kernel | code, KB | its flat path | registers | divisions in that path's loops | source, KB |")
    print("|---|--:|--:|--:|--:|--:|")
    print("| target | 24 | | 48, resident softmax | 0 | 15 |")
    ours("softmax", ft.softmax, mx.float32, (64, 4096), 1)
    peer("softmax.h", "softmax_single_row")
    ours("softmax", ft.softmax, mx.float32, (64, 8192), 1)
    ours("softmax", ft.softmax, mx.float32, (4096, 12_288), 1)
    peer("softmax.h", "softmax_looped")
    ours("logsumexp", ft.logsumexp, mx.float32, (4096, 12_288), 1)
    peer("logsumexp.h", "logsumexp_looped")
    ours("sum", ft.sum, mx.float32, (64, 4096), 1)
    for (label, function), width in product(FUSED.items(), (4096, 8192, 12_288)):
        ours(label, function, mx.float32, (4096, width), 1)
    for (label, function, dtype), (shape, axis) in product(forward_calls(every), LAYOUTS):
        if every or shape in ((64, 8192), (256, 4096)):
            ours(label, function, dtype, shape, axis)
    code, divisions, source, faults = map(max, zip(*seen.values(), strict=True))
    print(f"| the most of these {len(seen)} | {code / KB:.1f} | | | {divisions} | {source / KB:.1f} |")
    print("\nSome kernel has a stack or a call.\n" if faults else "\nNone has a stack or a call.\n")


def microseconds(function, calls=200, repeats=50):
    """The best mean of several runs, since other work on the machine only ever adds time."""

    def run():
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls * 1e6

    return min(run() for _ in range(repeats))


def host_times():
    x, weight, targets = mx.zeros((64, 4096)), mx.zeros(4096), mx.zeros(64, mx.int32)
    mx.eval(x, weight, targets)
    kernel = mx.fast.metal_kernel("empty", ["x"], ["y"], "y[0] = x[0];")
    sizes = {"grid": (1, 1, 1), "threadgroup": (1, 1, 1), "output_shapes": [(1,)], "output_dtypes": [x.dtype]}
    cases = {
        "softmax": (20, lambda: ft.softmax(x), lambda: mx.softmax(x, -1)),
        "sum": (20, lambda: ft.sum(x, -1), lambda: mx.sum(x, -1)),
        "cross_entropy": (
            50,
            lambda: ft.cross_entropy(x, targets),
            lambda: mlx.nn.losses.cross_entropy(x, targets, reduction="mean"),
        ),
        "rms_norm": ("", lambda: ft.rms_norm(x, weight), lambda: mx.fast.rms_norm(x, weight, 1e-6)),
        "layer_norm": (
            "",
            lambda: ft.layer_norm(x, weight, weight),
            lambda: mx.fast.layer_norm(x, weight, weight, 1e-5),
        ),
        "kl": ("", lambda: kl(x, x, -1), lambda: plain_kl(x, x)),
    }

    def report(unused=None):
        print("| host time, µs | target | ours | MLX's own |\n|---|--:|--:|--:|")
        for name, (target, *functions) in cases.items():
            ours, theirs = map(microseconds, functions)
            print(f"| `{name}` | {target} | {ours:.1f} | {theirs:.1f} |")
        floor = microseconds(lambda: kernel(inputs=[x], **sizes))
        print(f"| an empty `mx.fast.metal_kernel` | | | {floor:.1f} |")
        return unused

    if gpu.is_real():
        return report()
    # Without Metal, MLX takes a kernel only while it exports. The library is told that it is on a Mac.
    mx.metal.is_available = lambda: True
    mx.device_info = lambda device: {"device_name": "Apple M1"}
    return mx.export_function(lambda event: None, report, mx.ones(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", action="store_true", help="every kind of forward kernel; takes minutes")
    parser.add_argument("--host", action="store_true", help="host times alone")
    options = parser.parse_args()
    os.environ["FERRUM_BACKEND"] = "metal"
    if reason := gpu.emulator_unavailable():
        print(f"No proxy figures: {reason}.\n")
    elif not options.host:
        footprints(options.every)
    host_times()


if __name__ == "__main__":
    main()

"""What MLX's graph holds after a call. Nothing runs here, so these need no GPU and no emulator."""

import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ferrum_triton as ft

from ..contract.functions import MASKED, REDUCTIONS, SOFTMAXES, each

mx = pytest.importorskip("mlx.core")

import metal_mlx  # noqa: E402

from .emulator.kernel_source import dispatches, trace  # noqa: E402

pytestmark = pytest.mark.usefixtures("metal_backend")

VIEWS = {"Broadcast", "Slice", "Squeeze", "Transpose"}


def assert_only_our_kernels(function, *arrays, kernels):
    primitives = trace(function, *arrays)
    assert {primitive.name for primitive in primitives} - VIEWS == {"CustomKernel"}
    names = [dispatch.name for dispatch in dispatches(primitives)]
    assert [re.match(r"custom_kernel_ferrum_(\w+?)_[0-9a-f]{12}", name)[1] for name in names] == list(kernels)
    assert not any(dispatch.copies_inputs for dispatch in dispatches(primitives))


@each(*REDUCTIONS, *SOFTMAXES)
@pytest.mark.parametrize(
    ("shape", "axis"), [((3,), 0), ((50, 70), 0), ((50, 70), 1), ((2, 10**6), 1)], ids=str
)
def test_a_trace_holds_our_kernels_and_no_mlx_op(fn, shape, axis):
    x = mx.zeros(shape, mx.bfloat16)
    assert_only_our_kernels(lambda x: fn(x[::-1], axis), x, kernels=ft.explain(fn, x, axis).kernels)


@each(*MASKED, *SOFTMAXES)
def test_options_are_fused(fn):
    def call(x, mask, scale):
        options = {"scale": scale, "softcap": 30.0} if fn in SOFTMAXES else {}
        return fn(x.T, 1, mask=mask, **options)

    arrays = mx.zeros((70, 50), mx.float16), mx.ones(70, mx.bool_), mx.ones((50, 1), mx.int32)
    assert_only_our_kernels(call, *arrays, kernels=ft.explain(fn, arrays[0].T, 1).kernels)


def test_out_is_rebound_to_the_kernels_result():
    x = mx.zeros((5, 70))
    assert_only_our_kernels(lambda x: ft.softmax(x, out=x), x, kernels=["softmax_resident_rows"])


def under_compile(function, *calls, **options):
    """The primitives of each call's graph. MLX compiles only for inputs that are not being traced."""
    compiled, graphs = mx.compile(function, **options), []

    def draw(unused):
        for x in calls:
            mx.export_to_dot(drawing := io.StringIO(), compiled(x))
            graphs.append(re.findall(r'label ="(\w+)"', drawing.getvalue()))
        return unused

    mx.eval(calls)
    trace(draw, mx.ones(1))
    return graphs


def test_mx_compile_reuses_the_kernels_and_fuses_around_them():
    traces = []

    def function(x):
        traces.append(x.shape)
        return ft.softmax(mx.exp(-x), -1, mask=mx.abs(x[0]) > x[1])

    first, second = under_compile(function, mx.zeros((2, 10**6)), mx.ones((2, 10**6)))
    assert len(traces) == 1
    assert first == second
    assert first.count("CustomKernel") == 2
    assert "Broadcast" in first  # the mask is still a view
    assert any(name.startswith("Compiled") for name in first)


def test_shapeless_compilation_raises_rather_than_reuses_a_grid():
    with pytest.raises(ValueError, match="cannot infer output shapes"):
        under_compile(lambda x: ft.sum(x, 1), mx.ones((400, 100)), mx.ones((2, 100)), shapeless=True)


def test_a_call_evaluates_nothing():
    """Evaluating this input would need four terabytes."""
    x = mx.broadcast_to(mx.array(1.0), (2**20, 2**20)) + 1
    (kernel,) = dispatches(trace(lambda: ft.sum(x, 1)))
    assert "reduce_rows" in kernel.name


def test_shapes_and_numbers_are_not_part_of_the_source():
    def call(x):
        return [
            ft.log_softmax(x[:rows, : 1025 + rows], scale=1 / rows, softcap=float(rows))
            for rows in range(1, 65)
        ] + [ft.var(x, 1, correction=correction) for correction in (0, 1, 2.5)]

    kernels = dispatches(trace(call, mx.zeros((64, 1100))))
    assert len(kernels) == 67
    assert len({kernel.source for kernel in kernels}) == len({kernel.name for kernel in kernels}) == 2


def test_gradients_raise_rather_than_vanish():
    with pytest.raises((ValueError, RuntimeError, NotImplementedError)):
        trace(mx.grad(lambda x: ft.sum(x)), mx.ones(10))


def test_our_names_do_not_clash_with_those_that_mlx_puts_before_a_kernel():
    def declared(source):
        pattern = r"^(?:struct|union|using|#define|(?:inline|METAL_FUNC) [^(\n]*(?= \w+\()) (\w+)"
        return set(re.findall(pattern, source, re.M))

    folder = Path(mx.__file__).parent / "include/mlx/backend/metal/kernels"
    theirs = "".join((folder / name).read_text() for name in ("utils.h", "complex.h", "defines.h", "bf16.h"))
    assert {"Limits", "log1p"} <= declared(theirs)
    assert {"Softmax", "locate"} <= declared(metal_mlx.header())
    assert not declared(theirs) & declared(metal_mlx.header())


def test_metal_mlx_does_not_import_ferrum_triton():
    code = "import sys, metal_mlx.pipeline; sys.exit('ferrum_triton' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(metal_mlx.__file__).parents[1])

"""What MLX's graph holds after a call. Nothing runs here, so these need no GPU and no emulator."""

import io
import re
from pathlib import Path
from unittest import mock

import pytest

import ferrum_triton as ft

from ..contract.functions import REDUCTIONS, SOFTMAXES, each

mx = pytest.importorskip("mlx.core")

import metal_mlx  # noqa: E402
from metal_mlx import launch, operands  # noqa: E402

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


@each(*REDUCTIONS, *SOFTMAXES)
def test_options_are_fused(fn):
    def call(x, mask, scale):
        options = {"scale": scale, "softcap": 30.0} if fn in SOFTMAXES else {}
        return fn(x.T, 1, mask=mask, **options)

    arrays = mx.zeros((70, 50), mx.float16), mx.ones(70, mx.bool_), mx.ones((50, 1), mx.int32)
    assert_only_our_kernels(call, *arrays, kernels=ft.explain(fn, arrays[0].T, 1).kernels)


def test_out_is_rebound_to_the_kernels_result():
    x = mx.zeros((5, 70))
    assert_only_our_kernels(lambda x: ft.softmax(x, out=x), x, kernels=["softmax_resident_rows"])


def graphs_of(function, *calls):
    """The primitives of each call's graph. MLX compiles only for inputs that are not being traced."""
    graphs = []

    def draw(unused):
        for x in calls:
            mx.export_to_dot(drawing := io.StringIO(), function(x))
            graphs.append(re.findall(r'label ="(\w+)"', drawing.getvalue()))
        return unused

    mx.eval(calls)
    with mock.patch("ferrum_triton.integrations.mlx.route.is_exporting", return_value=False):  # as on a Mac
        trace(draw, mx.ones(1))
    return graphs


def test_mx_compile_reuses_the_kernels_and_fuses_around_them():
    traces = []

    def function(x):
        traces.append(x.shape)
        return ft.softmax(mx.exp(-x), -1, mask=mx.abs(x[0]) > x[1])

    first, second = graphs_of(mx.compile(function), mx.zeros((2, 10**6)), mx.ones((2, 10**6)))
    assert len(traces) == 1
    assert first == second
    assert first.count("CustomKernel") == 2
    assert "Broadcast" in first  # the mask is still a view
    assert any(name.startswith("Compiled") for name in first)


def test_shapeless_compilation_raises_rather_than_reuses_a_grid():
    with pytest.raises(ValueError, match="cannot infer output shapes"):
        graphs_of(mx.compile(lambda x: ft.sum(x, 1), shapeless=True), mx.ones((400, 100)), mx.ones((2, 100)))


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


def test_a_repeated_call_makes_no_array_and_no_kernel():
    def call(x):
        first = ft.softmax(x, scale=0.5)
        with (
            mock.patch.object(mx.fast, "metal_kernel") as kernel,
            mock.patch.object(operands, "mx") as arrays,
            mock.patch.object(launch, "mx", arrays),
        ):
            second = ft.softmax(first, scale=0.5)
        assert not kernel.mock_calls + arrays.mock_calls
        return second

    assert len(dispatches(trace(call, mx.zeros((2, 10**6))))) == 4


def test_a_loss_is_three_kernels():
    x, ids = mx.zeros((4, 9, 1000), mx.bfloat16), mx.array([list(range(9))] * 4)
    (graph,) = graphs_of(lambda x: ft.cross_entropy(x[:, :-1], ids[:, 1:]), x)
    assert graph.count("CustomKernel") == 3  # the state, the pick and the mean
    assert graph.count("Contiguous") == 3  # of the targets, top and log_sum, and never of x
    wrappers = {"CustomTransforms", "StopGradient", "ExpandDims", "Reshape"}
    assert set(graph) - VIEWS - wrappers == {"CustomKernel", "Contiguous"}


LOSSES = {
    "softmax": (lambda x: ft.softmax(x, scale=mx.full((4, 1), 0.5), softcap=9.0)[0, 0], 2),
    "logsumexp": (lambda x: ft.logsumexp(x, -1)[0], 3),
    "entropy": (lambda x: ft.entropy(x)[0], 2),
    "token_logprobs": (lambda x: ft.token_logprobs(x, mx.arange(4))[0], 3),
}


@pytest.mark.parametrize(("loss", "kernels"), LOSSES.values(), ids=LOSSES)
def test_a_first_gradient_is_fused_however_it_is_taken(loss, kernels):
    """The composite rules would show as an exponential, a cap or a sum among MLX's own ops."""
    gradient, x = mx.value_and_grad(loss), mx.zeros((4, 100))
    ways = [(gradient, x), (mx.compile(gradient), x), (mx.vmap(gradient), mx.zeros((2, 4, 100)))]
    for function, argument in ways:
        (graph,) = graphs_of(lambda x, function=function: mx.depends(*function(x)), argument)
        assert graph.count("CustomKernel") == kernels
        assert not re.search("Exp(?!and)|Tanh|Sum", " ".join(graph))


@pytest.mark.parametrize("loss", [loss for loss, _ in LOSSES.values()], ids=LOSSES)
def test_no_transform_reaches_a_kernel(loss):
    """MLX raises where one does. The emulator cannot show that, as it leaves no kernel in the graph."""

    def curvature(x):
        along = mx.jvp(mx.grad(loss), [x], [x])[1][0]
        return along + mx.grad(lambda x: mx.grad(loss)(x).square().sum())(x)

    (graph,) = graphs_of(mx.vmap(curvature), mx.zeros((2, 4, 100)))
    assert "CustomKernel" in graph


def test_our_names_do_not_clash_with_those_that_mlx_puts_before_a_kernel():
    def declared(source):
        pattern = r"^(?:struct|union|using|#define|(?:inline|METAL_FUNC) [^(\n]*(?= \w+\()) (\w+)"
        return set(re.findall(pattern, source, re.M))

    folder = Path(mx.__file__).parent / "include/mlx/backend/metal/kernels"
    theirs = "".join((folder / name).read_text() for name in ("utils.h", "complex.h", "defines.h", "bf16.h"))
    assert {"Limits", "log1p"} <= declared(theirs)
    ours = declared("".join(path.read_text() for path in Path(metal_mlx.__file__).parent.glob("kernels/*.h")))
    assert {"Softmax", "quotient"} <= ours
    assert not declared(theirs) & ours

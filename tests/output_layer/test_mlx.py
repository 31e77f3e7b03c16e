"""Results, gradients and costs on MLX."""

import io

import numpy as np
import pytest

import ferrum_triton as ft

from ..targets import all_targets
from .cases import CASES, each_case, upstream

mx = pytest.importorskip("mlx.core")

from ferrum_triton.ops.linear import mlx_route  # noqa: E402


def arrays_of(case):
    return {name: mx.array(array) for name, array in case.arrays.items()}


def outcome(case, function):
    """The results, and then the gradients."""
    arrays = arrays_of(case)

    def objective(leaves):
        results = function(**{**arrays, **leaves})
        terms = (each * mx.array(upstream(each.shape, at), each.dtype) for at, each in enumerate(results))
        return sum(term.sum() for term in terms), results

    (_, results), gradients = mx.value_and_grad(objective)({name: arrays[name] for name in case.leaves})
    return [*results, *(gradients[name] for name in case.leaves)]


def assert_matches(actual, wanted):
    for ours, whole in zip(actual, wanted, strict=True):
        np.testing.assert_allclose(np.array(ours), np.array(whole), rtol=1e-5, atol=1e-5, strict=True)


@each_case()
def test_results_and_gradients_are_those_of_the_whole_logits(small_blocks, case):
    assert_matches(outcome(case, case.ours), outcome(case, case.whole))


@pytest.mark.parametrize("metal", [each for each in all_targets() if each.name == "metal"], ids=["metal"])
def test_on_the_metal_kernels(metal):
    case = CASES["mean"]
    with metal.active():
        ours = outcome(case, case.ours)
        mx.eval(ours)
    assert_matches(ours, outcome(case, case.whole))


def test_jvp_vmap_and_second_derivatives(small_blocks):
    case = CASES["mean"]
    x, weight, tokens = arrays_of(case).values()

    def transformed(function):
        def loss(x, weight, tokens=tokens):
            return function(x, weight, tokens)[0]

        return [
            *mx.jvp(loss, [x, weight], [mx.cos(x), mx.sin(weight)])[1],
            mx.vmap(loss, (0, None, 0))(x, weight, tokens),
            mx.vmap(mx.grad(loss, 1), (0, None, 0))(x, weight, tokens),
            mx.grad(lambda weight: mx.grad(loss)(x, weight).square().sum())(weight),
        ]

    assert_matches(transformed(case.ours), transformed(case.whole))


@pytest.mark.parametrize(("argnums", "products"), [((0,), 3), ((1,), 3), ((0, 1), 4)])
@pytest.mark.parametrize("transform", [lambda function: function, mx.compile], ids=["plain", "compiled"])
def test_a_frozen_array_costs_no_product(small_blocks, argnums, products, transform):
    function = transform(mx.value_and_grad(ft.linear_cross_entropy, argnums))
    mx.export_to_dot(graph := io.StringIO(), function(*arrays_of(CASES["mean"]).values()))
    made = graph.getvalue().count('"Matmul"') + graph.getvalue().count('"AddMM"')
    assert made == 4 * products - (
        transform is mx.compile
    )  # of 4 blocks; it makes the first logits only once


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(mlx_route, "BLOCK_BYTES", 2**21)

    def peak(rows):
        x, weight, targets = mx.ones((rows, 4)), mx.ones((4096, 4)), mx.zeros(rows, mx.int32)
        mx.eval(x, weight, targets)
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        mx.eval(mx.value_and_grad(ft.linear_cross_entropy, (0, 1))(x, weight, targets))
        return mx.get_peak_memory() - before

    assert peak(2048) - peak(512) < (2048 - 512) * 4096 * 4 / 10  # a tenth of the added logits


def test_a_half_weights_gradient_is_summed_in_float32(small_blocks):
    x, weight = mx.ones((1200, 1), mx.bfloat16), mx.zeros((2, 1), mx.bfloat16)
    gradient = mx.grad(
        lambda weight: ft.linear_cross_entropy(x, weight, mx.zeros(1200, mx.int32), reduction="sum")
    )
    assert gradient(weight).tolist() == [[-600], [600]]  # a sum in bfloat16 would stop at 512

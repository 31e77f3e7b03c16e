"""The primitives' kernels agree with the portable path, in every layout and variant."""

import math

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton import ops, primitives
from ferrum_triton.core.call import Extras
from ferrum_triton.primitives import Logits

from .primitive_cases import CALLS, CASES, PRIMITIVES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INF, NAN = math.inf, math.nan


def small_blocks(variant):
    return ft.Config(variant=variant, block_kept=2, block_reduced=16, unroll=1, warps=1, split=2)


@pytest.fixture
def agree(monkeypatch):
    def check(call, config=None):
        """`call` takes a device."""
        monkeypatch.setenv("FERRUM_BACKEND", "triton")
        with ft.use_config(config):
            actual = call(DEVICE)
        monkeypatch.setenv("FERRUM_BACKEND", "cpu")
        wanted = call("cpu")
        for ours, theirs in zip(
            *(r if isinstance(r, tuple) else (r,) for r in (actual, wanted)), strict=True
        ):
            tolerances = {}
            if theirs.is_floating_point():
                # A gradient is a difference, so its error is relative to the largest terms.
                precision = 1e-12 if theirs.dtype is torch.float64 else 1e-5
                size = theirs.nan_to_num(0, 0, 0).abs().max().item()
                tolerances = {
                    "rtol": max(precision, torch.finfo(theirs.dtype).eps),
                    "atol": precision * size / 10,
                }
            torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, **tolerances)
        return actual

    return check


@pytest.mark.parametrize(("name", "case"), CALLS, ids=str)
def test_with_the_heuristics_config(agree, name, case):
    agree(lambda device: PRIMITIVES[name](case, device))


@pytest.mark.parametrize("case", [CASES[1], CASES[3]], ids=str)
@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("stats_entropy", "stream"),
        ("stats_entropy", "split"),
        ("stats_mean_log", "split"),
        ("softmax_backward", "stream"),
        ("softmax_backward", "cluster"),
        ("softmax_backward", "relay"),
        ("log_softmax_backward", "split"),
        ("log_softmax_backward", "cluster"),
        ("log_softmax_backward", "relay"),
        ("loss_backward", "split"),
    ],
)
def test_with_a_slice_in_several_tiles(agree, name, variant, case):
    agree(lambda device: PRIMITIVES[name](case, device), small_blocks(variant))


def special_rows(device):
    x = torch.linspace(-2, 2, 150).repeat(6, 1)
    x[0, :140], x[1], x[2, 77], x[3, 5], x[4] = -INF, -INF, NAN, INF, -1e7
    return x.to(device)


@pytest.mark.parametrize(
    "op", [ops.STATS_LOGSUMEXP, ops.STATS_ENTROPY, ops.STATS_MEAN_LOG], ids=lambda op: op.name
)
def test_stats_of_special_values(agree, op):
    def third(device):
        return primitives.stats(op, Logits(special_rows(device)), (1,))[1:]

    log_sum, value = agree(third, small_blocks("split"))
    assert log_sum[1:4].isnan().all()
    constant_row = {
        "stats_logsumexp": -1e7 + 5,
        "stats_entropy": math.log(150),
        "stats_mean_log": -math.log(150),
    }
    assert value[4].item() == pytest.approx(constant_row[op.name], rel=1e-6)


def test_gradients_are_exactly_zero_where_nothing_is_weighted(agree):
    def gradient(device):
        logits = Logits(special_rows(device), scale=2.0)
        top, log_sum = primitives.stats(ops.STATS, logits, (1,))
        weight = torch.tensor([1.0, 1, 0, 0, 1, 1], device=device)[:, None]
        extras = Extras(top=top, log_sum=log_sum, weight=weight, log_weight=weight)
        return primitives.logits_backward(logits, (1,), extras)

    result = agree(gradient)
    assert (result[1:4] == 0).all()
    assert (result[0, :140] == 0).all()


@pytest.mark.parametrize("op", [ops.SOFTMAX_BACKWARD, ops.LOG_SOFTMAX_BACKWARD], ids=lambda op: op.name)
@pytest.mark.parametrize("strides", [(0, 0), (1, 0), (1, 5), (80, 1), (67, 1)], ids=str)
@pytest.mark.parametrize("offset", [0, 1])
def test_an_upstream_gradient_with_other_strides(agree, op, strides, offset):
    def gradient(device):
        result = torch.linspace(-1, 0, offset + 5 * 67).to(device)[offset:].view(5, 67)
        grad = torch.linspace(-1, 1, 400).to(device).as_strided(result.shape, strides)
        return primitives.softmax_backward(op, result, grad, Logits(None), (1,), "bfloat16")

    agree(gradient)

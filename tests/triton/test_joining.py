"""Sums that a softmax weighs are folded in the visit that finds the softmax, with the same results."""

import math

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton import math as fm

from ..fused.runs import assert_close, normal, run
from ..targets import all_targets

TRITON = next(target for target in all_targets() if target.name == "triton")
CONFIGS = {
    variant: ft.Config(variant=variant, block_kept=4, block_reduced=4, unroll=2, vector=4, split=3)
    for variant in ("stream", "split")
}


def kl(p, q, axis):
    log_p, log_q = ft.log_softmax(p, axis), ft.log_softmax(q, axis)
    return ft.sum(fm.exp(log_p) * (log_p - log_q), axis)


def below(x, axis):
    return x - ft.max(x, axis, keepdims=True)


def three_stages(p, q, axis):
    mean = ft.sum(ft.softmax(p, axis) * q, axis, keepdims=True)
    return ft.max(abs(q - mean), axis)


JOINED = {
    "kl": kl,
    "soft targets": lambda p, q, axis: -ft.sum(ft.log_softmax(p, axis) * fm.sigmoid(q), axis),
    "pooling": lambda p, q, axis: ft.mean(q * ft.softmax(p, axis), axis),
    "overlap": lambda p, q, axis: ft.sum(ft.softmax(p, axis) * ft.softmax(q, axis), axis),
    "a power": lambda p, q, axis: (
        ft.sum(fm.exp(2.5 * ft.log_softmax(p, axis) + 1) / 3, axis) + ft.min(q, axis)
    ),
    "a line": lambda p, q, axis: ft.sum(fm.exp(below(p, axis)) * (3 - 2 * (below(q, axis) + q)), axis),
    "masked": lambda p, q, axis: ft.sum(fm.exp(below(p, axis)) * q, axis, mask=q > 0),
    "with elements": lambda p, q, axis: p * ft.sum(ft.softmax(p, axis) * q, axis, keepdims=True),
    "three stages": three_stages,
}

# Each would lose digits or leave the range of floats.
LEFT = {
    "about the mean": lambda p, q, axis: ft.sum((p - ft.mean(p, axis, keepdims=True)) * q, axis),
    "scaled by the largest": lambda p, q, axis: ft.sum((p / ft.max(abs(p), axis, keepdims=True)) ** 2, axis),
    "a square": lambda p, q, axis: ft.sum(ft.softmax(p, axis) * ft.log_softmax(q, axis) ** 2, axis),
    "a ratio": lambda p, q, axis: ft.sum(fm.exp(below(p, axis) - below(q, axis)), axis),
    "past its mask": lambda p, q, axis: ft.sum(fm.exp(p - ft.max(p, axis, keepdims=True, mask=q > 0)), axis),
}


def inputs(axis):
    """The largest logit comes early, late or nowhere, and some are far apart."""
    p, q = normal(14, 131) * 3, normal(14, 131, seed=1) * 3
    p[1], q[2] = p[1].sort().values, q[2].sort(descending=True).values
    p[3] += 1000
    p[4, :70] = q[4, :70] = torch.finfo(torch.float32).min
    p[5, :70] = -1e30
    p[6, :70] = -math.inf
    q[7, 3] = -math.inf
    p[8] = -math.inf
    p[9, 100] = math.nan
    p[10, 5] = math.inf
    p[11], q[11] = -math.inf, -1
    q[12] = p[12]
    return (p, q) if axis == -1 else (p.T.contiguous(), q.T.contiguous())


def reads(function, axis):
    with TRITON.active(), ft.use_config(CONFIGS["split"]):
        return max(ft.explain(function, *(x.to(TRITON.arrays.device) for x in inputs(axis)), axis).reads)


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("variant", CONFIGS)
@pytest.mark.parametrize("name", [*JOINED, "kl_divergence", "js_divergence"])
def test_joined_stages_give_what_the_stages_do_in_turn(name, variant, axis):
    function = ft.fuse(JOINED[name]) if name in JOINED else getattr(ft, name)
    p, q = inputs(axis)
    if "divergence" not in name:  # where float32 overflows, float64 is no reference
        q = q.where((q > -1e30) | q.isinf(), -1e30)
    wanted = function(p.double().numpy(), q.double().numpy(), axis)
    assert_close(run(TRITON, function, p, q, axis, config=CONFIGS[variant]), wanted, 2e-5)


@pytest.mark.parametrize("variant", CONFIGS)
@pytest.mark.parametrize("function", [ft.kl_divergence, ft.js_divergence])
def test_equal_logits_give_exactly_0(function, variant):
    x = normal(9, 300) * 5
    assert not run(TRITON, function, x, x.clone(), config=CONFIGS[variant])[0].any()


@pytest.mark.parametrize("name", JOINED)
def test_joining_spares_a_read(name):
    assert reads(ft.fuse(JOINED[name]), -1) == 1 + (name in ("with elements", "three stages"))


@pytest.mark.parametrize("name", LEFT)
def test_other_stages_take_a_read_each(name):
    assert reads(ft.fuse(LEFT[name]), -1) == 2

"""Seeded random programs, shapes, strides and broadcasts, against float64 on every backend and variant."""

import zlib
from dataclasses import replace
from functools import partial

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.layout.strides import cdiv, next_power_of_2
from ferrum_triton.tools.fuzz.programs import draw_program
from ferrum_triton.tools.fuzz.verify_fused import arguments_of, judge

from ..targets import all_targets
from .runs import has_gradients, run

TARGETS = [
    target for target in all_targets() if "relay" not in target.name and "shortcuts" not in target.name
]


def config_for(target, case):
    """Small blocks in the target's variant, so that a slice takes a few steps, parts or peers."""
    if target.config is None:
        return None
    variant, length = target.name.split("-")[1], case.length
    if target.backend == "metal":
        return ft.Config(
            variant=variant,
            block_kept=8,
            block_reduced=256,
            warps=int(target.name.split("-")[2]) // 32,
            split=3,
        )
    lanes = next_power_of_2(cdiv(length, 24))
    return ft.Config(variant=variant, block_kept=max(256 // lanes, 1), block_reduced=lanes, unroll=2, split=3)


def check(target, case):
    case = replace(
        case, trained=case.trained * has_gradients(target), invariant=case.invariant and target.config is None
    )
    if target.backend == "triton" and "cluster" in target.name:  # which keeps no totals across slices
        case = replace(
            case, trained=tuple(at for at in case.trained if case.views[at].shape == case.views[0].shape)
        )
    arguments, upstream = arguments_of(case, "cpu"), []

    def draw(result):
        upstream.append(torch.randn_like(result))
        return upstream[-1]

    function = ft.fuse(partial(case.compute, True))
    with ft.batch_invariant(case.invariant):
        got = run(
            target, function, *arguments, trained=case.trained, upstream=draw, config=config_for(target, case)
        )
    judge(case, arguments, upstream, got)


@pytest.mark.parametrize("each", TARGETS, ids=lambda target: target.name)
def test_random_programs_match_float64(each):
    target = each
    first = zlib.crc32(target.name.encode()) % 1000 * 100
    wanted = {"cpu": 40, "triton": 5, "metal": 3}[target.backend]
    cases = (draw_program(seed, 600) for seed in range(first, first + 100))
    checked = 0
    for case in (case for case in cases if set(case.dtypes) <= set(target.dtypes)):
        try:
            check(target, case)
        except ft.ConfigError:  # one config serves all passes, and need not fit each
            continue
        except Exception as error:
            raise AssertionError(f"seed {case.seed}: {case}") from error
        if (checked := checked + 1) == wanted:
            return
    pytest.fail(f"only {checked} programs ran")

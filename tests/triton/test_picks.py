"""A fused function that picks one element of each slice, by a comparison or by loading it again."""

import math

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton import math as fm
from ferrum_triton.runtime import pipeline

from ..fused.runs import assert_close, normal, run
from .test_joining import TRITON

LENGTH = 11
PICKS = [0, LENGTH - 1, 4, LENGTH, -1, -100, 2**32 + 3, -(2**31), 2**31, -(2**63)]


@ft.fuse
def picked(x, weight, at):
    is_picked = fm.indices(x, 1) == at
    return ft.sum(x * weight, 1, mask=is_picked) + ft.max(x, 1, mask=~is_picked)


@pytest.mark.parametrize("variant", ["resident", "cluster", "stream", "split"])
@pytest.mark.parametrize("columns", [False, True])
def test_only_an_index_in_range_picks_and_no_other_element_reaches_the_sum(variant, columns):
    x, weight = normal(3, LENGTH, len(PICKS)), normal(LENGTH, 1)
    x[:, 7] = -math.inf
    x, at = x if columns else x.mT.contiguous().mT, torch.tensor(PICKS).expand(3, 1, -1).contiguous()
    config = ft.Config(variant=variant, block_kept=4, block_reduced=2, unroll=2, vector=2, split=2)
    pipeline.clear_cache()
    got = run(TRITON, picked, x, weight, at, trained=(0,), config=config)

    wide, is_picked = x.double().requires_grad_(), torch.arange(LENGTH)[:, None] == at
    wanted = (wide * weight).where(is_picked, 0).sum(1) + wide.where(~is_picked, -math.inf).amax(1)
    assert_close(got, [wanted.detach(), *torch.autograd.grad(wanted.sum(), wide)])
    with TRITON.active(), ft.use_config(config):
        folds = pipeline.decisions()[0].program.op.folds[0]
    assert any(fold.picked_by is not None for fold in folds) == (columns and variant == "resident")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_a_narrow_index_is_compared_by_its_value(dtype):
    x, at = normal(2, 300, 4), torch.tensor([0, 5, 127, 200]).to(dtype).expand(2, 1, 4).contiguous()
    config = ft.Config(variant="resident", block_kept=2, block_reduced=16, vector=2)
    wanted = picked(x.double().numpy(), torch.ones(300, 1).numpy(), at.long().numpy())
    assert_close(run(TRITON, picked, x, torch.ones(300, 1), at, config=config), wanted)

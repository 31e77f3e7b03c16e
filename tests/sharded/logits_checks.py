"""What every rank runs of the divergences, of temperatures and of cross_entropy's options."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard
from torch.distributed.tensor.debug import CommDebugMode

import ferrum_triton as ft

from .checks import assert_same, outcome, reference, sample, spread

ROWS, CLASSES = 4, 9
TARGETS, HEAT = torch.tensor([0, -100, 8, 3]), torch.tensor([0.5, 0, 1, 2])
WHOLE = {
    "other": sample(CLASSES, ROWS).T.softmax(-1),
    "weight": torch.linspace(0.5, 2, CLASSES),
    "mask": torch.arange(CLASSES) % 4 != 1,
}

# Each takes x, then those of WHOLE in the same split as x's classes, and perhaps a group.
CALLS = {
    "kl": lambda x, other, weight, mask, **group: ft.kl_divergence(
        other, x, mask=mask, temperature=2, **group
    ),
    "js": lambda x, other, weight, mask, **group: ft.js_divergence(x, other, temperature=HEAT, **group),
    "weighted": lambda x, other, weight, mask, **group: ft.cross_entropy(
        x, TARGETS, weight=weight, mask=mask, label_smoothing=0.1, **group
    ),
    "soft": lambda x, other, weight, mask, **group: ft.cross_entropy(x, other, weight=weight, **group),
    "masked": lambda x, other, weight, mask, **group: ft.cross_entropy(
        x, TARGETS, mask=mask, temperature=0.7, **group
    ),
    "entropy": lambda x, other, weight, mask, **group: ft.entropy(x, temperature=HEAT, mask=mask, **group),
    "top-k": lambda x, *_, **group: ft.topk_logprobs(x, 1, softcap=3, temperature=HEAT, **group),
    "token": lambda x, *_, **group: ft.token_logprobs(
        x, TARGETS, softcap=3, temperature=HEAT, ignore_index=-100, **group
    ),
}


def functions_of_logits_take_split_classes(line, grid):
    x = sample(ROWS, CLASSES)
    edges, rank = [*[0, 3, 4, 4][: dist.get_world_size()], CLASSES], dist.get_rank()
    own = (..., slice(*edges[rank : rank + 2]))
    for name, call in CALLS.items():
        *results, dx = reference(lambda x, call=call: call(x, *WHOLE.values()), [x], True)
        placed = spread(x, grid, Shard(0), Shard(1))
        assert_same(
            outcome(lambda x, call=call: call(x, *WHOLE.values()), [placed], True), [*results, dx], name
        )
        shards, group = [each[own] for each in WHOLE.values()], dist.group.WORLD
        found = outcome(lambda x, c=call, s=shards, g=group: c(x, *s, group=g), [x[own]], True)
        assert_same(found, [*results, dx[own]], f"{name} in a group")
    with pytest.raises(ValueError, match="group splits the last axis"):
        ft.kl_divergence(x, x, 0, group=dist.group.WORLD)


def a_divergence_takes_a_collective_for_each_stage(line, grid):
    classes = 8 if torch.__version__ < "2.13" else CLASSES  # 2.10 itself gathers an uneven leaf's gradient
    p, q = (spread(sample(ROWS, classes) * scale, line, Shard(1)).requires_grad_() for scale in (1, 2))
    for function, expected in (ft.kl_divergence, [2, 0]), (ft.js_divergence, [3, 1]):
        with CommDebugMode() as forward:
            result = function(p, q)
        with CommDebugMode() as backward:
            result.backward(result.detach())
        assert [forward.get_total_counts(), backward.get_total_counts()] == expected


def a_tempered_softmax_stays_sharded(line, grid):
    x = sample(ROWS, CLASSES)
    placed = spread(x, line, Shard(1))
    assert ft.softmax(placed, temperature=HEAT, out=placed).placements == (Shard(1),)
    assert_same([placed], [ft.softmax(x, temperature=HEAT)], "softmax")


CHECKS = [
    functions_of_logits_take_split_classes,
    a_divergence_takes_a_collective_for_each_stage,
    a_tempered_softmax_stays_sharded,
]

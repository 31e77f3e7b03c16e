"""What every rank runs of fused functions."""

import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode

import ferrum_triton as ft
from ferrum_triton.ops.fuse import in_group

from .checks import PEAK, assert_same, outcome, reference, sample, spread


@ft.fuse
def kl(p, q):
    log_p, log_q = ft.log_softmax(p), ft.log_softmax(q)
    return ft.sum(ft.math.exp(log_p) * (log_p - log_q), axis=-1)


@ft.fuse
def many(x, w):
    ramp = x * w + ft.math.indices(x, -1) * 0.1 + ft.math.indices(x, 0)
    top = ft.mean(ft.max(ramp, -1))
    return top, ft.std(x, -1, mask=w > -1), ft.prod(x, -1), ft.argmax(ramp, -1) * 1.0 + top


def _compare(function, leaves, placed, differentiate=True):
    expected = reference(function, leaves, differentiate)
    assert_same(outcome(function, placed, differentiate), expected, function.__name__)


def fused_functions_take_any_placement(line, grid):
    """A square input has one size on both axes, and a narrow one leaves a rank with nothing."""
    for shape in (6, 6), (5, 3):
        x, w = sample(*shape), sample(shape[1])
        for mesh, placements in (line, [Shard(1)]), (line, [Shard(0)]), (grid, [Shard(0), Shard(1)]):
            placed = spread(x, mesh, *placements)
            for function in ft.layer_norm, many:
                _compare(function, [x, w], [placed, w])
            _compare(kl, [x.flip(0), x], [x.flip(0), placed])
    _compare(many, [x, w], [spread(x, grid, Shard(1), Shard(1)), spread(w, grid, Replicate(), Shard(0))])
    terms = DTensor.from_local(x / dist.get_world_size(), line, [Partial()])
    _compare(ft.rms_norm, [x, w], [terms, w])
    everywhere = ft.fuse(lambda x: ft.argmin(x))
    _compare(everywhere, [x], [spread(x, grid, Shard(0), Shard(1))], differentiate=False)


def an_axis_that_cannot_be_split_is_gathered(line, grid):
    v, x = sample(7), sample(3, 7)
    pairs = ft.fuse(lambda v: ft.sum(abs(v[:, None] - v[None, :]), -1))
    _compare(pairs, [v], [spread(v, line, Shard(0))])
    peak = ft.fuse(lambda x: PEAK(x * 2, -1))
    _compare(peak, [x], [spread(x, line, Shard(1))], differentiate=False)


def each_stage_takes_one_collective(line, grid):
    p, q = (spread(sample(4, 9) * scale, line, Shard(1)) for scale in (1, 2))
    with CommDebugMode() as counted:
        result = kl(p, q)
    assert counted.get_total_counts() == 2
    assert result.placements == (Replicate(),)
    with CommDebugMode() as counted:
        assert ft.rms_norm(spread(sample(4, 9), line, Shard(0))).placements == (Shard(0),)
    assert counted.get_total_counts() == 0


def shards_have_second_derivatives(line, grid):
    def slope_of(function):
        @torch.enable_grad()
        def curvature(*given):
            return torch.autograd.grad(function(*given).sum(), given[0], create_graph=True)[0]

        return curvature

    p, q = sample(3, 7), sample(3, 7).flip(1)
    _compare(slope_of(kl), [p, q], [spread(p, line, Shard(1)), spread(q, line, Shard(1))])
    _compare(slope_of(lambda p: ft.logsumexp(p, -1)), [p], [spread(p, line, Shard(0))])


def a_group_splits_the_last_axis(line, grid):
    x, w, rank = sample(3, 9), sample(9), dist.get_rank()
    edges = [*[0, 3, 4, 4][: dist.get_world_size()], 9]
    own = slice(*edges[rank : rank + 2])
    got = outcome(lambda x, w: in_group(many, dist.group.WORLD, (0, 1), x, w), [x[:, own], w[own]], True)
    *results, dx, dw = reference(many, [x, w], True)
    assert_same(got, [*results, dx[:, own], dw[own]], "group")
    with pytest.raises(TypeError, match="group must be a torch process group"):
        in_group(many, math.pi, (0, 1), x, w)


CHECKS = [
    fused_functions_take_any_placement,
    an_axis_that_cannot_be_split_is_gathered,
    each_stage_takes_one_collective,
    shards_have_second_derivatives,
    a_group_splits_the_last_axis,
]

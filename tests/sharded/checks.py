"""What every rank runs. The reference is the portable path on the whole tensor, in float64."""

import math
import os
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._python_dispatch import TorchDispatchMode

import ferrum_triton as ft


def _better(a, b):
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return ft.math.where(wins, a[0], b[0]), ft.math.where(wins, a[1], b[1])


PEAK = ft.reduction(identity=(-math.inf, 2**62), map=lambda x, index: (abs(x), index), combine=_better)
AVERAGE = ft.reduction(identity=0.0, combine=lambda a, b: a + b, finish=lambda total, count: total / count)
NORMS = [partial(ft.norm, ord=order) for order in (1, 2, math.inf)]
PLAIN = [ft.sum, ft.prod, ft.mean, ft.max, ft.min, ft.logsumexp, ft.softmax, ft.log_softmax]
EXACT = [ft.argmax, ft.argmin, ft.any, ft.all]
ALL = [*PLAIN, *EXACT, *NORMS, ft.var, partial(ft.std, correction=1), ft.var_mean, ft.entropy]


def meshes():
    size = dist.get_world_size()
    return init_device_mesh("cpu", (size,)), init_device_mesh("cpu", (size // 2, 2))


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def spread(x, mesh, *placements):
    return distribute_tensor(x.clone(), mesh, placements, src_data_rank=None)


def outcome(function, leaves, differentiate):
    """The results, then the gradients."""
    leaves = [leaf.detach().requires_grad_(differentiate) for leaf in leaves]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    wholes = [r.full_tensor() if isinstance(r, DTensor) else r for r in results]
    if not wholes[0].requires_grad:
        return wholes
    floats = [r for r in wholes if r.is_floating_point()]
    weights = [(torch.arange(r.numel()) % 3 + 1).reshape(r.shape).to(r.dtype) for r in floats]
    return [*wholes, *torch.autograd.grad(floats, leaves, weights)]


def reference(function, leaves, differentiate):
    with mock.patch.dict(os.environ, FERRUM_BACKEND="cpu"):
        return outcome(function, [a.double() if a.is_floating_point() else a for a in leaves], differentiate)


def assert_same(results, expected, label):
    for got, want in zip(results, expected, strict=True):
        got = got.full_tensor() if isinstance(got, DTensor) else got
        rtol, atol = {torch.bfloat16: (2e-2, 2e-2), torch.float32: (1e-5, 1e-5)}.get(got.dtype, (0, 0))
        if got.is_floating_point():
            got, want = got.double(), want.double()
        torch.testing.assert_close(
            got, want, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{label} {m}"
        )


def compare(function, x, mesh, *placements, more=(), differentiate=True):
    differentiate = differentiate and x.is_floating_point()
    results = outcome(function, [spread(x, mesh, *placements), *more], differentiate)
    assert_same(results, reference(function, [x, *more], differentiate), f"{function} {placements}")
    assert all(r.placements == placements for r in results if isinstance(r, DTensor))  # x's gradient


def uneven_and_empty_shards(line, grid):
    for function in ALL:
        compare(partial(function, axis=1), sample(3, 5), line, Shard(1))
        compare(partial(function, axis=0), sample(1, 2), line, Shard(0))


def two_mesh_dimensions(line, grid):
    if dist.get_world_size() < 4:
        return
    x = sample(3, 5, 2)
    for function in [*ALL, PEAK, AVERAGE]:
        check = partial(compare, differentiate=function not in (PEAK, AVERAGE))
        check(partial(function, axis=None), x, grid, Shard(1), Shard(0))
        check(partial(function, axis=0), x[:, :1], grid, Shard(1), Shard(0))
        check(partial(function, axis=1), x, grid, Shard(1), Shard(1))
        check(partial(function, axis=1), x, grid, Replicate(), Shard(2))


def special_values(line, grid):
    x = sample(7, 6)
    x[0, :3], x[1], x[2, 4:], x[3, 1], x[4], x[5, ::4] = -math.inf, -math.inf, math.nan, math.inf, 2, 0
    for function in [
        ft.max,
        ft.argmax,
        ft.argmin,
        ft.logsumexp,
        ft.softmax,
        ft.log_softmax,
        ft.entropy,
        ft.var,
    ]:
        compare(partial(function, axis=1), x, line, Shard(1), differentiate=False)
    for function in [ft.softmax, ft.log_softmax]:
        compare(partial(function, scale=2.0), x, line, Shard(1), differentiate=False)
    for function in [ft.max, ft.prod, ft.std, NORMS[2]]:
        compare(partial(function, axis=1), x[4:], line, Shard(1))
    compare(partial(ft.logsumexp, axis=1), x[:2], line, Shard(1))
    compare(partial(ft.token_logprobs, tokens=torch.arange(7) % 6), x, line, Shard(1), differentiate=False)
    assert ft.var(spread(1e6 + torch.arange(4.0), line, Shard(0))).to_local() == 1.25
    near_one = ft.log_softmax(spread(torch.tensor([0.0, -20]), line, Shard(0))).full_tensor()[0]
    assert near_one.item() == pytest.approx(-2.0611536e-9, rel=1e-5, abs=0)


def cancellation(line, grid):
    """These compare relative errors alone."""
    confident = partial(ft.cross_entropy, targets=torch.tensor([0]))
    for function, x in [
        (confident, torch.tensor([[18.0, 0, 0, 1]])),
        (partial(confident, softcap=50), torch.tensor([[20.0, -5, -9, -7]])),
        (ft.var, 30000 + torch.tensor([[0.25, 0.5, 0.5, 0.75, 0.25]])),
        (partial(ft.entropy, scale=1 / 0.7), torch.tensor([[1, 2, 0, torch.finfo().min]])),
    ]:
        results = outcome(function, [spread(x, line, Shard(1))], True)
        for got, want in zip(results, reference(function, [x], True), strict=True):
            got = got.full_tensor() if isinstance(got, DTensor) else got
            torch.testing.assert_close(got.double(), want, rtol=1e-5, atol=0)

    rows = torch.tensor([[1.0, 2, 0], [-math.inf] * 3, [0, math.nan, 1]])

    def first_row(x, scale):
        result = ft.token_logprobs(x, torch.tensor([0, 0, 0]), scale=scale)
        return (result.full_tensor() if isinstance(result, DTensor) else result)[0]

    results = outcome(first_row, [spread(rows, line, Shard(1)), torch.tensor(1.5)], True)
    assert results[-1].isfinite()
    assert_same(results, reference(first_row, [rows, torch.tensor(1.5)], True), "unused rows")


def masks_scales_and_types(line, grid):
    x, mask = sample(3, 6), torch.tensor([[0, 0, 0, 1, 0, 1], [0] * 6, [1] * 6]).bool()
    for function in ALL:
        compare(partial(function, axis=1, mask=mask), x, line, Shard(1))
    scale = torch.tensor([[0.5], [-2], [0]])
    compare(partial(ft.entropy, scale=scale), x, line, Shard(1))
    compare(partial(ft.log_softmax, scale=-0.5, softcap=2, mask=mask[0]), x, line, Shard(1))
    compare(lambda x, s: ft.softmax(x, scale=s, mask=mask), x, grid, Shard(0), Shard(1), more=[scale])
    compare(lambda x, s: ft.entropy(x, scale=s), x, grid, Shard(1), Shard(0), more=[torch.tensor(0.7)])
    compare(ft.softmax, x.bfloat16(), line, Shard(1))
    for function in [ft.sum, ft.mean, ft.min, ft.argmax, ft.logsumexp]:
        compare(function, (x.abs() * 3).to(torch.uint8), line, Shard(1))
    for function in [PEAK, AVERAGE]:
        compare(function, x.round(), line, Shard(1), differentiate=False)
    written = spread(x, line, Shard(1))
    assert ft.softmax(written, out=written) is written
    assert_same([written], [x.softmax(-1)], "out")


def shapes_and_result_types(line, grid):
    x = sample(1, 3)
    for function in [ft.sum, ft.prod, ft.mean, ft.var_mean, NORMS[1], ft.logsumexp, ft.softmax, ft.entropy]:
        compare(partial(function, axis=1), x[:, :0], line, Shard(1))
        compare(partial(function, axis=1), x[:0], line, Shard(1))
    compare(partial(ft.cross_entropy, targets=torch.tensor([2])), x, grid, Shard(0), Shard(1))
    compare(partial(ft.sum, axis=()), x, line, Shard(1))
    compare(ft.sum, x[0, 0], line, Replicate())
    compare(partial(ft.max, axis=0, keepdims=True), x, line, Shard(1))
    compare(partial(ft.var, axis=1, keepdims=True), x, line, Shard(1))
    for function in [ft.sum, ft.max, ft.argmin]:
        compare(function, torch.tensor([7, 2**63 + 1, 3], dtype=torch.uint64), line, Shard(0))
        compare(function, x[0, :1] > 0, line, Shard(0))
    half = spread(x.bfloat16(), line, Shard(1))
    assert ft.softmax(half).placements == (Shard(1),)
    assert ft.sum(half).placements == (Replicate(),)
    assert [f(half).dtype for f in (ft.var, ft.logsumexp, AVERAGE)] == [torch.bfloat16] * 3
    assert ft.entropy(half).dtype is ft.softmax(half, dtype="float32").dtype is torch.float32


def collectives_in_flight(line, grid):
    def loss(x):
        if not isinstance(x, DTensor):
            return ft.softmax(x)
        rows = ft.softmax(x.redistribute(placements=[Replicate()], async_op=True))
        return rows.redistribute(placements=[Shard(0)], async_op=True)

    compare(loss, sample(4, 4), line, Shard(1))


def tensor_parallel_layers(line, grid):
    """They return a wrapper of a collective that may still be running, and so may their gradients be."""
    x, targets = sample(3, 4), torch.tensor([0, 3, 2])
    for style in (ColwiseParallel(output_layouts=Replicate()), RowwiseParallel(input_layouts=Replicate())):
        torch.manual_seed(0)
        layer = torch.nn.Linear(4, 4)
        wanted = reference(
            lambda x, w, b: ft.cross_entropy(x @ w.T + b, targets), [x, *layer.parameters()], True
        )
        parallel = parallelize_module(layer, line, style)
        assert isinstance(style, ColwiseParallel) or type(parallel(x)).__name__ == "AsyncCollectiveTensor"
        results = outcome(lambda x, parallel=parallel: ft.cross_entropy(parallel(x), targets), [x], True)
        assert_same(results, wanted[:2], style)
        with torch.no_grad():
            assert_same([AVERAGE(parallel(x))], [parallel(x).mean()], style)


def flattened_axes(line, grid):
    if torch.__version__ < (2, 13):  # whose DTensors may refuse to flatten a sharded axis
        return
    targets, flat = torch.arange(8) % 5, spread(sample(2, 4, 5), line, Shard(1)).flatten(0, 1)
    with Traffic() as counter:
        assert ft.token_logprobs(flat, targets).placements == flat.placements
    assert counter.sent == []
    for function in (partial(ft.cross_entropy, targets=targets), partial(ft.softmax, axis=0), ft.log_softmax):
        compare(lambda x, function=function: function(x.flatten(0, 1)), sample(2, 4, 5), line, Shard(1))


def partial_inputs(line, grid):
    term = sample(3, 4).requires_grad_()
    result = ft.logsumexp(DTensor.from_local(term, line, [Partial()]), 1).to_local()
    result.sum().backward()
    whole = term.detach() * line.size()
    assert_same([result, term.grad], [whole.logsumexp(1), whole.softmax(1)], "partial")


def tokens_and_groups(line, grid):
    x, rank, size = sample(5, 7), dist.get_rank(), line.size()
    targets, several = (
        torch.tensor([0, 6, -100, 3, 2]),
        torch.tensor([[0, 6], [2, 2], [7, 1], [3, -1], [5, 4]]),
    )
    edges = [0, 2, 7] if size == 2 else [0, 1, 1, 5, 7]
    own = slice(edges[rank], edges[rank + 1])
    for function in [
        partial(ft.cross_entropy, targets=targets),
        partial(
            ft.cross_entropy, targets=targets, label_smoothing=0.1, z_loss=0.01, softcap=3, reduction="none"
        ),
        partial(ft.token_logprobs, tokens=several, scale=0.5, with_entropy=True),
        partial(ft.token_logprobs, tokens=several[:, 0]),
        partial(ft.token_logprobs, tokens=torch.tensor([0, 6, 1, 3, 2], dtype=torch.uint8)),
        ft.entropy,
    ]:
        compare(function, x, grid, Shard(0), Shard(1))
        *results, gradient = reference(function, [x], True)
        sharded = outcome(partial(function, group=dist.group.WORLD), [x[:, own]], True)
        assert_same(sharded, [*results, gradient[:, own]], function)
        copies = [torch.empty_like(sharded[0]) for _ in range(size)]
        dist.all_gather(copies, sharded[0].detach())
        assert all(torch.equal(copy.nan_to_num(), copies[0].nan_to_num()) for copy in copies)
    masked = partial(ft.token_logprobs, tokens=several, mask=torch.arange(7) % 5 > 1, ignore_index=-1)
    compare(masked, x, line, Shard(1))


def best_of_shards(line, grid):
    x, rank = sample(5, 7).round(), dist.get_rank()
    edges = [0, 2, 7] if line.size() == 2 else [0, 1, 1, 5, 7]
    own, mask = slice(edges[rank], edges[rank + 1]), torch.arange(7) > 3
    x[1, :3] = -math.inf
    for function in [
        partial(ft.topk, k=4, largest=False),
        partial(ft.topk_logprobs, k=4, scale=2, softcap=3),
    ]:
        compare(function, x, grid, Shard(0), Shard(1))
        *results, gradient = reference(function, [x], True)
        sharded = outcome(partial(function, group=dist.group.WORLD), [x[:, own]], True)
        assert_same(sharded, [*results, gradient[:, own]], function)
        with pytest.raises(ValueError, match="7 classes of the whole group"):
            function(x[:, own], k=8, group=dist.group.WORLD)
    compare(partial(ft.topk_logprobs, k=5, mask=mask), x, line, Shard(1))
    compare(partial(ft.topk_logprobs, k=0), x, line, Shard(1))
    compare(partial(ft.topk, k=3, axis=0), x, grid, Shard(0), Shard(0))
    for dtype in (torch.int8, torch.uint16, torch.bool):
        compare(partial(ft.topk, k=200), (sample(2, 300).abs() * 9).to(dtype), line, Shard(1))


class Traffic(TorchDispatchMode):
    """The bytes that this rank sends into each collective."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in op.namespace and any(word in op.name() for word in ("all", "scatter", "broadcast")):
            self.sent.append((args[1][0] if "allgather_" in op.name() else args[0]).nbytes)
        return op(*args, **(kwargs or {}))


def traffic(line, grid):
    def sent(function, shape, axis=1):
        x = spread(sample(*shape), line, Shard(axis))
        with Traffic() as counter:
            function(x)
        return counter.sent

    for function, per_row, fixed in [(ft.log_softmax, 8, 0), (ft.argmax, 12, 0), (ft.var, 16, 8)]:
        along_rows = partial(function, axis=1)
        for rows, length in [(2, 8), (2, 64), (4, 8)]:
            assert sent(along_rows, (rows, length)) == [per_row * rows + fixed]
        assert sent(along_rows, (4, 8), axis=0) == []
    assert sent(partial(ft.cross_entropy, targets=torch.tensor([1, 7])), (2, 8)) == [24]


def mistakes(line, grid):
    x, world = spread(sample(2, 4), line, Shard(1)), dist.group.WORLD
    elsewhere = spread(torch.ones(2, 4).bool(), grid, Replicate(), Replicate())
    for error, words, call in [
        (ValueError, "device mesh", lambda: ft.sum(x, mask=elsewhere)),
        (ValueError, "broadcast", lambda: ft.sum(x, mask=torch.ones(3).bool())),
        (ft.AxisError, "out of range", lambda: ft.sum(x, 2)),
        (TypeError, "DTensor", lambda: ft.softmax(x, out=torch.ones(2, 4))),
        (ValueError, "targets", lambda: ft.cross_entropy(x.to_local(), torch.ones(3).long(), group=world)),
        (TypeError, "plain torch tensor", lambda: ft.entropy(x, group=world)),
        (TypeError, "process group", lambda: ft.entropy(x.to_local(), group=line)),
        (ValueError, "last axis", lambda: ft.entropy(x.to_local(), 0, group=world)),
        (TypeError, "one device", lambda: ft.explain(ft.sum, x)),
        (TypeError, "torch.func", lambda: torch.vmap(partial(ft.entropy, group=world))(x.to_local())),
    ]:
        with Traffic() as counter, pytest.raises(error, match=words):
            call()
        assert counter.sent == []
    with pytest.raises(NotImplementedError, match="first derivatives"):
        torch.autograd.grad(ft.var(x.requires_grad_()), x, create_graph=True)


def batch_invariance(line, grid):
    """At a fixed split. The backward runs after the block has ended."""

    def first_row(function, rows):
        x = spread(rows, line, Shard(1)).requires_grad_()
        with ft.batch_invariant():
            result = function(x).full_tensor()
        (gradient,) = torch.autograd.grad(result, x, result.detach())
        return result[0], gradient.full_tensor()[0]

    def two_tokens(x):
        return ft.token_logprobs(x, torch.tensor([3, 200]).expand(len(x), 2))

    columns = sample(301, 9).double().T
    for function in (
        partial(ft.var, axis=1),
        ft.log_softmax,
        ft.entropy,
        two_tokens,
        lambda x: ft.topk_logprobs(x, 9)[0],
    ):
        alone, together = first_row(function, columns[:1].contiguous()), first_row(function, columns)
        assert all(map(torch.equal, alone, together)), function


CHECKS = [
    uneven_and_empty_shards,
    two_mesh_dimensions,
    special_values,
    cancellation,
    masks_scales_and_types,
    shapes_and_result_types,
    collectives_in_flight,
    tensor_parallel_layers,
    flattened_axes,
    partial_inputs,
    tokens_and_groups,
    best_of_shards,
    batch_invariance,
    traffic,
    mistakes,
]

"""A call gets the launches that planning it afresh would give it, whatever was called before."""

import itertools
import math
import pickle
import random
from unittest import mock

import pytest
import torch

import ferrum_triton as ft
from ferrum_triton.backends.triton import store
from ferrum_triton.backends.triton.launcher import Launcher
from ferrum_triton.runtime import family, pipeline
from ferrum_triton.tools.bench.custom import value_range

from . import fake_cuda


def with_tokens(x, axis):
    logits = x.movedim(axis, -1)
    return logits, torch.zeros(logits.shape[:-1], dtype=torch.int64)


CALLS = {
    "sum": ft.sum,
    "masked mean": lambda x, axis: ft.mean(x, axis, mask=torch.empty(x.shape[-1], dtype=torch.bool)),
    "var_mean": lambda x, axis: ft.var_mean(x, axis, keepdims=True, correction=2),
    "argmax": ft.argmax,
    "logsumexp": ft.logsumexp,
    "softmax": ft.softmax,
    "log_softmax": lambda x, axis: ft.log_softmax(x, axis, scale=0.5, dtype="float32"),
    "token_logprobs": lambda x, axis: ft.token_logprobs(*with_tokens(x, axis), with_entropy=True),
    "cross_entropy": lambda x, axis: ft.cross_entropy(*with_tokens(x, axis)),
    "custom": lambda x, axis: value_range(x.detach(), axis),
}


def inputs(count):
    """Runs of neighbouring shapes, as programs have them, in sizes and layouts of every kind."""
    rng = random.Random(0)
    for _ in range(count):
        rank, total = rng.choice((1, 2, 2, 3)), rng.uniform(2, 26)
        cuts = sorted([0, total, *(rng.uniform(0, total) for _ in range(rank - 1))])
        shape = [rng.choice((round(2 ** (b - a)), 2 ** round(b - a))) for a, b in itertools.pairwise(cuts)]
        axis, growing, gap = rng.randrange(rank), rng.randrange(rank), rng.choice((0, 0, 3, 8))
        order = rng.sample(range(rank), rank) if rng.random() < 0.3 else range(rank)
        for step in (0, 1, 1, 6, 8, shape[growing] // 3):
            shape[growing] += step
            if math.prod(shape) < 2**27:
                x = torch.empty(*shape[:-1], shape[-1] + gap, dtype=torch.bfloat16)[..., : shape[-1]]
                yield x.permute(*order).requires_grad_(), axis


def launches_of(call, x, axis):
    """With its backward, if it has one."""
    seen, routine = [], Launcher.routine

    def watched(launcher, sizes, device):
        seen.extend([(launcher.blueprint, tuple(sizes))] if launcher.blueprint.launches else [])
        return routine(launcher, sizes, device)

    with mock.patch.object(Launcher, "routine", watched):
        y = call(x, axis)
        y = y[0] if isinstance(y, tuple) else y
        if y.requires_grad:
            torch.autograd.grad(y, x, torch.empty_like(y))
    return seen


def afresh(call, x, axis):
    """An observer is shown each call's own launches, so it gets no template."""
    with mock.patch.multiple(pipeline, _cache={}, OBSERVERS=[lambda *shown: shown[-1]]):
        return launches_of(call, x, axis)


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_templates_launch_what_planning_would(fake, name, invariant):
    compared = 0
    with ft.batch_invariant(invariant):
        for x, axis in inputs(8 if invariant else 20):
            if launches := launches_of(CALLS[name], x, axis):  # none is made for a signature seen before
                assert launches == afresh(CALLS[name], x, axis)[: len(launches)], (x.shape, x.stride(), axis)
                compared += 1
    assert compared > 20


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: ft.sum(x, 1, mask=torch.ones(8, dtype=torch.bool)), "broadcast"),
        (lambda x: ft.cross_entropy(x, torch.zeros(8, dtype=torch.int64)), "shape"),
    ],
)
def test_a_new_shape_is_checked(fake, call, cause):
    call(torch.ones(8, 8))
    with pytest.raises(ValueError, match=cause):
        call(torch.ones(9, 9))
    call(torch.ones(8, 8))


@pytest.fixture
def stored(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(family, "_store", lambda title, _: store.DiskStore(tmp_path, title))
    return tmp_path


def in_a_new_process(x):
    with mock.patch.object(pipeline, "_cache", {}):
        return launches_of(CALLS["cross_entropy"], x, 1)


def test_a_later_process_plans_and_compiles_nothing(stored):
    x = torch.ones(8, 1000, requires_grad=True)
    first = in_a_new_process(x)
    with mock.patch.object(pipeline, "Recording", side_effect=AssertionError):
        assert in_a_new_process(x) == first


@pytest.mark.parametrize("damage", [b"", b"\x80\x04junk", pickle.dumps("no template")])
@pytest.mark.parametrize("kernels", [False, True])
def test_a_damaged_file_is_made_again(stored, kernels, damage):
    x = torch.ones(8, 1000, requires_grad=True)
    first = in_a_new_process(x)
    damaged = [file for file in stored.iterdir() if (file.suffix == ".cubin") == kernels]
    for file in damaged:
        file.write_bytes(damage)
    assert in_a_new_process(x) == first
    assert damaged
    assert all(file.read_bytes() != damage for file in damaged)


def test_a_cache_that_cannot_be_written_costs_only_time(stored, fake):
    stored.rmdir()
    stored.write_text("a file, where the folder should be")
    ft.sum(torch.ones(8, 1000), 1)
    assert len(fake_cuda.take_launches(fake)) == 1


def test_what_changes_a_kernel_changes_where_it_is_kept(monkeypatch, tmp_path):
    def place(name="sum", gpu="H100", **variables):
        with (
            mock.patch.dict("os.environ", TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path), **variables),
            mock.patch.object(store, "_gpu", return_value=gpu),
        ):
            return store.store_for(name, "cuda:0")._path("")

    assert place() == place()
    assert place().parent == tmp_path / "ferrum"
    assert len({place(), place("max"), place(gpu="A100"), place(TRITON_PTXAS_PATH="mine")}) == 4
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert store.store_for("sum", "cuda:0") is None

"""torch.func and autocast."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import ferrum_triton as ft

from .cases import SHAPE, as_tuple, each_case, ids, inputs, randn


def _scalar(fn):
    return lambda *arrays: sum(result.sin().sum() for result in as_tuple(fn(*arrays)))


def _batches(arrays):
    return tuple(randn((a.shape[0], 4, *a.shape[1:]), a.device, seed=3) for a in arrays)


@each_case()
def test_jvp_vmap_and_per_sample_gradients(fast_device, case):
    arrays = tuple(array.detach() for array in inputs(case, fast_device))
    batches, positions = _batches(arrays), tuple(range(len(arrays)))

    def transformed(fn):
        return (
            torch.func.jvp(fn, arrays, tuple(array.cos() for array in arrays)),
            torch.func.vmap(fn, in_dims=1)(*batches),
            torch.func.vmap(torch.func.grad(_scalar(fn), positions), in_dims=1)(*batches),
        )

    assert_close(transformed(case.ours), transformed(case.theirs))


@each_case("std", "softmax", "entropy-scales", "cross_entropy")
def test_second_derivatives_in_every_order_of_modes(fast_device, case):
    arrays, func = inputs(case, fast_device), torch.func
    wanted = func.hessian(_scalar(case.theirs))(*arrays)
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            assert_close(outer(inner(_scalar(case.ours)))(*arrays), wanted, msg=f"{outer} of {inner}")


@each_case("softmax-scales", "cross_entropy")
def test_autograd_through_vmap(device, case):
    batches = [batch.requires_grad_() for batch in _batches(inputs(case, device))]
    ours, theirs = (_scalar(torch.func.vmap(fn, 1))(*batches) for fn in (case.ours, case.theirs))
    assert_close(torch.autograd.grad(ours, batches), torch.autograd.grad(theirs, batches))


@pytest.mark.parametrize(
    ("fn", "batch"),
    [
        (lambda x, mask: ft.softmax(x, mask=mask), randn((4, 5)) > -1),
        (lambda x, scale: ft.entropy(x, scale=scale), randn(4)),
        (lambda x, targets: ft.cross_entropy(x, targets), ids(torch.empty(4, *SHAPE))),
        (lambda x, other: ft.argmax(x * other), randn((4, 5))),
        (lambda x, other: ft.argmin(x * other, 1, keepdims=True), randn((4, 5))),
        (lambda x, other: ft.argmax(other), randn(4)),
        (lambda x, other: ft.sum(x > other, (0, 2)), randn(4)),
    ],
    ids=["mask", "scale", "targets", "flat-index", "index", "0-d", "bools"],
)
def test_vmap_over_one_argument(fast_device, fn, batch):
    x, batch = randn(SHAPE, fast_device), batch.to(fast_device)
    assert_close(torch.func.vmap(fn, (None, 0))(x, batch), torch.stack([fn(x, item) for item in batch]))


def test_an_index_inside_a_differentiated_function(fast_device):
    def largest(x):
        return x.gather(0, ft.argmax(x, keepdims=True))[0]

    x = torch.tensor([1.0, 3, 2], device=fast_device)
    assert torch.func.grad(largest)(x).tolist() == torch.func.jacfwd(largest)(x).tolist() == [0, 1, 0]


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(
            (getattr(ft, name), getattr(torch, name))
            for name in ("sum", "prod", "mean", "var", "std", "logsumexp")
        ),
        (ft.softmax, torch.softmax),
        (ft.log_softmax, torch.log_softmax),
        (ft.max, torch.amax),
        (ft.norm, lambda x, axis: torch.linalg.vector_norm(x, dim=axis)),
    ],
    ids=lambda fn: fn.__name__,
)
def test_autocast_gives_torchs_dtype(device_type, ours, theirs):
    torch.set_autocast_enabled(device_type, True)  # the context manager would want a GPU
    try:
        with FakeTensorMode():
            x = torch.empty((3, 5), dtype=torch.bfloat16, device=device_type)
            assert ours(x, -1).dtype == theirs(x, -1).dtype
    finally:
        torch.set_autocast_enabled(device_type, False)


def test_autocast_leaves_a_named_dtype_and_the_gradients_type(device):
    x = randn((3, 5), device, torch.bfloat16).requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16):
        assert ft.prod(x, dtype="float16").dtype == torch.float16
        assert ft.prod(x.detach()).dtype == ft.prod(x).dtype == torch.float32
        assert torch.autograd.grad(ft.prod(x), x)[0].dtype == torch.bfloat16

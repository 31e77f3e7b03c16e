"""Runs a fused function on any target, from torch CPU tensors to torch CPU tensors."""

import numpy as np
import torch

import ferrum_triton as ft

from .. import host


def to_target(target, tensor):
    if not isinstance(tensor, torch.Tensor):
        return tensor
    if target.arrays.framework == "torch":  # with its parent, so that a stray load meets the poison there
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        parent = tensor.detach().as_strided((size,), (1,), 0).to(target.arrays.device, copy=True)
        return parent.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    name = str(tensor.dtype).removeprefix("torch.")
    return target.array(host.array((tensor.float() if name == "bfloat16" else tensor).detach().numpy(), name))


def from_target(target, array):
    values = target.read(array)
    name = host.dtype_name(values)
    return torch.from_numpy(np.array(values, "float32" if name == "bfloat16" else name)).to(
        getattr(torch, name)
    )


def several(results):
    return list(results) if isinstance(results, tuple) else [results]


def run(target, function, *arguments, trained=(), upstream=None, config=None):
    """The results, and then the gradients. `upstream` makes one of a result; by default it is all ones."""
    given = [to_target(target, each) for each in arguments]

    def grads(results):
        floats = [
            each for each in (from_target(target, result) for result in results) if each.is_floating_point()
        ]
        return [to_target(target, (upstream or torch.ones_like)(each)) for each in floats]

    with target.active(), ft.use_config(config):
        if target.arrays.framework == "torch":
            found = _in_torch(function, given, trained, grads)
        else:
            found = several(function(*given))
            found += _mlx_gradients(function, given, trained, grads(found)) if trained else []
        return [from_target(target, each) for each in found]


def _in_torch(function, given, trained, grads):
    leaves = [given[place].requires_grad_() for place in trained]
    results = several(function(*given))
    if not trained:
        return results
    floats = [each for each in results if each.is_floating_point()]
    with torch.autograd.set_multithreading_enabled(False):
        return [*results, *torch.autograd.grad(floats, leaves, grads(results))]


def _mlx_gradients(function, given, trained, grads):
    import mlx.core as mx

    def floats(*changed):
        results = several(
            function(*(dict(enumerate(given)) | dict(zip(trained, changed, strict=True))).values())
        )
        return [each for each in results if mx.issubdtype(each.dtype, mx.floating)]

    return mx.vjp(floats, [given[place] for place in trained], grads)[1]


def has_gradients(target):
    return target.arrays.framework != "numpy"


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def assert_close(got, wanted, tolerance=1e-5):
    for have, want in zip(got, several(wanted) if not isinstance(wanted, list) else wanted, strict=True):
        want = torch.as_tensor(want)
        torch.testing.assert_close(
            have.double(), want.double(), rtol=tolerance, atol=tolerance, equal_nan=True
        )

import torch
from torch.testing import assert_close

from .cases import upstream


def tensors(case, device="cpu", dtype=torch.float32):
    arrays = {name: torch.tensor(array, device=device) for name, array in case.arrays.items()}
    arrays = {name: each.to(dtype) if each.is_floating_point() else each for name, each in arrays.items()}
    return {name: each.requires_grad_(name in case.leaves) for name, each in arrays.items()}


def objective(results):
    return sum(
        (each * torch.tensor(upstream(each.shape, at)).to(each)).sum() for at, each in enumerate(results)
    )


def outcome(function, arrays):
    """The results, and then the gradients."""
    results = function(**arrays)
    leaves = [each for each in arrays.values() if each.requires_grad]
    return [*results, *torch.autograd.grad(objective(results), leaves)]


def assert_matches(actual, wanted):
    assert_close(actual, wanted, rtol=1e-5, atol=1e-5, check_dtype=False, check_device=False, equal_nan=True)

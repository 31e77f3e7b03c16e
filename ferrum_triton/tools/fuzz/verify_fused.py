"""Runs a fused case, and judges its results and its gradients."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import ferrum_triton as ft

from .inputs import in_parent, parent_of
from .programs import FusedCase
from .verdicts import Fault, compare, is_same

# Of the largest value, since one near 0 may be a difference.
_IN_FLOAT32, _IN_FLOAT64 = 1e-5, 1e-12
_DRIFT = 16  # how much more than torch's own float32 a program may lose, where it is badly conditioned


def arguments_of(case: FusedCase, device: str) -> list[Tensor]:
    """It seeds torch's generators. The mask keeps the first element of each slice."""
    torch.manual_seed(case.seed)
    found = [torch.randn(view.shape, device=device) for view in case.views]
    found[-1] = found[-1] > -0.5
    found[-1][tuple(0 if axis in case.axes else slice(None) for axis in range(found[-1].ndim))] = True
    typed = zip(case.views, found, case.dtypes, strict=True)
    return [in_parent(view, values.to(getattr(torch, dtype))) for view, values, dtype in typed]


def with_gradients(
    results: Sequence[Tensor], trained: Sequence[Tensor], upstream: Sequence[Tensor]
) -> list[Tensor]:
    used = [
        (each, grad.to(each.dtype))
        for each, grad in zip(results, upstream, strict=False)
        if each.requires_grad
    ]
    if not used:
        return [*results, *map(torch.zeros_like, trained)]
    outputs, grads = zip(*used, strict=True)
    return [*results, *torch.autograd.grad(outputs, trained, grads, materialize_grads=True)]


def judge(
    case: FusedCase, arguments: Sequence[Tensor], upstream: Sequence[Tensor], got: Sequence[Tensor]
) -> None:
    """`got` has the results, and then the gradients that `upstream` gave."""

    def reference(dtype: torch.dtype) -> list[Tensor]:
        given = [each.detach().to(dtype).contiguous().clone() for each in arguments[:-1]]
        trained = [given[place].requires_grad_() for place in case.trained]
        return with_gradients(case.compute(False, *given, arguments[-1]), trained, upstream)

    is_wide = "float64" in case.dtypes
    wanted, rough = reference(torch.float64), reference(torch.float32)
    results = len(wanted) - len(case.trained)
    for place, (have, want, near) in enumerate(zip(got, wanted, rough, strict=True)):
        name = f"result {place}" if place < results else f"the gradient of v{case.trained[place - results]}"
        if have.shape != want.shape:
            raise Fault(f"{name} has shape {tuple(have.shape)}, and not {tuple(want.shape)}")
        scale, drift = want.abs().max() + 1, _DRIFT * (near - want).abs().max()
        allowed = _IN_FLOAT64 * (scale + drift / _IN_FLOAT32) if is_wide else _IN_FLOAT32 * scale + drift
        compare(name, have.reshape(1, -1), want.reshape(1, -1), allowed * have.is_floating_point())


def verify_fused(case: FusedCase, device: str) -> None:
    arguments, function = arguments_of(case, device), ft.fuse(partial(case.compute, True))
    trained = [arguments[place].requires_grad_() for place in case.trained]
    untouched = [parent_of(each).clone() for each in arguments]
    with ft.batch_invariant(case.invariant):
        results = function(*arguments)
        upstream = [torch.randn_like(each) for each in results if each.is_floating_point()]
        got = with_gradients(results, trained, upstream)
        if device != "cpu" and not all(
            map(is_same, got, with_gradients(function(*arguments), trained, upstream))
        ):
            raise Fault("a second call gave other results")
    if not all(map(is_same, map(parent_of, arguments), untouched)):
        raise Fault("it wrote to an argument")
    judge(case, arguments, upstream, got)

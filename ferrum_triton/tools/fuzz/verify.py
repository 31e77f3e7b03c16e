"""Runs a case and judges its results, its gradient and the memory around them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

import torch
from torch import Tensor

import ferrum_triton as ft

from .case import Case
from .draw import draw_view
from .inputs import Inputs, in_parent, parent_of
from .ops import OPS
from .programs import FusedCase
from .verdicts import Fault, compare, is_same
from .verify_fused import verify_fused

# The error that arithmetic may add before a result is rounded. docs/api.md promises that of float32.
_IN_FLOAT32, _IN_FLOAT64 = 1e-5, 1e-12


def fault_of(case: Case | FusedCase, device: str, config_may_not_fit: bool = False) -> str | None:
    """What is wrong with the call, if anything. An error that it raises is passed on."""
    try:
        # On another thread, a backward would not see the config.
        with torch.autograd.set_multithreading_enabled(False), ft.use_config(case.config):
            if isinstance(case, FusedCase):
                verify_fused(case, device)
            else:
                _verify(Inputs(case, device))
    except Fault as fault:
        return str(fault)
    except ft.ConfigError:
        if not (config_may_not_fit and case.config):
            raise
        return fault_of(replace(case, config=None), device)
    return None


def _verify(inputs: Inputs) -> None:
    case, op = inputs.case, OPS[inputs.case.op].op_for(inputs.case.options)
    # Dense rows, since torch's sum down long columns reads unwritten scratch, which initcheck reports.
    x = inputs.as_rows(inputs.x.detach()).to(torch.float64, copy=True).contiguous()
    x.requires_grad_(case.gradient)
    slices, share = inputs.slices(x), inputs.share_of_row()
    wanted = op.define(slices)
    scales = op.error_scales(slices, tuple(each.double() for each in wanted))
    results = _run(inputs)
    as_rows = inputs.as_rows if op.primitive.elementwise else inputs.results_as_rows
    tolerance = _tolerance(inputs.x, results[0])
    for result, want, scale in zip(results, wanted, scales, strict=True):
        if share:
            want, scale = (share * each.sum(0, keepdim=True) for each in (want, scale))
        compare("the result", as_rows(result), want, tolerance * scale * result.is_floating_point())
    if not case.gradient:
        return

    if OPS[case.op].ranks:  # indices have no gradient
        results, wanted = results[:1], wanted[:1]
    upstream = [torch.randn_like(result) for result in results]
    if case.strided_upstream:
        upstream = [in_parent(draw_view(Random(case.seed), each.shape), each) for each in upstream]
    (gradient,) = torch.autograd.grad(results, inputs.x, upstream)
    upstream = [as_rows(each).double() for each in upstream]
    if share:
        upstream = [share * upstream[0].expand_as(wanted[0])]
    (want,) = torch.autograd.grad(wanted, x, upstream)
    # A gradient is a difference of terms, which are about as large as the largest of these.
    terms = want.abs().amax(1, keepdim=True) + sum(each.abs().amax(1, keepdim=True) for each in upstream)
    drift = max(case.reduced_count / 100, 1) if op.primitive.monoid == "multiply" else 1
    moved = op.rounding_in_gradient(slices, upstream[0]) * abs(
        slices.given.get("scale", 1) / slices.given.get("temperature", 1)
    )
    allowed = _tolerance(gradient) * drift * terms + torch.finfo(results[0].dtype).eps * moved
    compare("the gradient", inputs.as_rows(gradient), want, allowed)


def _tolerance(*typed: Tensor) -> float:
    return _IN_FLOAT64 if any(each.dtype is torch.float64 for each in typed) else _IN_FLOAT32


def _several(results: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def _run(inputs: Inputs) -> list[Tensor]:
    """The results of the case's call, which must repeat and write nowhere else."""
    function: Callable[..., Tensor] = getattr(ft, inputs.case.op)
    arguments, keywords = inputs.arguments()
    untouched = parent_of(inputs.x).clone()
    with ft.batch_invariant(inputs.case.invariant):
        results = _several(function(*arguments, **keywords))
        may_race = inputs.x.is_cuda
        if may_race and not all(map(is_same, results, _several(function(*arguments, **keywords)))):
            raise Fault("a second call gave other results")
        if not is_same(parent_of(inputs.x), untouched):
            raise Fault("it wrote to x")
        if inputs.out is None:
            return results
        expected = parent_of(inputs.out).clone()
        out = function(*arguments, **keywords, out=inputs.out)
    expected.as_strided(out.shape, out.stride(), out.storage_offset()).copy_(out)
    if not is_same(parent_of(out), expected):
        raise Fault("it wrote outside out")
    return [out]

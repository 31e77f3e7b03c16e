"""The gradients of softmax and log_softmax from their results, as ops for the row-wise kernels.

The state is a sum, and a second field that stays 0.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .folding import across_lanes, within_lanes
from .memory import load
from .numerics import add, exp_of_product, widen_vectors
from .row_op import RowOp
from .softmax import Logits, Scaling, scaling_of, slope, squash
from .tiles import Operand, Site, Slices


class SoftmaxGradient(NamedTuple):
    x: Operand  # the forward's result
    grad: Operand
    logits: Logits  # the forward's arguments; their `x` is there only under a softcap


@triton.jit
def _begin(inputs: SoftmaxGradient, slices: Slices, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return scaling_of(inputs.logits, slices, DTYPE, TILE)


@triton.jit
def _load(inputs: SoftmaxGradient, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr) -> tl.tuple:
    """A pass does not read what it leaves unused: log_softmax's fold reads `grad` alone."""
    grad, result = load(inputs.grad, site, TILE, EVICT), load(inputs.x, site, TILE, EVICT)
    keep = site.valid
    if len(inputs.logits.mask) > 0:
        keep = keep & load(inputs.logits.mask, site, TILE)
    logits = load(inputs.logits.x, site, TILE, EVICT) if len(inputs.logits.softcap) > 0 else result
    return result, grad, keep, logits


@triton.jit
def _fold(
    slabs: tl.tuple, DTYPE: tl.constexpr, TILE: tl.constexpr, WHOLE: tl.constexpr, DOT: tl.constexpr
) -> tl.tuple:
    total = 0.0
    for slab in tl.static_range(len(slabs)):
        result, grad, keep, _ = slabs[slab]
        terms = widen_vectors(grad, DTYPE)
        if DOT:
            terms *= widen_vectors(result, DTYPE)
        total += within_lanes(tl.where(keep, terms, 0), add, TILE)
    if WHOLE:
        total = across_lanes((total,), add, TILE)[0]
    return total, tl.zeros_like(total)


@triton.jit
def _fold_products(
    inputs: SoftmaxGradient, slabs: tl.tuple, scaling: Scaling, TILE: tl.constexpr, WHOLE: tl.constexpr
) -> tl.tuple:
    return _fold(slabs, scaling.gain.dtype, TILE, WHOLE, DOT=True)


@triton.jit
def _fold_grads(
    inputs: SoftmaxGradient, slabs: tl.tuple, scaling: Scaling, TILE: tl.constexpr, WHOLE: tl.constexpr
) -> tl.tuple:
    return _fold(slabs, scaling.gain.dtype, TILE, WHOLE, DOT=False)


@triton.jit
def _combine(a: tl.tuple, b: tl.tuple, scaling: Scaling) -> tl.tuple:
    return a[0] + b[0], a[1]


@triton.jit
def _merge_lanes(state: tl.tuple, scaling: Scaling, TILE: tl.constexpr) -> tl.tuple:
    total = across_lanes(state[:1], add, TILE)[0]
    return total, tl.zeros_like(total)


@triton.jit
def _settle(state: tl.tuple) -> tl.tuple:
    return state


@triton.jit
def _rebase(settled: tl.tuple, own: tl.tuple, scaling: Scaling) -> tl.tuple:
    return settled


@triton.jit
def _to_x(dz: tl.tensor, logits: Logits, loaded: tl.tuple, scaling: Scaling) -> tl.tensor:
    dx = dz * slope(logits, squash(logits, widen_vectors(loaded[3], dz.dtype), scaling), scaling)
    return tl.where(loaded[2], dx, 0) if len(logits.mask) > 0 else dx


@triton.jit
def _softmax_gradient(
    inputs: SoftmaxGradient, loaded: tl.tuple, state: tl.tuple, scaling: Scaling
) -> tl.tensor:
    DTYPE: tl.constexpr = scaling.gain.dtype
    dz = widen_vectors(loaded[0], DTYPE) * (widen_vectors(loaded[1], DTYPE) - state[0])
    return _to_x(dz, inputs.logits, loaded, scaling)


@triton.jit
def _log_softmax_gradient(
    inputs: SoftmaxGradient, loaded: tl.tuple, state: tl.tuple, scaling: Scaling
) -> tl.tensor:
    DTYPE: tl.constexpr = scaling.gain.dtype
    dz = widen_vectors(loaded[1], DTYPE) - exp_of_product(widen_vectors(loaded[0], DTYPE), 1.0) * state[0]
    return _to_x(dz, inputs.logits, loaded, scaling)


def softmax_backward_op(finish: str, accumulator: tl.dtype) -> RowOp:
    fold, emit = {
        "softmax_backward": (_fold_products, _softmax_gradient),
        "log_softmax_backward": (_fold_grads, _log_softmax_gradient),
    }[finish]
    return RowOp(accumulator, 0.0, _begin, _load, fold, _combine, _merge_lanes, _settle, _rebase, emit)

"""Softmax and log_softmax, as ops for the row-wise kernels."""

from typing import NamedTuple

import triton
import triton.language as tl

from . import logsumexp
from .memory import load, load_per_slice
from .numerics import INF, exp_of_product, is_finite, reciprocal, tanh, widen, widen_vectors
from .row_op import RowOp
from .tiles import Operand, Site, Slices


class Logits(NamedTuple):
    x: Operand
    mask: Operand  # optional, as are the rest
    scale: tl.tuple
    scale_array: Operand
    softcap: tl.tuple


class Scaling(NamedTuple):
    """The logits are `gain * x * factor`, or `gain * tanh(x * factor)` under a softcap."""

    factor: tl.tensor
    gain: tl.tensor


@triton.jit
def scaling_of(inputs: Logits, slices: Slices, DTYPE: tl.constexpr, TILE: tl.constexpr) -> Scaling:
    if len(inputs.scale_array) > 0:
        scale = widen(load_per_slice(inputs.scale_array, slices, TILE), DTYPE)
    else:
        scale = tl.full((), inputs.scale[0] if len(inputs.scale) > 0 else 1.0, DTYPE)
    if len(inputs.softcap) > 0:
        softcap = tl.full((), inputs.softcap[0], DTYPE)
        return Scaling(scale / softcap, softcap)
    else:
        # Only the sign is applied before the maximum is subtracted, since that product is exact.
        ordinary = is_finite(scale) & (scale != 0)
        sign = tl.where(scale < 0, -1.0, 1.0).to(DTYPE)
        return Scaling(tl.where(ordinary, sign, scale), tl.where(ordinary, tl.abs(scale), 1))


@triton.jit
def load_logits(inputs: Logits, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr) -> tl.tuple:
    """x as it is stored, and which elements count, or for rows maybe which vectors."""
    keep = site.valid
    if len(inputs.mask) > 0:
        keep = keep & load(inputs.mask, site, TILE)
    x = load(inputs.x, site, TILE, EVICT)
    return x, logsumexp.to_keep(keep, x, TILE)


@triton.jit
def squash(inputs: Logits, x: tl.tensor, scaling: Scaling) -> tl.tensor:
    """The logits before their gain, with no mask."""
    u = x * scaling.factor
    return tanh(u) if len(inputs.softcap) > 0 else u


@triton.jit
def slope(inputs: Logits, u: tl.tensor, scaling: Scaling) -> tl.tensor:
    """The derivative of the logits by x, where `squash` gave u."""
    scale = scaling.factor * scaling.gain
    return scale * (1 - u * u) if len(inputs.softcap) > 0 else scale


@triton.jit
def _slab(inputs: Logits, loaded: tl.tuple, scaling: Scaling) -> tl.tuple:
    """The logits before their gain, as `logsumexp.fold` takes them."""
    x, keep = loaded
    return logsumexp.as_slab(squash(inputs, widen_vectors(x, scaling.gain.dtype), scaling), keep)


@triton.jit
def _fold(
    inputs: Logits,
    slabs: tl.tuple,
    scaling: Scaling,
    TILE: tl.constexpr,
    WHOLE: tl.constexpr,
    PRECISE: tl.constexpr,
) -> tl.tuple:
    return logsumexp.fold(
        [_slab(inputs, slab, scaling) for slab in slabs], scaling.gain, TILE, WHOLE, PRECISE
    )


@triton.jit
def _fold_softmax(
    inputs: Logits, slabs: tl.tuple, scaling: Scaling, TILE: tl.constexpr, WHOLE: tl.constexpr
) -> tl.tuple:
    return _fold(inputs, slabs, scaling, TILE, WHOLE, PRECISE=False)


@triton.jit
def _fold_log_softmax(
    inputs: Logits, slabs: tl.tuple, scaling: Scaling, TILE: tl.constexpr, WHOLE: tl.constexpr
) -> tl.tuple:
    return _fold(inputs, slabs, scaling, TILE, WHOLE, PRECISE=True)


@triton.jit
def _combine(a: tl.tuple, b: tl.tuple, scaling: Scaling) -> tl.tuple:
    return logsumexp.combine(a, b, scaling.gain)


@triton.jit
def _merge_lanes(state: tl.tuple, scaling: Scaling, TILE: tl.constexpr) -> tl.tuple:
    return logsumexp.merge_lanes(state, scaling.gain, TILE)


@triton.jit
def _origin_and_share(state: tl.tuple) -> tl.tuple:
    return logsumexp.origin(state[0]), tl.where(is_finite(state[0]), reciprocal(1 + state[1]), float("nan"))


@triton.jit
def _origin_and_log(state: tl.tuple) -> tl.tuple:
    return logsumexp.origin(state[0]), logsumexp.log_of_sum(state)


@triton.jit
def _rebase_share(settled: tl.tuple, own: tl.tuple, scaling: Scaling) -> tl.tuple:
    return logsumexp.origin(own[0]), settled[1] * exp_of_product(own[0] - settled[0], scaling.gain)


@triton.jit
def _rebase_log(settled: tl.tuple, own: tl.tuple, scaling: Scaling) -> tl.tuple:
    return logsumexp.origin(own[0]), settled[1] + (settled[0] - own[0]) * scaling.gain


@triton.jit
def _probabilities(inputs: Logits, loaded: tl.tuple, settled: tl.tuple, scaling: Scaling) -> tl.tensor:
    # Spelled as in `logsumexp.fold`, so that a resident row computes each exponential once.
    result = exp_of_product(_slab(inputs, loaded, scaling)[0] - settled[0], scaling.gain) * settled[1]
    return tl.where(loaded[1], result, 0) if len(inputs.mask) > 0 else result


@triton.jit
def _log_probabilities(inputs: Logits, loaded: tl.tuple, settled: tl.tuple, scaling: Scaling) -> tl.tensor:
    result = (_slab(inputs, loaded, scaling)[0] - settled[0]) * scaling.gain - settled[1]
    return tl.where(loaded[1], result, -INF) if len(inputs.mask) > 0 else result


def softmax_op(finish: str, accumulator: tl.dtype) -> RowOp:
    fold, *writing = {
        "softmax": (_fold_softmax, _origin_and_share, _rebase_share, _probabilities),
        "log_softmax": (_fold_log_softmax, _origin_and_log, _rebase_log, _log_probabilities),
    }[finish]
    return RowOp(accumulator, -INF.value, scaling_of, load_logits, fold, _combine, _merge_lanes, *writing)

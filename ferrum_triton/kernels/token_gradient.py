"""A token's log-probability and its gradient from one read of the logits, as an op for the row-wise kernels.

`ops/linear/one_pass.py` has the formula. The fold is log_softmax's, and the exponentials are softmax's.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..core.primitive import CONFIDENT
from . import logsumexp
from .coalescing import store_tile
from .memory import load_per_slice, slice_pointers
from .numerics import INF, exp_of_product, expm1, widen, widen_vectors
from .row_op import RowOp
from .softmax import Logits, Scaling, load_logits, scaling_of, slope, squash
from .tiles import Operand, Site, Slices, coordinates

_CONFIDENT = tl.constexpr(CONFIDENT)


class TokenGradient(NamedTuple):
    x: Operand
    unused: tl.tuple  # where the kernels look for a second array to prefetch
    logits: Logits
    chosen: Operand
    weight: Operand
    log_p: Operand
    at_token: Operand


class _Row(NamedTuple):
    scaling: Scaling
    chosen: tl.tensor  # the token's logit, before its gain
    weight: tl.tensor
    log_p: tl.tensor  # where it goes, as is the next
    at_token: tl.tensor
    valid: tl.tensor


@triton.jit
def _begin(inputs: TokenGradient, slices: Slices, DTYPE: tl.constexpr, TILE: tl.constexpr) -> _Row:
    scaling = scaling_of(inputs.logits, slices, DTYPE, TILE)
    return _Row(
        scaling,
        squash(inputs.logits, widen(load_per_slice(inputs.chosen, slices, TILE), DTYPE), scaling),
        load_per_slice(inputs.weight, slices, TILE),
        slice_pointers(inputs.log_p, slices, TILE),
        slice_pointers(inputs.at_token, slices, TILE),
        slices.valid,
    )


@triton.jit
def _load(inputs: TokenGradient, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr) -> tl.tuple:
    """The logits, which of them count, and which vector is the first of its row."""
    return load_logits(inputs.logits, site, TILE, EVICT) + (coordinates(site)[-1] < TILE.vector,)


@triton.jit
def _slab(inputs: TokenGradient, loaded: tl.tuple, row: _Row) -> tl.tuple:
    u = squash(inputs.logits, widen_vectors(loaded[0], row.weight.dtype), row.scaling)
    return logsumexp.as_slab(u, loaded[1])


@triton.jit
def _fold(
    inputs: TokenGradient, slabs: tl.tuple, row: _Row, TILE: tl.constexpr, WHOLE: tl.constexpr
) -> tl.tuple:
    return logsumexp.fold([_slab(inputs, slab, row) for slab in slabs], row.scaling.gain, TILE, WHOLE, True)


@triton.jit
def _combine(a: tl.tuple, b: tl.tuple, row: _Row) -> tl.tuple:
    return logsumexp.combine(a, b, row.scaling.gain)


@triton.jit
def _merge_lanes(state: tl.tuple, row: _Row, TILE: tl.constexpr) -> tl.tuple:
    return logsumexp.merge_lanes(state, row.scaling.gain, TILE)


@triton.jit
def _settle(state: tl.tuple) -> tl.tuple:
    return logsumexp.origin(state[0]), logsumexp.log_of_sum(state)


@triton.jit
def _rebase(settled: tl.tuple, own: tl.tuple, row: _Row) -> tl.tuple:
    """The whole slice's pair stays at the end, so that every part gives the token the same bits."""
    log_sum = settled[1] + (settled[0] - own[0]) * row.scaling.gain
    return logsumexp.origin(own[0]), log_sum, settled[0], settled[1]


@triton.jit
def _as_settled(settled: tl.tuple, own: tl.tuple, row: _Row) -> tl.tuple:
    return settled


@triton.jit
def _emit(inputs: TokenGradient, loaded: tl.tuple, settled: tl.tuple, row: _Row) -> tl.tensor:
    """A row's first vector also stores the token's two results. Stores to one address would queue in L2."""
    log_p, dropped = (row.chosen - settled[-2]) * row.scaling.gain - settled[-1], row.weight == 0
    shortfall = tl.where(log_p > -_CONFIDENT, -expm1(log_p), 1 - exp_of_product(log_p, 1.0))
    at_token = tl.where(dropped, 0, row.weight * shortfall * slope(inputs.logits, row.chosen, row.scaling))
    is_first = row.valid & loaded[2]
    from_any_lane = tl.full(is_first.shape, 0, tl.int32)
    store_tile(row.log_p + from_any_lane, log_p, is_first)
    store_tile(row.at_token + from_any_lane, at_token, is_first)

    # Spelled as in `logsumexp.fold`, so that a resident row computes each exponential once.
    u = _slab(inputs, loaded, row)[0]
    terms = exp_of_product(u - settled[0], row.scaling.gain)
    share = -row.weight * exp_of_product(-settled[1], 1.0)
    return tl.where(dropped, 0, terms * (share * slope(inputs.logits, u, row.scaling)))


def token_gradient_op(accumulator: tl.dtype, capped: bool) -> RowOp:
    """A cap's slope needs the logits, and holding their exponentials too would take twice the registers."""
    steps = _begin, _load, _fold, _combine, _merge_lanes, _settle, _as_settled if capped else _rebase, _emit
    return RowOp(accumulator, -INF.value, *steps)

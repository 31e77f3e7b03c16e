"""The gradients that need no fold, as ops for `pointwise.py`. `ops/common/` has their formulas."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..core.primitive import CONFIDENT
from .launch_order import take_turn
from .memory import load, load_per_slice, slice_pointers
from .numerics import INF, exp_of_product, expm1, narrow, widen_vectors
from .pick import at_tokens, token_pointers
from .pointwise import PointOp
from .softmax import Logits, Scaling, scaling_of, slope, squash
from .sorting import sort_with_places
from .tiles import (
    REDUCED_AXIS,
    VECTOR_AXIS,
    Operand,
    Shape,
    Site,
    Slices,
    axis_range,
    coordinates,
    locate_slices,
)

# Below this a probability is 0, in float64 too.
_LEAST_LOG = tl.constexpr(-1000.0)
_CONFIDENT = tl.constexpr(CONFIDENT)


class Tokens(NamedTuple):
    tokens: Operand
    weights: Operand
    classes: tl.tensor
    stride: tl.tensor  # from one token of a slice to the next
    count: tl.tuple  # optional: one token needs no loop


class LogitsGradient(NamedTuple):
    logits: Logits
    chosen: Tokens  # optional
    top: Operand
    log_sum: Operand
    weight: Operand
    log_weight: Operand  # optional, as is the offset
    offset: Operand


class _Row(NamedTuple):
    scaling: Scaling
    top: tl.tensor
    log_sum: tl.tensor
    weight: tl.tensor
    log_weight: tl.tensor
    offset: tl.tensor
    first_token: tl.tuple
    token_places: tl.tuple


@triton.jit
def _or_zero(operand: Operand, slices: Slices, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    if len(operand) > 0:
        return load_per_slice(operand, slices, TILE)
    else:
        return tl.full((), 0, DTYPE)


@triton.jit
def _token_places(chosen: Tokens, slices: Slices, TILE: tl.constexpr) -> tl.tuple:
    return slice_pointers(chosen.tokens, slices, TILE), slice_pointers(chosen.weights, slices, TILE)


@triton.jit
def _token(chosen: Tokens, places: tl.tuple, k: tl.tensor) -> tl.tuple:
    """Token k of each slice, or -1 if it is out of range, and its weight."""
    tokens, weights = places
    token = tl.load(tokens + k * chosen.stride).to(tl.int64)
    return tl.where((token >= 0) & (token < chosen.classes), token, -1), tl.load(weights + k)


@triton.jit
def _begin(inputs: LogitsGradient, slices: Slices, DTYPE: tl.constexpr, TILE: tl.constexpr) -> _Row:
    places = _token_places(inputs.chosen, slices, TILE) if len(inputs.chosen) > 0 else ()
    first_token = _token(inputs.chosen, places, 0) if len(inputs.chosen) > 0 else ()
    return _Row(
        scaling_of(inputs.logits, slices, DTYPE, TILE),
        load_per_slice(inputs.top, slices, TILE),
        load_per_slice(inputs.log_sum, slices, TILE),
        load_per_slice(inputs.weight, slices, TILE),
        _or_zero(inputs.log_weight, slices, DTYPE, TILE),
        _or_zero(inputs.offset, slices, DTYPE, TILE),
        first_token,
        places,
    )


@triton.jit
def _load(inputs: LogitsGradient, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr) -> tl.tuple:
    """x, which elements the mask keeps, and their classes: each vector's first, and the steps from there."""
    keep = load(inputs.logits.mask, site, TILE) if len(inputs.logits.mask) > 0 else tl.full((), 1, tl.int1)
    classes = coordinates(site)[-1], axis_range(1 if TILE.columns else TILE.vector, VECTOR_AXIS)
    return load(inputs.logits.x, site, TILE, EVICT), keep, classes


@triton.jit
def _is_at(token: tl.tensor, classes: tl.tuple) -> tl.tensor:
    return token.to(classes[0].dtype) - classes[0] == classes[1]


@triton.jit
def _add_tokens(
    dz: tl.tensor, inputs: LogitsGradient, row: _Row, leads: tl.tensor, classes: tl.tuple
) -> tl.tensor:
    """Where p is near 1 it would cancel against its token, so it enters as 1, and its shortfall after."""
    whole = row.weight - row.log_weight * row.log_sum if len(inputs.log_weight) > 0 else row.weight
    shortfall = whole * expm1(-row.log_sum)
    token, weight = row.first_token
    if len(inputs.chosen.count) == 0:  # the same sum, arranged to cost each element less
        return tl.where(_is_at(token, classes), tl.where(leads, whole + weight + shortfall, dz + weight), dz)
    else:
        dz = tl.where(leads, whole, dz)
        dz = tl.where(_is_at(token, classes), dz + weight, dz)
        k = tl.full((), 1, classes[0].dtype)
        while k < inputs.chosen.count[0]:
            token, weight = _token(inputs.chosen, row.token_places, k)
            dz = tl.where(_is_at(token, classes), dz + weight, dz)
            k += 1
        return tl.where(leads, dz + shortfall, dz)


@triton.jit
def _logits_gradient(inputs: LogitsGradient, loaded: tl.tuple, state: tl.tuple, row: _Row) -> tl.tensor:
    x, keep, classes = loaded
    u = squash(inputs.logits, widen_vectors(x, row.top.dtype), row.scaling)
    log_p = (u - row.top) * row.scaling.gain - row.log_sum
    factor, weighted = row.weight, row.weight != 0
    if len(inputs.log_weight) > 0:
        factor = factor + row.log_weight * tl.maximum(log_p, _LEAST_LOG)
        weighted = weighted | (row.log_weight != 0)
    dz = tl.where(weighted & (u != -INF), exp_of_product(log_p, 1.0) * factor, 0)
    if len(inputs.chosen) > 0:
        dz = _add_tokens(
            dz,
            inputs,
            row,
            u == tl.where(weighted & (row.log_sum < _CONFIDENT), row.top, float("nan")),
            classes,
        )
    if len(inputs.offset) > 0:
        dz += row.offset
    if len(inputs.logits.scale) + len(inputs.logits.scale_array) + len(inputs.logits.softcap) > 0:
        dz = tl.where(dz == 0, 0, dz * slope(inputs.logits, u, row.scaling))
    return tl.where(keep, dz, 0)


@triton.jit
def _add_in_run(token_a: tl.tensor, sum_a: tl.tensor, token_b: tl.tensor, sum_b: tl.tensor) -> tl.tuple:
    return token_b, tl.where(token_a == token_b, sum_a + sum_b, sum_b)


@triton.jit
def rewrite_tokens(
    inputs: LogitsGradient,
    count: tl.tensor,
    out: Operand,
    shape: Shape,
    TILE: tl.constexpr,
    BITS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Follows a pass that left the tokens out, and works out their gradients afresh, to be rounded once.

    Sorted, a token's copies lie side by side, and the last has the sum of their weights.
    """
    take_turn(OVERLAP)
    slices = locate_slices(tl.program_id(0).to(TILE.index), shape, TILE)
    row = _begin(inputs, slices, inputs.top.pointer.dtype.element_ty, TILE)
    classes, place = inputs.chosen.classes, axis_range(TILE.reduced, REDUCED_AXIS)
    token = _token(inputs.chosen, row.token_places, tl.minimum(place, count - 1))[0]
    token = tl.where((token >= 0) & (place < count), token, classes).to(TILE.index)
    token, place = sort_with_places(tl.reshape(token, (TILE.outer, TILE.reduced)), BITS)
    weight = tl.load(tl.reshape(row.token_places[1], (TILE.outer, 1)) + tl.minimum(place, count - 1))
    weight = tl.associative_scan((token, weight), 1, _add_in_run)[1][None, :, :, None, None]
    to_come = tl.associative_scan((token, tl.full(token.shape, 1, tl.int32)), 1, _add_in_run, reverse=True)[1]
    token = token[None, :, :, None, None]
    writes = slices.valid & (token < classes) & (to_come[None, :, :, None, None] == 1)

    x, keep = at_tokens(inputs.logits, token, writes, slices)
    row = _Row(row.scaling, row.top, row.log_sum, row.weight, row.log_weight, row.offset, (token, weight), ())
    dx = _logits_gradient(inputs, (x, keep, (token, 0)), (), row)
    tl.store(token_pointers(out, token, slices), narrow(dx, out.pointer.dtype.element_ty), writes)


class Affine(NamedTuple):
    x: Operand
    mask: Operand  # optional, as are the centre and the offset
    weight: Operand
    centre: Operand
    offset: Operand


@triton.jit
def _begin_affine(inputs: Affine, slices: Slices, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    centre, offset = (
        _or_zero(inputs.centre, slices, DTYPE, TILE),
        _or_zero(inputs.offset, slices, DTYPE, TILE),
    )
    return centre, load_per_slice(inputs.weight, slices, TILE), offset


@triton.jit
def _load_affine(inputs: Affine, site: Site, TILE: tl.constexpr, EVICT: tl.constexpr) -> tl.tuple:
    keep = load(inputs.mask, site, TILE) if len(inputs.mask) > 0 else tl.full((), 1, tl.int1)
    return load(inputs.x, site, TILE, EVICT), keep


@triton.jit
def _affine(inputs: Affine, loaded: tl.tuple, state: tl.tuple, row: tl.tuple) -> tl.tensor:
    centre, weight, offset = row
    return tl.where(loaded[1], (widen_vectors(loaded[0], weight.dtype) - centre) * weight + offset, 0)


def point_op(finish: str, accumulator: tl.dtype) -> PointOp:
    if finish == "affine":
        return PointOp(accumulator, _begin_affine, _load_affine, _affine)
    return PointOp(accumulator, _begin, _load, _logits_gradient)

"""The pass over x of a top-k: ops for the kernels of `reduce.py` that also leave each block's greatest score.

An element's score is its value, turned so that the best is the greatest. It fits the element's own type.
"""

from dataclasses import replace
from typing import NamedTuple

import triton
import triton.language as tl

from .coalescing import store_tile
from .finishes import FINISHES
from .memory import slice_pointers
from .monoids import MONOIDS, Reduction, unchanged
from .numerics import highest, lowest, maximum, narrow
from .ordering import fold_axis
from .softmax import scaling_of
from .stats import STATS_FINISHES, STATS_MONOIDS, fold_terms
from .tiles import REDUCED_AXIS, UNROLL_AXIS, VECTOR_AXIS, Operand, Site, Slices, axis_range, coordinates

BLOCK = tl.constexpr(64)  # so that the maxima take 1.6% of the input's memory
PARTS = tl.constexpr(8)  # the vectors in a block, and the elements in a vector


class Ranked(NamedTuple):
    """`Logits`, and where the maxima of their blocks go."""

    x: Operand
    mask: Operand = ()  # type: ignore[assignment]  # optional, as are the rest
    scale: tl.tuple = ()
    scale_array: Operand = ()  # type: ignore[assignment]
    softcap: tl.tuple = ()
    maxima: Operand = ()  # type: ignore[assignment]


@triton.jit
def _reversed(x: tl.tensor) -> tl.tensor:
    return x * -1.0 if x.dtype.is_floating() else lowest(x) + highest(x) - x


@triton.constexpr_function
def _lowest_finite(dtype: tl.dtype) -> float:
    return float(-(2 - 2.0**-dtype.fp_mantissa_width) * 2.0**dtype.exponent_bias)


@triton.jit
def scores_of(
    source: Ranked, x: tl.tensor, valid: tl.tensor, slices: Slices, TILE: tl.constexpr
) -> tl.tensor:
    """Of a tile that is widened and mapped. A gain and a cap keep the order, so only the sign is applied."""
    if len(source.softcap) > 0:  # under a cap, -inf is likelier than a masked class
        factor = scaling_of(source, slices, x.dtype, TILE).factor
        x = x * ((factor > 0).to(x.dtype) - (factor < 0).to(x.dtype))
        x = maximum(x, tl.full((), _lowest_finite(source.x.pointer.dtype.element_ty), x.dtype))
    elif len(source.scale) + len(source.scale_array) > 0:
        x = x * scaling_of(source, slices, x.dtype, TILE).factor
    return tl.where(valid, x, lowest(x))


@triton.jit
def _leave_maxima(
    source: Ranked, site: Site, x: tl.tensor, valid: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    """A lane holds runs of neighbouring elements, and a few lanes make a block. It gives the runs' maxima."""
    if len(source.mask) == 0 and not TILE.cuts_vectors:  # what is not valid repeats the slice's end
        valid = tl.full((), 1, tl.int1)
    scores = scores_of(source, x, valid, site.slices, TILE)
    runs = fold_axis((scores,), UNROLL_AXIS if TILE.columns else VECTOR_AXIS, maximum, False)[0]
    if len(source.maxima) > 0:
        LANES: tl.constexpr = BLOCK // (TILE.group if TILE.columns else TILE.vector)
        lanes = tl.reshape(
            runs, (runs.shape[0], TILE.outer, TILE.reduced // LANES, LANES, TILE.inner, TILE.kept_vector)
        )
        blocks = tl.reshape(
            tl.broadcast_to(fold_axis((lanes,), 3, maximum, False)[0], lanes.shape), runs.shape
        )
        _store_maxima(source.maxima, site, blocks, LANES, TILE)
    return runs


@triton.jit
def _store_maxima(
    maxima: Operand, site: Site, blocks: tl.tensor, LANES: tl.constexpr, TILE: tl.constexpr
) -> None:
    """A block's first lane stores it. The last block's other lanes fill its vector, which is read whole."""
    place = coordinates(site)[-1]
    first = tl.where(site.whole, place, highest(place))
    if TILE.columns:
        place, first = tl.min(place, UNROLL_AXIS, keep_dims=True), tl.min(first, UNROLL_AXIS, keep_dims=True)
    block, stores = place // BLOCK, first & (BLOCK - 1) == 0
    STEP: tl.constexpr = TILE.step * (1 if TILE.columns else TILE.vector)
    if not TILE.interior or BLOCK * PARTS > STEP:
        lane, last = axis_range(TILE.reduced, REDUCED_AXIS) % LANES, (site.length - 1) // BLOCK
        fills = site.slices.valid & (block == last) & (lane > 0) & (last % PARTS + lane < PARTS)
        block, blocks, stores = block + lane, tl.where(lane == 0, blocks, 0), stores | fills
    pointers = slice_pointers(maxima, site.slices, TILE) + block
    store_tile(pointers, narrow(blocks, pointers.dtype.element_ty), stores)


@triton.jit
def _site(source: Ranked, site: Site, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return source, site


@triton.jit
def _fold_scores(x: tl.tensor, context: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return fold_axis((_leave_maxima(context[0], context[1], x, valid, TILE),), UNROLL_AXIS, maximum, False)


@triton.jit
def _fold_logits(x: tl.tensor, context: tl.tuple, valid: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    source, site = context
    _leave_maxima(source, site, x, valid, TILE)
    return fold_terms(x, (source, scaling_of(source, site.slices, x.dtype, TILE)), valid, TILE)


def maxima_op(finish: str, accumulator: tl.dtype) -> Reduction:
    """Its results are the state of each slice of logits, or else its greatest score."""
    if finish == "likeliest":
        monoid = replace(STATS_MONOIDS["logsumexp"], fold=_fold_logits)
        return Reduction(accumulator, unchanged, monoid, STATS_FINISHES["stats"], _site)
    turned = _reversed if finish == "smallest" else unchanged
    return Reduction(
        accumulator, turned, replace(MONOIDS["max"], fold=_fold_scores), FINISHES["value"], _site
    )

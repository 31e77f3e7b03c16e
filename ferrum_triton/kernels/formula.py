"""The kernel of a formula: arithmetic on small arrays, with an element to a thread."""

from dataclasses import dataclass

import triton
import triton.language as tl

from .compiled_in import CompiledIn
from .indexing import strided_offset, unravel
from .launch_order import take_turn
from .numerics import narrow


@dataclass(frozen=True, repr=False)
class Formula(CompiledIn):
    compute: triton.JITFunction  # `(loaded, numbers) -> results`
    module: str  # its name holds a digest of the whole source, which so enters the cache key


@triton.jit
def compute_formula(
    arrays: tl.tuple,
    numbers: tl.tuple,
    results: tl.tuple,
    result_strides: tl.tuple,
    sizes: tl.tuple,
    count: tl.tensor,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each of `arrays` is a pointer and its strides."""
    take_turn(OVERLAP)
    index = tl.program_id(0).to(TILE.index) * TILE.outer + tl.arange(0, TILE.outer)
    place = unravel(tl.minimum(index, count - 1), sizes)
    loaded: tl.tuple = ()
    for i in tl.static_range(len(arrays)):
        loaded = loaded + (tl.load(arrays[i][0] + strided_offset(place, arrays[i][1])),)
    values = FORMULA.compute(loaded, numbers)
    for i in tl.static_range(len(results)):
        pointers = results[i] + strided_offset(place, result_strides)
        tl.store(pointers, narrow(values[i], results[i].dtype.element_ty), index < count)

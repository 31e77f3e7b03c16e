"""How many registers a thread of a fused pass may have.

Unasked, ptxas takes so many that too few programs are left to load while others compute. Each limit here
is the most at which one more program fits a multiprocessor. The gains are on an H100 with Triton 3.9.
"""

from ...trace.fused.passes import Pass
from .tiling import ALL_REGISTERS, WARP, Tiling

_CORE_REGISTERS = 65536
_ROOMY_WORDS = 80  # of arrays that a thread holds. With more, 128 registers are too few
_FEW_WORDS = 40  # the same for 80 or 96 registers
_FEW_STEPS = 48  # a KL's backward has 38. A JS's has 90, and would spill 400 bytes


def register_limit(tiling: Tiling, work: Pass, holds_slices: bool) -> int | None:
    tile, call = tiling.tile, tiling.problem.call
    words = tiling.held * (tiling.steps if holds_slices else 1) * call.accumulator.size // 4  # of one array
    if work.totals.results:  # its grid is one wave, so we must know how many fit: 10% for a layer norm
        words *= call.primitive.streams
        if words <= _ROOMY_WORDS and not tile.columns:
            return 128
        return 168 if words <= 128 and tiling.warps <= 4 else ALL_REGISTERS
    if tile.columns:  # a thread to each short column, as in a segmentation loss
        is_small = holds_slices and len(work.stages) == tile.lanes == 1 and words * work.whole <= _FEW_WORDS
        return 96 if is_small else ALL_REGISTERS
    words *= work.arrays
    as_loaded = words * call.x.dtype.size // call.accumulator.size
    if tile.peers == 1 or (words > _ROOMY_WORDS and as_loaded > 64):
        return None
    if words > _ROOMY_WORDS and tiling.warps <= 4:
        return 168
    # A short pass can keep halves as they were loaded: 7% for the backward of a reverse KL.
    is_short = len(work.stages) == 1 and len(work.elements.steps) <= _FEW_STEPS
    return 80 if is_short and as_loaded <= _FEW_WORDS and tiling.warps <= 8 else 128


def programs_per_core(tiling: Tiling, registers: int | None) -> int:
    return max(_CORE_REGISTERS // ((registers or ALL_REGISTERS) * WARP * tiling.warps), 1)

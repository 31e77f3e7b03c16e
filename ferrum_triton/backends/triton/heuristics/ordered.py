"""Configs for batch-invariant calls.

The order of a fold is set by the variant, `block_reduced`, `unroll`, `vector` and `split`, so those come from
the op, its types and the slice's length alone. The layout and the batch choose only `block_kept` and `warps`.
Changing any figure in `_order` changes the bits that users get.
"""

from dataclasses import replace

from ....core.call import Call
from ....core.config import Config, Variant
from ....core.dtypes import FLOAT32
from ....layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ...interface import Problem
from .. import interpreter
from ..rowwise.relay import MAX_POLLS
from ..tiling import MAX_WARPS, WARP
from ..vectors import widest_vector
from .loads import THREADS

_LANES = 128
_UNROLL = 4
_STEPS_IN_A_PART = 4
_MOST_ELEMENTS = 16384  # in a tile of several slices


def _order(call: Call) -> Config:
    vector = min(widest_vector(call), next_power_of_2(call.reduced_count))
    along = cdiv(call.reduced_count, vector)

    def config(variant: Variant, lanes: int, split: int = 1) -> Config:
        return Config(variant=variant, block_reduced=lanes, unroll=_UNROLL, vector=vector, split=split)

    steps = cdiv(along, _LANES * _UNROLL)
    in_parts = config("split", _LANES, cdiv(steps, _STEPS_IN_A_PART))
    if call.primitive.fused:  # what it writes, and how many arrays it holds, depend on the batch
        lanes = max(next_power_of_2(cdiv(along, 4)), min(8, next_power_of_2(along)))
        return (
            config("resident", min(lanes, 256))
            if lanes <= 512
            else replace(in_parts, split=min(in_parts.split, 1024))
        )
    if not call.primitive.elementwise:
        if along <= WARP * _UNROLL:
            return config("stream", max(next_power_of_2(along) // _UNROLL, min(2, along)))
        if steps <= _STEPS_IN_A_PART:
            return config("stream", WARP if steps <= 2 else _LANES)
        return in_parts

    if along <= WARP:
        lanes = next_power_of_2(along)  # with a vector each, rows that end inside one are written in order
        return config("resident", lanes if call.reduced_count % vector else min(lanes, 8))
    lanes = next_power_of_2(cdiv(along, 6 if call.primitive.streams == 1 else 4))
    if lanes <= 256:
        return config("resident", lanes)
    if call.accumulator is FLOAT32:
        for lanes, polls in ((64, 4), (128, 4), (256, MAX_POLLS)):
            if cdiv(along, lanes * _UNROLL) <= lanes * polls:
                return config("relay", lanes)
    return replace(in_parts, split=min(in_parts.split, 1024))


def ordered_config(problem: Problem) -> Config:
    config, plan = _order(problem.call), problem.plan
    lanes = config.block_reduced
    per_lane = cdiv(problem.call.reduced_count, lanes * config.vector)
    held = config.vector * (per_lane if config.variant == "resident" else min(per_lane, config.unroll))
    kept = max(THREADS // lanes, 1) if lanes <= WARP else 1
    threads = kept * lanes
    if plan.fast_axis == "kept" or (problem.device == interpreter.DEVICE and plan.kept_count > kept):
        kept = max(kept, min(previous_power_of_2(_MOST_ELEMENTS // (lanes * held)), WARP))
        threads = min(kept * lanes, MAX_WARPS * WARP // 2)
    elif plan.kept_count * lanes >= problem.device.cores * 2048:  # plenty of short rows: more loads in flight
        kept *= max(min(16, 8 * config.vector) // next_power_of_2(held), 1)
    return replace(config, block_kept=kept, warps=threads // WARP)

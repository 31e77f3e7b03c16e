"""Launches of a top-k: passes that leave the maxima of blocks, and the kernel that chooses by them.

A config describes the pass over x. The choosing kernel's blocks follow from k and the length.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from ...core.call import Call
from ...core.config import Config
from ...core.dtypes import DType
from ...core.errors import ConfigError
from ...core.plan import UNIT, Dim, Plan
from ...kernels.maxima import BLOCK, PARTS, Ranked, maxima_op
from ...kernels.monoids import Reduction
from ...kernels.tiles import Operand, Shape, Strides, Tile
from ...kernels.topk import Best, Choice, Level, choose_best
from ...layout.alignment import align_up
from ...layout.strides import cdiv, next_power_of_2, previous_power_of_2
from ..interface import Problem
from . import interpreter
from .arguments import logits
from .heuristics.loads import THREADS, clamp
from .launch import triton_dtype
from .pick import as_rows
from .program import TritonProgram
from .reduce import ReduceProgram, accumulator
from .tiling import MAX_ELEMENTS_PER_THREAD, MAX_WARPS, WARP, Tiling
from .vectors import widest_vector

_BLOCK, _VECTOR = BLOCK.value, PARTS.value
_STEPS_IN_A_PART = 4
_FEWEST_BLOCKS = 64  # that repay a pass of their own
# Two programs of this many warps fit a multiprocessor. With 8 and no limit, k = 1,024 takes 9% longer.
_MOST_WARPS, _REGISTERS = 16, 64


def _has_logits(call: Call) -> bool:
    return call.primitive.finish == "likeliest"


def _as_read(problem: Problem) -> Problem:
    """Logits are read along their slices whatever their strides, so that they are summed in one order."""
    return as_rows(problem) if _has_logits(problem.call) else problem


def _vector(call: Call) -> int:
    return min(widest_vector(call), _VECTOR)


def topk_config(problem: Problem) -> Config:
    """In rows, all that sets the order of a sum follows from the length and the type alone."""
    plan, vector = _as_read(problem).plan, _vector(problem.call)
    if plan.fast_axis == "kept":
        lanes, unroll = _BLOCK // _VECTOR, _VECTOR
        steps = cdiv(plan.reduced_count, 2 * _BLOCK)  # a part leaves a state for each column, so it is longer
    else:
        along, unroll = cdiv(plan.reduced_count, vector), 4
        lanes = clamp(previous_power_of_2(cdiv(along, unroll)), _BLOCK // vector, THREADS)
        steps = cdiv(along, lanes * unroll)
    split = cdiv(steps, _STEPS_IN_A_PART)
    return Config(
        variant="split" if split > 1 else "stream",
        block_kept=(8 if problem.device == interpreter.DEVICE else 1) * THREADS // lanes,
        block_reduced=lanes,
        unroll=unroll,
        vector=vector,
        warps=MAX_WARPS if problem.device == interpreter.DEVICE else THREADS // WARP,
        split=split,
    )


def topk_candidates(problem: Problem) -> Iterator[Config]:
    default = topk_config(problem)
    found = [default]
    if _has_logits(problem.call) or _lengths(problem.call)[1:]:
        fast = "block_kept" if _as_read(problem).plan.fast_axis == "kept" else "block_reduced"
        for parts, wider in product((1, 0.5, 0.25), (1, 2)):
            lanes: dict[str, Any] = {
                fast: wider * getattr(default, fast),
                "warps": min(wider * default.warps, MAX_WARPS),
            }
            split = math.ceil(parts * default.split) if default.split > 1 else 1
            found.append(replace(default, split=split, **lanes))
    return iter(dict.fromkeys(found))


def _lanes(call: Call) -> int:
    return max(next_power_of_2(call.primitive.k), _VECTOR)


def _lengths(call: Call) -> list[int]:
    """Of x's slices, and of each level of maxima. All of the last is read, for the cost of k blocks."""
    lengths = [call.reduced_count]
    while lengths[-1] > _BLOCK * max(_lanes(call), _FEWEST_BLOCKS):
        lengths.append(cdiv(lengths[-1], _BLOCK))
    return lengths


def _shape(plan: Plan, vectors: int) -> Shape:
    outer = tuple(dim.size for dim in plan.outer)
    return Shape(outer, plan.outer_count, plan.inner.size, (plan.reduced_count,), vectors, vectors)


def _per_slice(plan: Plan, pitch: int = 1) -> Strides:
    """Of a new array that has `pitch` elements for each slice, in row-major order."""
    return Strides(tuple(dim.out * pitch for dim in plan.outer), plan.inner.out * pitch, (1,))


class _Pass(ReduceProgram):
    """Over x, or over `below`, which is the maxima that an earlier pass left."""

    def __init__(self, problem: Problem, config: Config, below: Ranked | None, maxima: Any) -> None:
        self.below, self.maxima = below, maxima
        super().__init__(problem, config)

    def fit(self, problem: Problem, config: Config) -> Tiling:
        """Vectors start with the slice, and whole blocks lie in one step."""
        call, plan, length = problem.call, problem.plan, problem.plan.reduced_count
        vector, kept, bits = _vector(call), config.block_kept, plan.index_bits
        if plan.fast_axis == "kept":
            vector = min(vector, previous_power_of_2(plan.inner.size)) if plan.inner.x == 1 else 1
            inner, lanes = min(kept, next_power_of_2(cdiv(plan.inner.size, vector))), _BLOCK // _VECTOR
            tile, vectors = (
                Tile(_VECTOR, kept // inner, lanes, inner, vector, True, False, bits, group=_VECTOR),
                length,
            )
        else:
            vectors, lanes = cdiv(length, vector), max(config.block_reduced, _BLOCK // vector)
            unroll = min(config.unroll, next_power_of_2(cdiv(vectors, lanes)))
            tile = Tile(unroll, kept, lanes, 1, vector, False, False, bits, overhangs=length % vector > 0)
            tile = replace(tile, ordered=call.invariant, peels=True)
        tiling = Tiling(problem, tile, min(config.warps, cdiv(kept * lanes, WARP)), _shape(plan, vectors))
        if (
            tiling.held > MAX_ELEMENTS_PER_THREAD
            or config.warps > MAX_WARPS
            or config.warps & (config.warps - 1)
        ):
            raise ConfigError(
                f"{call.primitive.name} needs up to {MAX_WARPS} warps, a power of two, and up to "
                f"{MAX_ELEMENTS_PER_THREAD} elements in a thread; got {config}"
            )
        return tiling

    def reduction(self) -> Reduction:
        return maxima_op(self.call.primitive.finish, triton_dtype(accumulator(self.call)))

    def source(self) -> Ranked:
        return (self.below or Ranked(*logits(self.tiling)))._replace(maxima=self.maxima)


class TopKProgram(TritonProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        call, rows = problem.call, as_rows(problem)
        if config.variant not in ("stream", "split"):
            raise ConfigError(
                f"variant for {call.primitive.name} must be 'stream' or 'split'; got {config.variant!r}"
            )
        lengths, lanes = _lengths(call), _lanes(call)
        vectors = next_power_of_2(cdiv(max(lengths[-1], lanes), _VECTOR))
        by_blocks = vectors > 2 * lanes  # or the step would spare little
        groups = vectors // _VECTOR if by_blocks else vectors
        super().__init__(_choosing(rows, lanes, max(groups, lanes if by_blocks or lengths[1:] else 1)))

        levels = [Level(Ranked(*logits(self.tiling)), lengths[0])]
        if _has_logits(call) and not lengths[1:]:
            self._add_pass(rows, config, None, ())
        for length in lengths[1:]:
            pitch = align_up(length, _VECTOR)
            maxima = self.workspace(rows.plan.kept_count * pitch, _stored(call))
            read, below = _as_read(problem), None
            if levels[1:]:
                read, below = _of_maxima(rows, levels[-1].length), levels[-1].source
                config = topk_config(read)
            self._add_pass(read, config, below, Operand(maxima, _per_slice(read.plan, pitch), ()))
            levels.append(Level(Ranked(Operand(maxima, _per_slice(rows.plan, pitch), (0,))), length))

        values, indices, *state = self.results
        numbers, stride = _per_slice(rows.plan), math.prod(call.x.shape[call.axes[0] + 1 :])
        arguments = (
            tuple(levels),
            Best(values, indices, numbers, stride, call.primitive.k),
            tuple(Operand(each, numbers, ()) for each in state),
            self.tiling.shape,
        )
        op = maxima_op(call.primitive.finish, triton_dtype(accumulator(call)))
        choice = Choice(op, self.tiling.tile, groups, by_blocks, 8 * call.x.dtype.size)
        registers = _REGISTERS if self.tiling.warps == _MOST_WARPS else None
        self.add_launch(choose_best, arguments, (choice,), self.tiling.tiles, registers=registers)

    def _add_pass(self, problem: Problem, config: Config, below: Ranked | None, maxima: Any) -> None:
        """Of a pass's own results, only the state of logits is of use."""
        call = problem.call
        keeps = _has_logits(call)
        primitive = replace(call.primitive, family="stats", results=(None,) * (1 + keeps))
        call = replace(call, primitive=primitive)
        done = _Pass(replace(problem, call=call), config, below, maxima)
        self.launches += done.launches if keeps else done.launches[:1]
        self.workspace_bytes += done.workspace_bytes
        self.results = (*self.results[:2], *done.results) if keeps else self.results


def _stored(call: Call) -> DType:
    return call.x.dtype if call.x.dtype.is_float else accumulator(call)


def _of_maxima(rows: Problem, length: int) -> Problem:
    """A pass over a level of maxima, which are scores already."""
    primitive = replace(rows.call.primitive, finish="largest", result_rule="same")
    call = replace(rows.call, primitive=primitive, result_dtype=rows.call.x.dtype)
    return replace(rows, call=call, plan=replace(rows.plan, reduced=(Dim(length),), inner=UNIT))


def _choosing(rows: Problem, lanes: int, groups: int) -> Tiling:
    """A thread has up to four groups of candidates. Short slices share a warp, whose sums need no barrier."""
    plan, outer = rows.plan, max(WARP // groups, 1)
    if rows.device == interpreter.DEVICE:
        outer = min(max(1024 // max(groups, lanes), 1), next_power_of_2(plan.kept_count))
    tile = Tile(
        1, outer, lanes, 1, _VECTOR, False, False, plan.index_bits, overhangs=plan.reduced_count % _VECTOR > 0
    )
    return Tiling(rows, tile, min(cdiv(groups, WARP), _MOST_WARPS), _shape(plan, 1))

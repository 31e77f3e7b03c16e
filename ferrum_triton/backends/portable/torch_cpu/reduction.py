"""Sums, products, extremes, norms and moments."""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from ....arrays.torch_tensors import torch_dtype
from ....core.call import Arrays, Call, Operands
from ....core.dtypes import BOOL, FLOAT16, FLOAT32
from ....layout.strides import dense_strides
from ...interface import Program
from ..monoids import State, Tile
from ..reduction import Reduction
from ..summation import contiguous_run
from .scratch import Scratch
from .shortcut import Folding, Shortcut

_LONGEST_SUM = 2**28  # past this, the chains of additions in torch's cascade grow too long
_LONGEST_NORM = 1024  # torch adds a row's squares in one chain for each lane, of which there may be only 4


class OneOp(Shortcut):
    """Where torch's own op keeps our contract, and copies nothing."""

    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        self.op = cast(Callable[[Tensor], Tensor], _torch_op(call))

    @classmethod
    def takes(cls, call: Call) -> bool:
        x = call.x
        keeps_type = call.result_dtype is x.dtype or call.primitive.finish == "index"
        is_plain = x.dtype.is_float and keeps_type and not (call.has("mask") or x.negated)
        return is_plain and _torch_op(call) is not None

    def run(self, x: Tensor, operands: Operands) -> Arrays:
        return (self.op(x).contiguous(),)


def _loop_step(call: Call) -> int | None:
    """The stride with which one loop walks a whole slice, if one can."""
    x = call.x
    long_axes = [axis for axis in call.axes if x.shape[axis] > 1]
    step = min(x.strides[axis] for axis in long_axes)
    merges = step > 0 and len(contiguous_run(x.shape, x.strides, call.axes, step)) == len(long_axes)
    return step if merges or len(long_axes) == 1 else None


def _torch_op(call: Call) -> Callable[[Tensor], Tensor] | None:
    op, x, axes, keepdims, count = call.primitive, call.x, call.axes, call.keepdims, call.reduced_count
    is_half, is_whole, step = x.dtype.size < 4, len(axes) == len(x.shape), _loop_step(call)
    # Threads that share a lone slice each round their part of a half sum.
    is_lone_half = is_half and math.prod(call.result_shape) == 1
    sums_well = step is not None and count <= _LONGEST_SUM and not is_lone_half
    match op.map, op.monoid, op.finish:
        case "identity", "max" | "min", _:
            extreme = getattr(torch, f"a{op.monoid}")
            return lambda x: extreme(x, axes, keepdims)
        case "identity", "argmax" | "argmin", _:
            find, dim = getattr(torch, op.monoid), axes[0] if len(axes) == 1 else None
            flattens_freely = x.strides == dense_strides(x.shape)
            if dim is not None or flattens_freely:
                return lambda x: find(x, dim, keepdims)
        case "identity", "add", "value" if sums_well:
            return lambda x: x.sum(axes, keepdims)
        case "identity", "add", "mean" if sums_well and not is_half:
            return lambda x: x.mean(axes, keepdims)
        case "identity", "multiply", _ if len(axes) == 1 and not is_half:
            return lambda x: x.prod(axes[0], keepdims)
        case "identity", "multiply", _ if is_whole and not is_half:
            return lambda x: x.prod().view(call.result_shape)
        # torch has a vector loop only for a dense last axis, and none for float16.
        case "square", "add", "sqrt" if axes == (len(x.shape) - 1,) and step == 1 and x.dtype is not FLOAT16:
            if count <= _LONGEST_NORM:
                return lambda x: torch.linalg.vector_norm(x, 2, axes, keepdims)
    return None


class LongNorm(Shortcut):
    """The 2-norm of dense float32 slices, from those of pieces that are short enough for torch's own."""

    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        kept = [axis for axis in range(len(call.x.shape)) if axis not in call.axes]
        sizes, strides = [call.x.shape[axis] for axis in kept], [call.x.strides[axis] for axis in kept]
        pieces, self.spare = divmod(call.reduced_count, _LONGEST_NORM)
        self.pieces = (*sizes, pieces, _LONGEST_NORM), (*strides, _LONGEST_NORM, 1)
        self.rest = (*sizes, self.spare), (*strides, 1)

    @classmethod
    def takes(cls, call: Call) -> bool:
        is_norm = call.primitive.map == "square" and call.x.dtype is call.result_dtype is FLOAT32
        is_long = call.reduced_count > _LONGEST_NORM and _loop_step(call) == 1
        return is_norm and is_long and not call.has("mask") and not call.x.negated

    def run(self, x: Tensor, operands: Operands) -> Arrays:
        squares = torch.linalg.vector_norm(x.as_strided(*self.pieces), 2, -1).square_().sum(-1)
        if self.spare:
            start = x.storage_offset() + self.call.reduced_count - self.spare
            squares += torch.linalg.vector_norm(x.as_strided(*self.rest, start), 2, -1).square_()
        return (squares.sqrt_().contiguous().view(self.shape),)


class Folded(Folding):
    """The sums and products that widen or map each element first."""

    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        self.monoid = cast(Reduction, general).monoid
        self.count, self.accumulator = call.reduced_count, torch_dtype(call.accumulator)

    @classmethod
    def takes(cls, call: Call) -> bool:
        counts_truths = call.x.dtype is BOOL and call.primitive.map == "identity" and not call.has("mask")
        if counts_truths:
            return call.primitive.monoid == "add"
        needs_scratch = call.x.dtype is not FLOAT32 or call.primitive.map != "identity"
        return super().takes(call) and call.primitive.monoid in ("add", "multiply") and needs_scratch

    def fold(self, scratch: Scratch, tile: Tile) -> State:
        op, x = self.call.primitive, tile.values
        if x.dtype is torch.bool:  # torch converts bytes several times as fast
            return (self.total(x.view(torch.uint8).to(self.accumulator)),)
        values = scratch.widened(x)
        if op.monoid == "multiply":
            return (self.library.prod(values, self.axes).clone(),)
        if op.map == "square":
            values = torch.mul(values, values, out=scratch.like(values))
        elif op.map == "absolute":
            values = torch.abs(values, out=scratch.like(values))
        return (self.total(values),)

    def finish(self, state: State, operands: Operands) -> Arrays:
        if self.call.primitive.finish == "mean":
            return (state[0].div_(self.count),)
        return (state[0].sqrt_(),) if self.call.primitive.finish == "sqrt" else state


class MaskedMean(Shortcut):
    """Of all of a small tensor, as when `cross_entropy` averages its losses."""

    @classmethod
    def takes(cls, call: Call) -> bool:
        x = call.x
        is_mean = call.primitive.monoid == "counted_add" and x.dtype is call.result_dtype is FLOAT32
        return is_mean and call.result_shape == () and call.arrays["mask"].shape == x.shape

    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        if x.numel() > self.tile_elements():
            return None
        mask = operands["mask"]
        return (torch.where(mask, x, 0).sum().div_(torch.count_nonzero(mask)),)


class Moments(Folding):
    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        self.reduction = cast(Reduction, general)
        self.monoid = self.reduction.monoid

    @classmethod
    def takes(cls, call: Call) -> bool:
        return super().takes(call) and call.primitive.monoid == "moments"

    def fold(self, scratch: Scratch, tile: Tile) -> State:
        values, count = scratch.widened(tile.values), tile.count
        mean = self.total(values).div_(count)
        deviations = torch.sub(values, mean, out=scratch.like(values))
        residue = self.total(deviations).div_(count)
        squares = self.total(deviations.sub_(residue).square_())
        if math.isfinite(squares.max().item()):
            return mean, squares, residue, mean.new_full((1,) * mean.ndim, count)
        return self.monoid.fold(Tile(tile.values.float(), self.axes, tile.index))  # a sum may have overflowed

    def finish(self, state: State, operands: Operands) -> Arrays:
        return self.reduction.finish_moments(state, operands.get("correction", 0))

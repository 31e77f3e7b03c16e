"""Ops on split slices, with gradients. A result that every rank holds has its gradient on each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ....arrays.torch_tensors import TORCH
from ....core.call import Array, Arrays, Axes, Shape
from ....core.dtypes import DTYPES, DType, wide
from ....runtime import invariance
from ....runtime.arguments import Arguments
from ....runtime.checked import Checked
from ....runtime.op import Op
from ..autograd import wants_gradient
from ..launch_op import TorchNamespace
from ..traced import UNTRACKED
from .split import Split


def differentiate_split(split: Split, op: Op, described: Arguments, values: Sequence[Any]) -> Arrays:
    """`described` has the shape of this rank's shard."""
    operands = dict(zip(op.names, values, strict=True))
    if wants_gradient([operands.get("scale")]):
        x = _scaled(split, operands)
        dtype = described.result_dtype.name if op.primitive.elementwise else None
        described = replace(described.with_operands(scale=None), element=TORCH.dtype(x), dtype=dtype)
        values = op.values({**operands, "x": x, "scale": None})
    results: Arrays = _SplitNode.apply(split, Checked(op, described, invariance.is_on()), *values)  # type: ignore[no-untyped-call]
    return results


def _forward(split: Split, op: Op, args: Arguments) -> tuple[Arrays, Arrays]:
    results, state = op.merge(UNTRACKED, split, args)
    pairs = zip(results, op.result_shapes(args), strict=True)
    return tuple(
        _rounded(op, result, args.result_dtype).reshape(shape).detach() for result, shape in pairs
    ), state


def _rounded(op: Op, result: Array, dtype: DType) -> Array:
    """A result of another kind than the call's, such as a loss's flags, has a type of its own."""
    is_own = result.dtype is torch.bool or result.is_floating_point() != dtype.is_float
    is_index = op.primitive.family == "topk" and result.dtype is torch.int64
    return result if is_own or is_index else TORCH.cast(result, dtype)


class _AcrossRanks(TorchNamespace):
    """Makes a rule's reductions those of whole slices, while its arrays stay shards."""

    def __init__(self, split: Split, shape: Shape) -> None:
        super().__init__(TORCH, self._merged)
        self.split, self.shape = split, shape

    def _merged(self, op: Op, values: Sequence[Any], axes: Axes, keepdims: bool, dtype: str | None) -> Arrays:
        element = TORCH.dtype(values[0])
        result = DTYPES[dtype] if dtype else op.primitive.default_result(element)
        operands = dict(zip(op.names, values, strict=True))
        return _forward(
            self.split, op, Arguments(operands, axes, keepdims, dtype, self.shape, element, result)
        )[0]

    def sum(self, array: Array, axes: Axes) -> Array:
        return self.split.total(super().sum(array, axes))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return array.expand(self.shape)


class _SplitNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, split: Split, call: Checked, *values: Any) -> Arrays:
        results, state = _forward(split, call.op, call.arguments(values))
        ctx.split, ctx.call, ctx.numbers = split, call, call.numbers_of(values)
        ctx.save_for_backward(*call.to_save(values, results, state))
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> Arrays:
        """Every rank takes part in a rule's collectives, even one whose shard is empty."""
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "a function whose reduced axis is split over ranks has first derivatives only; "
                "drop create_graph=True, or redistribute x so that the axis is whole"
            )
        split, call = ctx.split, ctx.call
        tape = call.tape(ctx.saved_tensors, ctx.numbers)
        # The rules take a slice's length from the tape's shape.
        shape = tuple(
            split.sizes[axis] if axis in tape.axes else size for axis, size in enumerate(tape.shape)
        )
        arguments = _AcrossRanks(split, tape.shape), split, replace(tape, shape=shape), grads
        dx = invariance.run_in(call.invariant, call.op.backward_of_shard, *arguments)
        return None, None, dx, *[None] * (len(call.op.names) - 1)


class _SharedByRanks(torch.autograd.Function):
    """An array that every rank applies to its own shard, so that its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, split: Split, array: Array) -> Array:
        ctx.split = split
        return array.clone()

    @staticmethod
    def backward(ctx: Any, grad: Array) -> tuple[None, Array]:
        return None, ctx.split.total(grad)


def _scaled(split: Split, operands: dict[str, Any]) -> Array:
    """`x * scale`, where a slot that is masked or not finite adds nothing to the gradient of the scale."""
    accumulator, mask = wide(TORCH.dtype(operands["x"])), operands.get("mask")
    x = TORCH.cast(operands["x"], accumulator)
    scale = _SharedByRanks.apply(split, TORCH.cast(operands["scale"], accumulator))  # type: ignore[no-untyped-call]
    moves = x.isfinite() if mask is None else x.isfinite() & mask
    return x * torch.where(moves, scale, scale.detach())

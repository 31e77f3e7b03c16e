"""Functions of split slices, with gradients. A result that every rank holds has its gradient on each."""

from collections.abc import Sequence
from typing import Any

import torch

from ..core.call import Array
from ..gradients import rules
from ..gradients.function import Arrays, Axes, Function, Inputs, Tape, wide
from ..gradients.rule import per_slice, result_dtype, result_shape
from ..gradients.tokens import TokenRule
from ..gradients.torch_autograd import XP
from ..gradients.torch_namespace import TorchOperations
from ..runtime import invariance
from . import logits, reductions
from .split import Split

SOFTMAXES = ("softmax", "log_softmax")
_FORWARDS = {**reductions.FORWARDS, **logits.FORWARDS}


def differentiate_split(split: Split, function: Function, inputs: Inputs) -> Arrays:
    if inputs.scale is not None and inputs.scale.requires_grad and torch.is_grad_enabled():
        if function.name in SOFTMAXES:
            function = function._replace(dtype=result_dtype(XP, function, inputs.x).name)
        inputs = inputs._replace(x=_scaled(split, inputs), scale=None)
    results: Arrays = _SplitFunction.apply(split, function, *inputs)  # type: ignore[no-untyped-call]
    return results


def result_shapes(function: Function, inputs: Inputs) -> tuple[tuple[int, ...], ...]:
    """Of the first result and of the second, if there is one."""
    shape = tuple(inputs.x.shape)
    reduced = shape if function.name in SOFTMAXES else result_shape(function, shape)
    return reduced if inputs.tokens is None else tuple(inputs.tokens.shape), reduced


def _forward(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    results, state = _FORWARDS[function.name](split, function, inputs)
    if function.name == "entropy" or inputs.tokens is not None:
        dtype = wide(XP.dtype(inputs.x))
    else:
        dtype = result_dtype(XP, function, inputs.x)
    rounded = (result if result.dtype is torch.bool else XP.cast(result, dtype) for result in results)
    pairs = zip(rounded, result_shapes(function, inputs), strict=False)
    return tuple(result.reshape(shape).detach() for result, shape in pairs), state


def _backward(split: Split, tape: Tape, grads: Arrays) -> Array:
    """Every rank takes part in a rule's collectives, even one whose shard is empty."""
    function, rule = tape.function, rules.RULES[tape.function.name]
    if function.name == "prod":
        return rules.backward(XP, tape, (per_slice(XP, tape, grads[0]) * tape.state[0],))
    # The rules take a slice's length from the tape's shape.
    shape = tuple(split.sizes[a] if a in function.axes else size for a, size in enumerate(tape.shape))
    xp, whole = _AcrossRanks(split, tape.shape), tape._replace(shape=shape)
    if isinstance(rule, TokenRule):  # every rank holds all the tokens, so their sums are local
        return rule.backward(XP, whole, grads, first_class=split.starts[-1])
    if rule.fused and function.name not in SOFTMAXES:
        return rule.backward(xp, whole, grads)
    return rule.vjp(xp, whole, grads, to_scale=False)[0]


class _AcrossRanks(TorchOperations):
    """Makes a rule's reductions those of whole slices, while its arrays stay shards."""

    def __init__(self, split: Split, shape: tuple[int, ...]) -> None:
        self.split, self.shape = split, shape

    def call(self, function: Function, inputs: Inputs) -> Arrays:
        return _forward(self.split, function, inputs)[0]

    def sum(self, array: Array, axes: Axes) -> Array:
        return self.split.total(super().sum(array, axes))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return array.expand(self.shape)


class _SplitFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, split: Split, function: Function, *arrays: Array) -> Arrays:
        inputs, rule = Inputs(*arrays), rules.RULES[function.name]
        results, state = _forward(split, function, inputs)
        ctx.call = split, function, tuple(inputs.x.shape), XP.dtype(inputs.x)
        ctx.invariant = invariance.is_on()
        ctx.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        x = inputs.x if rule.reads_x(function, inputs) else None
        ctx.save_for_backward(x, *inputs[1:], results[0] if rule.reads_results else None, *state)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> tuple[Array | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "a function whose reduced axis is split over ranks has first derivatives only; "
                "drop create_graph=True, or redistribute x so that the axis is whole"
            )
        (split, function, shape, element), saved = ctx.call, ctx.saved_tensors
        tape = Tape(function, Inputs(*saved[:4]), shape, element, saved[4:5], saved[5:])
        return None, None, invariance.run_in(ctx.invariant, _backward, split, tape, grads), None, None, None


class _SharedByRanks(torch.autograd.Function):
    """An array that every rank applies to its own shard, so that its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, split: Split, array: Array) -> Array:
        ctx.split = split
        return array.clone()

    @staticmethod
    def backward(ctx: Any, grad: Array) -> tuple[None, Array]:
        return None, ctx.split.total(grad)


def _scaled(split: Split, inputs: Inputs) -> Array:
    """`x * scale`, where a slot that is masked or not finite adds nothing to the gradient of the scale."""
    accumulator = wide(XP.dtype(inputs.x))
    x = XP.cast(inputs.x, accumulator)
    scale = _SharedByRanks.apply(split, XP.cast(inputs.scale, accumulator))  # type: ignore[no-untyped-call]
    moves = x.isfinite() if inputs.mask is None else x.isfinite() & inputs.mask
    return x * torch.where(moves, scale, scale.detach())

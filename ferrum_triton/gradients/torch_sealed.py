"""A rule's whole forward, and its whole backward, as ops that a compiler cannot open.

Batch-invariant calls are traced as these. Inductor would fuse the arithmetic between our launches with its
neighbours, and round it in ways that vary with the shapes. Sealed, it gives the bits of an eager call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..arrays.torch_tensors import is_traced
from ..core.call import Array
from ..core.dtypes import DTYPES
from ..runtime import invariance
from ..torch_launch import define_opaque
from . import rules
from .function import Arrays, Function, Inputs, Tape
from .torch_namespace import TorchOperations

# The fields of `Function`.
OPTIONS = (
    "str name, int[] axes, bool keepdims, str? dtype, float scale, float? softcap, float correction,"
    " int ignore_index, float label_smoothing, float z_loss"
)


class _Untracked(TorchOperations):
    def call(self, function: Function, inputs: Inputs) -> Arrays:
        return rules.evaluate(self, function, inputs)


_XP = _Untracked()


def is_needed(array: Array) -> bool:
    return is_traced(array) and invariance.is_on()


def forward(function: Function, inputs: Inputs, with_state: bool) -> tuple[Arrays, Arrays]:
    results, state = _FORWARD(*inputs, with_state, *function)
    return tuple(results), tuple(state)


def backward(tape: Tape, grads: Arrays, to_scale: bool) -> tuple[Array, Array | None]:
    """The gradients of x and, if asked, of the scale array. They cannot be differentiated."""
    saved = list(tape.results), list(tape.state), list(tape.shape), tape.element.name
    dx, *dscale = _BACKWARD(*tape.inputs, *saved, list(grads), to_scale, *tape.function)
    return dx, dscale[0] if to_scale else None


def function_of(name: str, axes: list[int], *options: Any) -> Function:
    return Function(name, tuple(axes), *options)


def _forward(*arguments: Any) -> tuple[list[Array], list[Array]]:
    inputs, (with_state, *options) = Inputs(*arguments[:4]), arguments[4:]
    if not with_state:
        return list(rules.evaluate(_XP, function_of(*options), inputs)), []
    results, state = rules.forward(_XP, function_of(*options), inputs)
    # An op's outputs may share no memory, and a result may be a view of the state.
    return [result.clone() if state else result for result in results], list(state)


def _backward(*arguments: Any) -> list[Array]:
    inputs = Inputs(*arguments[:4])
    results, state, shape, element, grads, to_scale, *options = arguments[4:]
    tape = Tape(function_of(*options), inputs, tuple(shape), DTYPES[element], tuple(results), tuple(state))
    if rules.RULES[tape.function.name].fused and not to_scale:
        return [rules.backward(_XP, tape, tuple(grads))]
    gradients = rules.vjp(_XP, tape, tuple(grads), to_scale)
    # These may be views of an argument, and their strides are torch's to choose.
    return [each.clone(memory_format=torch.contiguous_format) for each in gradients if each is not None]


def _seal(name: str, schema: str, step: Callable[..., Any]) -> Any:
    """Shapes are the same in both modes, and the default one leaves a symbolic length symbolic."""
    run, describe = (partial(invariance.run_in, mode, step) for mode in (True, False))
    return define_opaque(name, schema, run, describe)


_FORWARD = _seal(
    "invariant_forward",
    f"(Tensor x, Tensor? mask, Tensor? scales, Tensor? tokens, bool with_state, {OPTIONS})"
    " -> (Tensor[], Tensor[])",
    _forward,
)
_BACKWARD = _seal(
    "invariant_backward",
    "(Tensor? x, Tensor? mask, Tensor? scales, Tensor? tokens, Tensor?[] results, Tensor[] state,"
    f" SymInt[] shape, str element, Tensor?[] grads, bool to_scale, {OPTIONS}) -> Tensor[]",
    _backward,
)

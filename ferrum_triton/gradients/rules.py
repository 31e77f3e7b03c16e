"""Each function's rule, and the steps that a framework's transforms are built from."""

import math
from collections.abc import Sequence

from ..core.call import Array
from . import logits, reductions, tokens
from .function import Arrays, Function, Inputs, Namespace, Tape, is_empty
from .rule import Rule, result_shape

RULES: dict[str, Rule] = {
    "sum": reductions.Sum(),
    "prod": reductions.Prod(),
    **dict.fromkeys(("mean", "mean_masked"), reductions.Mean()),
    **dict.fromkeys(("max", "min"), reductions.Extreme()),
    **dict.fromkeys(("argmax", "argmin", "any", "all"), Rule()),
    **dict.fromkeys(("var", "std", "var_mean"), reductions.Moments()),
    "norm_1": reductions.Norm1(),
    "norm_2": reductions.Norm2(),
    "norm_inf": reductions.NormInf(),
    "logsumexp": logits.LogSumExp(),
    **dict.fromkeys(("softmax", "log_softmax"), logits.Softmax()),
    "entropy": logits.Entropy(),
    "token_logprobs": tokens.TokenLogProbs(with_entropy=False),
    "token_logprobs_entropy": tokens.TokenLogProbs(with_entropy=True),
    "token_losses": tokens.TokenLosses(),
}


def evaluate(xp: Namespace, function: Function, inputs: Inputs) -> Arrays:
    """The results, when no gradient will be asked for."""
    return RULES[function.name].evaluate(xp, function, inputs)


def is_differentiable(xp: Namespace, function: Function, inputs: Inputs) -> bool:
    return RULES[function.name].differentiable and xp.dtype(inputs.x).is_float


def forward(xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    """The results, and the state for `backward`. The function must be differentiable."""
    if is_empty(inputs.x.shape):
        return evaluate(xp, function, inputs), ()
    return RULES[function.name].forward(xp, function, inputs)


def backward(xp: Namespace, tape: Tape, grads: Arrays) -> Array:
    """The gradient of x, by the fused kernel if there is one. The framework cannot see into it."""
    rule = RULES[tape.function.name]
    if rule.fused and not is_empty(tape.shape):
        return rule.backward(xp, tape, grads)
    return vjp(xp, tape, grads, to_scale=False)[0]


def vjp(xp: Namespace, tape: Tape, grads: Arrays, to_scale: bool) -> tuple[Array, Array | None]:
    """The gradients of x and, if asked, of the scale array. The framework can transform this further."""
    if not is_empty(tape.shape):
        return RULES[tape.function.name].vjp(xp, tape, grads, to_scale)
    scale = tape.inputs.scale
    dscale = xp.full(scale.shape, 0, xp.dtype(scale), scale) if to_scale else None
    return xp.full(tape.shape, 0, tape.element, grads[0]), dscale


def jvp(xp: Namespace, tape: Tape, dx: Array, dscale: Array | None) -> Arrays:
    """The tangents of the float results, which come first. The tape must hold x and the results."""
    results = [result for result in tape.results if xp.dtype(result).is_float]
    if is_empty(tape.shape):
        return tuple(xp.full(result.shape, 0, xp.dtype(result), dx) for result in results)
    tangents = RULES[tape.function.name].jvp(xp, tape, dx, dscale)
    return tuple(xp.cast(t, xp.dtype(r)).reshape(r.shape) for t, r in zip(tangents, results, strict=True))


def vmap(xp: Namespace, function: Function, inputs: Inputs, batch_axes: Sequence[int | None]) -> Arrays:
    """One call for a whole batch, which is the first axis of every result. `batch_axes` has one per input."""
    pairs = list(zip(inputs, batch_axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)

    def in_full(array: Array, axis: int | None) -> Array:
        if axis is not None:
            return xp.lib.moveaxis(array, axis, 0)
        return None if array is None else xp.broadcast(array, (size, *array.shape))

    def broadcastable(array: Array, axis: int | None) -> Array:
        if axis is None:
            return array
        return in_full(array, axis)[(slice(None), *[None] * (x.ndim - array.ndim))]

    x = in_full(*pairs[0])
    if function.name in ("argmax", "argmin") and len(function.axes) != 1:  # these take one axis, or all
        flat = x.reshape((size, math.prod(x.shape[1:])))
        (index,) = xp.call(Function(function.name, (1,)), Inputs(flat))
        return (index.reshape((size, *result_shape(function, x.shape[1:]))),)
    batched = Inputs(x, broadcastable(*pairs[1]), broadcastable(*pairs[2]), in_full(*pairs[3]))
    return xp.call(function._replace(axes=tuple(axis + 1 for axis in function.axes)), batched)

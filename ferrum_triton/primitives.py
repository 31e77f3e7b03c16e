"""The primitives that the logits functions and the fused gradients are made of. Every backend has them.

They take plain arrays, and know nothing of gradients. `Extras` gives the shape and type of each operand.
Arithmetic is in the call's accumulator, and a result is rounded once.

A slice's logits are `z = u * gain`, with a positive gain:

    no softcap    u = x * sign(scale)            gain = abs(scale)    dz/dx = scale
    softcap       u = tanh(x * scale / softcap)  gain = softcap       dz/dx = scale * (1 - u**2)

A scale of 0 gives `u = x * 0` and a gain of 1. A masked slot has `u = -inf`, whatever x holds there.
The state of a slice is `top = max(u)` and `log_sum = log(sum(exp((u - top) * gain)))`, so that
`log p = (u - top) * gain - log_sum`. Where `top` is not finite, `log_sum` is NaN.
"""

import sys
from typing import Any, NamedTuple

from . import ops
from .arrays.adapters import framework_of
from .core.call import Array, Extras, Operands
from .runtime.pipeline import DRY_RUN, run

Axes = tuple[int, ...]


class Logits(NamedTuple):
    """The first fields of `Operands`."""

    x: Array
    mask: Array | None = None
    scale: Array | float = 1.0
    softcap: float | None = None


def launch(
    op: ops.Op, operands: Operands, axes: Axes, keepdims: bool = False, dtype: str | None = None
) -> Any:
    """`dispatch.run`, as one step of several: a tracer sees it, and a dry run goes on to the next."""
    x = operands.x
    framework, dry_run = framework_of(x, "x"), DRY_RUN.get()
    if framework.name == "torch" and dry_run is None and _torch_adapter().is_traced(x):
        from . import torch_launch

        return torch_launch.launch(op, operands, axes, keepdims, dtype)
    result = run(op, operands, op.axis_argument(axes), keepdims, dtype)
    if dry_run is None or op.family not in ("stats", "pick"):
        return result
    call = dry_run[-1].call
    blanks = tuple(framework.full(x, call.result_shape, 0, dtype) for dtype in call.result_dtypes)
    return blanks if len(blanks) > 1 else blanks[0]


def _torch_adapter() -> Any:
    return sys.modules[f"{__package__}.frameworks.torch_tensors"]  # an import statement costs a microsecond


def stats(op: ops.Op, logits: Logits, axes: Axes, dtype: str | None = None) -> tuple[Array, ...]:
    """`(top, log_sum)` of each slice from one pass, and then a third value for these ops:

        STATS_LOGSUMEXP   `top * gain + log_sum`, or `top` where that is not finite
        STATS_ENTROPY     `-sum(p * log p)`, to which `u = -inf` adds 0; NaN where `log_sum` is
        STATS_MEAN_LOG    `mean(log p)`, which is -inf if any `u` is; NaN where `log_sum` is; takes no mask

    All are row-major, keep the reduced axes with length 1, and have the accumulator's type: float32, or
    float64 when x or `dtype` is.
    """
    results: tuple[Array, ...] = launch(op, Operands(*logits), axes, True, dtype)
    return results


def pick(logits: Logits, tokens: Array, top: Array, log_sum: Array) -> Array:
    """`log p` of each token along the last axis: row-major, of the tokens' shape and the state's type.

    A token outside `[0, classes)` gives NaN, and nothing is read for it. There is no mask.
    """
    return launch(ops.PICK, Operands(*logits, extras=Extras(tokens=tokens, top=top, log_sum=log_sum)), (-1,))


def pick_loss(
    logits: Logits, tokens: Array, top: Array, log_sum: Array, ignore_index: int
) -> tuple[Array, Array]:
    """`(loss, counted)`: the bool `counted = tokens != ignore_index`, and `-pick(...)` there, else 0.

    Tokens are compared as int64. The 0 is exact, whatever the logits and the state hold.
    """
    extras = Extras(tokens=tokens, top=top, log_sum=log_sum)
    results: tuple[Array, Array] = launch(
        ops.PICK_LOSS, Operands(*logits, extras=extras, ignore_index=ignore_index), (-1,)
    )
    return results


def logits_backward(logits: Logits, axes: Axes, extras: Extras) -> Array:
    """`dz * dz/dx`, of x's shape and type, where

        dz = p * (weight + log_weight * log p) + offset + sum over k of onehot(tokens[k]) * token_weights[k]

    `top`, `log_sum` and `weight` are always given. `log_weight`, `offset` and the two token arrays may be
    None, which drops their term. Tokens come only with the last axis as `axes`; they may repeat, and one out
    of range matches no element. These zeros are selected, so they hold whatever x and the state are:

    - the first term, where `u = -inf`, and in a slice whose `weight` and `log_weight` are both 0;
    - the result, in a masked slot and wherever `dz` is 0.

    A token's weight cancels the first term where p is near 1. So where `u = top` and `log_sum` is below
    `ops.CONFIDENT`, p enters as `1 + expm1(-log_sum)`, with the small part added after the tokens' weights.
    """
    return launch(ops.LOGITS_BACKWARD, Operands(*logits, extras=extras), axes)


def softmax_backward(op: ops.Op, result: Array, grad: Array, logits: Logits, axes: Axes, dtype: str) -> Array:
    """`dz * dz/dx`, of type `dtype`, from the forward's `result`, which is this call's x:

        SOFTMAX_BACKWARD       dz = result * (grad - sum(grad * result))
        LOG_SOFTMAX_BACKWARD   dz = grad - exp(result) * sum(grad)

    A masked slot adds nothing to the sum and gets exactly 0, whatever any array holds there. `logits.x` is
    needed only under a softcap, and reaches the kernel as `extras.logits`.
    """
    extras = Extras(grad=grad, logits=None if logits.softcap is None else logits.x)
    return launch(op, Operands(result, *logits[1:], extras=extras), axes, False, dtype)


def affine(
    x: Array, axes: Axes, weight: Array, centre: Array | None = None, offset: Array | None = None
) -> Array:
    """`(x - centre) * weight + offset`, of x's shape and type. A `centre` or `offset` of None is 0."""
    return launch(ops.AFFINE, Operands(x, extras=Extras(centre=centre, weight=weight, offset=offset)), axes)

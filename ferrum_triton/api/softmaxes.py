"""Softmax and log-softmax."""

from typing import Any

from .. import normalize, ops
from ..core.call import Array, Operands
from ..gradients import apply
from .spelling import LAST, Axis, Omitted, axis_or_dim


def softmax(
    x: Array,
    axis: Axis = LAST,
    *,
    scale: Array | float = 1,
    softcap: float | None = None,
    mask: Array | None = None,
    dtype: object = None,
    out: Array | None = None,
    dim: Axis = LAST,
) -> Array:
    """`exp(z) / sum(exp(z))` over `axis`, where `z = x * scale`, then `z = softcap * tanh(z / softcap)`.

    Args:
        x: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        scale: a number, or an array that broadcasts to x with length 1 on the reduced axes.
        softcap: a positive bound on the logits, or None.
        mask: a bool array that broadcasts to x. False gives probability 0, whatever x holds there.
        dtype: the result's type, as the framework's object or its name.
        out: where to write the result: x itself, or an array that does not overlap it.
    """
    return _apply(ops.SOFTMAX, x, axis, dim, scale, softcap, mask, dtype, out)


def log_softmax(
    x: Array,
    axis: Axis = LAST,
    *,
    scale: Array | float = 1,
    softcap: float | None = None,
    mask: Array | None = None,
    dtype: object = None,
    out: Array | None = None,
    dim: Axis = LAST,
) -> Array:
    """The logarithm of `softmax`, with the same arguments. It stays accurate for probabilities near 1."""
    return _apply(ops.LOG_SOFTMAX, x, axis, dim, scale, softcap, mask, dtype, out)


def _apply(
    op: ops.Op,
    x: Array,
    axis: object,
    dim: object,
    scale: Any,
    softcap: Any,
    mask: Array,
    dtype: object,
    out: Array,
) -> Array:
    # The default is an integer, since torch.compile would trace a float as an input.
    if type(scale) is int and scale == 1 and softcap is None:
        scale = 1.0
    else:
        scale, softcap = normalize.scale(scale), normalize.softcap(softcap)
    if type(dim) is not Omitted:
        axis = axis_or_dim(axis, dim)
    elif type(axis) is Omitted:
        axis = axis.value
    return apply(op, Operands(x, mask, scale, softcap, 0.0, out), axis, False, dtype)

"""Functions of logits that never make the probabilities. They read x once, and give float32 for halves."""

from .. import normalize, ops
from ..core.call import Array, Operands
from ..gradients import apply, call, shape_of
from ..gradients.function import Function, Inputs
from .spelling import FALSE, LAST, Axis, axis_and_keepdims

_REDUCTIONS = ("mean", "sum", "none")


def entropy(
    x: Array,
    axis: Axis = LAST,
    *,
    scale: Array | float = 1,
    softcap: float | None = None,
    keepdims: bool = FALSE,
    group: object = None,
    dim: Axis = LAST,
    keepdim: bool = FALSE,
) -> Array:
    """The entropy of `softmax(x, axis, scale=scale, softcap=softcap)`, in nats. A -inf logit adds nothing."""
    given, keep = axis_and_keepdims(axis, dim, keepdims, keepdim)
    axes = normalize.axes(ops.STATS_ENTROPY, normalize.axis_spec(given), shape_of(x))
    number, array = normalize.split_scale(normalize.scale(scale))
    function = Function(
        "entropy", axes, normalize.flag("keepdims", keep), None, number, normalize.softcap(softcap)
    )
    return call(function, Inputs(x, scale=array), group)[0]


def token_logprobs(
    x: Array,
    tokens: Array,
    *,
    scale: Array | float = 1,
    softcap: float | None = None,
    with_entropy: bool = False,
    group: object = None,
) -> Array:
    """`log_softmax(x)` at `tokens`, in an array of the tokens' shape.

    Args:
        x: logits, with the classes last and any strides.
        tokens: integers of shape `x.shape[:-1]`, or that plus `(k,)`. One out of range gives NaN.
        scale: a number, or an array that broadcasts to x with a last axis of length 1.
        softcap: a positive bound on the logits, or None.
        with_entropy: return `(log_probabilities, entropy)`, from the same pass.
        group: a torch process group over which the classes are split, in rank order, or None.
    """
    with_entropy = normalize.flag("with_entropy", with_entropy)
    name = "token_logprobs_entropy" if with_entropy else "token_logprobs"
    number, array = normalize.split_scale(normalize.scale(scale))
    function = Function(name, _class_axis(x), scale=number, softcap=normalize.softcap(softcap))
    results = call(function, Inputs(x, None, array, tokens), group)
    return results if with_entropy else results[0]


def cross_entropy(
    x: Array,
    targets: Array,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    z_loss: float = 0,
    softcap: float | None = None,
    reduction: str = "mean",
    group: object = None,
) -> Array:
    """The negative log-likelihood of `targets` under `softmax(x)`.

    Args:
        x: logits, with the classes last and any strides. They are never overwritten.
        targets: integers of shape `x.shape[:-1]`. One out of range gives its row NaN.
        ignore_index: rows with this target have a loss and gradient of 0, and are left out of the mean.
        label_smoothing: the share of the target, from 0 to 1, that is spread evenly over all classes.
        z_loss: adds `z_loss * logsumexp(x) ** 2` to each row.
        softcap: a positive bound on the logits, or None.
        reduction: `"mean"`, `"sum"`, or `"none"` for a loss per row.
        group: a torch process group over which the classes are split, in rank order, or None.
    """
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none'; got {reduction!r}")
    function = Function(
        "token_losses",
        _class_axis(x),
        softcap=normalize.softcap(softcap),
        ignore_index=normalize.ignore_index(ignore_index),
        label_smoothing=normalize.label_smoothing(label_smoothing),
        z_loss=normalize.z_loss(z_loss),
    )
    losses, counted = call(function, Inputs(x, tokens=targets), group)
    if reduction == "mean":
        return apply(ops.MASKED_MEAN, Operands(losses, counted), None)
    return apply(ops.SUM, Operands(losses), None) if reduction == "sum" else losses


def _class_axis(x: Array) -> tuple[int]:
    rank = len(shape_of(x))
    if rank == 0:
        raise ValueError("x must have a last axis of classes; got a 0-d array")
    return (rank - 1,)

"""cross_entropy."""

import functools
import math
import numbers
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from ..arrays.interface import type_name
from ..arrays.plain import Slices
from ..arrays.probabilities import less_share
from ..core.call import Array, Arrays, Axes, Shape, is_empty
from ..core.dtypes import BOOL, INT64, wide
from ..core.operands import Operand, X
from ..core.primitive import Primitive
from ..integrations.route import apply
from ..runtime import checks
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Gradients, Namespace, Split, Steps, public, register
from .common.hints import ArrayLike, Result
from .common.logits import SOFTCAP, STATS, checked_softcap, logits_of, stats_primitive
from .common.slices import across, over_ranks, select, shard_length
from .common.split_logits import merge_stats, shard_stats
from .common.tokens import (
    PICK,
    TOKENS,
    TokenOp,
    clipped,
    in_range,
    merged_picks,
    nan_if_out_of_range,
    per_row,
    pick_in_shard,
)
from .logsumexp import LOGSUMEXP
from .softmax import LOG_SOFTMAX
from .sums import MASKED_MEAN, SUM

Reducing = Literal["mean", "sum", "none"]

_IGNORE_INDEX = Operand("ignore_index", "number")
_OPERANDS = (
    X,
    TOKENS._replace(spelled="targets"),
    _IGNORE_INDEX,
    Operand("label_smoothing", "number", optional=True),
    Operand("z_loss", "number", optional=True),
    SOFTCAP,
)

# The third value is `mean(log p)`, which is -inf if any `u` is, and NaN where `log_sum` is. It takes no mask.
STATS_MEAN_LOG = stats_primitive("stats_mean_log", "mean_logit", 3)

# `(loss, counted)`: `counted = tokens != ignore_index`, compared as int64, and minus PICK's result there.
# Elsewhere the loss is exactly 0, whatever the logits and the state hold.
PICK_LOSS = Primitive(
    "pick_loss",
    "identity",
    "none",
    "pick_loss",
    "wide",
    math.nan,
    "pick",
    (*PICK.operands, _IGNORE_INDEX),
    (None, BOOL),
)
register(PICK_LOSS)


class TokenLosses(TokenOp):
    """cross_entropy before its reduction: each row's loss, and whether the row counts."""

    chosen_by: Mapping[str, Any] = {"reduction": "none"}
    other_passes = {STATS_MEAN_LOG: {"label_smoothing": 0.1}}

    def __init__(self, key: str) -> None:
        super().__init__(STATS, "cross_entropy", key, _OPERANDS)

    def define(self, slices: Slices) -> Arrays:
        """Each row's loss. The tools take their mean or sum, so that they can work on some rows at a time."""
        given, log_p = slices.given, slices.log_p()
        counted, smoothing = slices.tokens != given.get("ignore_index", -100), given.get("label_smoothing", 0)
        loss = -slices.at(log_p, slices.lib.where(counted, slices.tokens, 0))
        loss = (1 - smoothing) * loss - smoothing * slices.total(log_p) / slices.count()
        return (slices.lib.where(counted, loss + given.get("z_loss", 0) * slices.log_sum() ** 2, 0),)

    def check(self, args: Arguments) -> None:
        if len(args.tokens.shape) == len(args.shape):
            raise checks.wrong_tokens("targets", args.tokens, args, several=False)

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        return args.shape[:-1], args.shape[:-1]

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        return self.forward(xp, args)[0]

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        targets, logits, dtypes = per_row(args), logits_of(args), [args.result_dtype, BOOL]
        top, log_sum, *mean_log = xp.launch(_stats_for(args), args.axes, **logits)
        if is_empty(args.shape):
            loss, counted = xp.formula(_losses_of_nothing, targets, args.ignore_index, dtypes=dtypes)
        else:
            picked = {"tokens": targets, "top": top, "log_sum": log_sum, "ignore_index": args.ignore_index}
            loss, counted = xp.launch(PICK_LOSS, args.axes, **logits, **picked)
        if mean_log or args.z_loss is not None:
            smoothing = args.label_smoothing, mean_log[0] if mean_log else None
            terms = *smoothing, *_z_loss_terms(args, top, log_sum)
            (loss,) = xp.formula(_whole_losses, loss, counted, *terms, dtypes=dtypes[:1])
        return (loss.reshape(args.shape[:-1]), counted.reshape(args.shape[:-1])), (top, log_sum, counted)

    def weights(self, xp: Steps, tape: Tape, grads: Arrays) -> dict[str, Array]:
        return self._weights(xp, tape, grads[0].reshape(tape.slices), None)

    def _weights(self, xp: Steps, tape: Tape, grad: Array, count: Array | None) -> dict[str, Array]:
        (top, log_sum, counted), smoothing = tape.state, tape.label_smoothing
        names = ("token_weights", "weight", "offset")[: 2 if smoothing is None else 3]
        values = (
            grad,
            count,
            counted,
            per_row(tape),
            tape.length,
            smoothing,
            *_z_loss_terms(tape, top, log_sum),
        )
        weights = xp.formula(_weights, *values, dtypes=[wide(tape.element)] * len(names))
        return dict(zip(names, weights, strict=True))

    def support(self, xp: Namespace, tape: Tape) -> Array:
        return _counted(xp, tape)

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        grad = select(xp, tape.mask, grads[0].reshape(tape.slices))
        grad = nan_if_out_of_range(xp.lib, grad, xp.cast(per_row(tape), INT64), tape.length)
        return across(xp, tape, grad) * self.slope(xp, tape)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        (dloss,) = super().push(xp, tape, dz)
        return (select(xp, tape.mask, xp.lib.where(in_range(xp, tape), dloss, math.nan)),)

    def slope(self, xp: Namespace, tape: Tape) -> Array:
        log_p = LOG_SOFTMAX.of_logits(xp, tape)
        one_hot = xp.scatter(xp.cast(in_range(xp, tape), tape.accumulator), clipped(xp, tape), tape.length)
        slope = -less_share(xp.lib, one_hot, log_p, 1)
        if tape.label_smoothing is not None:
            slope = slope + tape.label_smoothing * (one_hot - 1 / tape.length)
        if tape.z_loss is not None:
            z = select(xp, tape.mask, xp.cast(tape.x, tape.accumulator))
            z = z if tape.softcap is None else xp.lib.tanh(z / tape.softcap) * tape.softcap
            (total,) = xp.call(LOGSUMEXP, tape.axes, x=z)
            slope = slope + xp.lib.exp(log_p) * across(xp, tape, 2 * tape.z_loss * total)
        return slope

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        torch, state, mean_log = xp.lib, shard_stats(xp, _stats_for(args), args), None
        lengths = [shard_length(xp, args)] if state[2:] else []
        merged = merge_stats(xp, split, args, *state, *lengths, pick_in_shard(xp, split, args, *state[:2]))
        if lengths:
            means, counts = torch.where(merged.absent, 0, merged.fields[0]) + merged.shares, merged.fields[1]
            mean_log = over_ranks(torch.where(counts > 0, means * counts, 0)) / over_ranks(counts)
        counted, terms = (
            _counted(xp, args),
            (args.label_smoothing, mean_log, *_z_loss_terms(args, *merged[:2])),
        )
        (loss,) = _whole_losses(torch, -merged_picks(xp, merged), counted, *terms)
        return (loss, counted), (*merged[:2], counted)


class CrossEntropy(TokenLosses):
    """The losses and their reduction."""

    has_parts = True

    def __init__(self, reduction: Reducing, batch: int = 0) -> None:
        """The first `batch` axes are those of a `vmap`, and the reduction keeps them."""
        super().__init__(f"cross_entropy_{reduction}")
        self.reduction, self._batch = reduction, batch
        self.chosen_by = {"reduction": reduction}

    @functools.cached_property
    def of_batch(self) -> "CrossEntropy":
        return CrossEntropy(self.reduction, self._batch + 1)

    def in_parts(self, values: Sequence[Any], group: object) -> Arrays:
        losses, counted = apply(TOKEN_LOSSES, values, -1, False, None, group)
        if self.reduction == "none":
            return (losses,)
        return (
            apply(MASKED_MEAN, (losses, counted), None)
            if self.reduction == "mean"
            else apply(SUM, (losses, None), None)
        )

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        return (args.shape[: -1 if self.reduction == "none" else self._batch],)

    def _rows(self, args: Arguments) -> Axes:
        return tuple(range(self._batch, len(args.shape) - 1))

    def _as_rows(self, args: Arguments, result: Array) -> Array:
        """In a shape that broadcasts to x."""
        return result.reshape(args.shape[: self._batch] + (1,) * (len(args.shape) - self._batch))

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        (losses, counted), state = super().forward(xp, args)
        if self.reduction == "none":
            return (losses,), state
        op, mask = (MASKED_MEAN, counted) if self.reduction == "mean" else (SUM, None)
        return xp.launch(op.primitive, self._rows(args), False, x=losses, mask=mask), state

    def weights(self, xp: Steps, tape: Tape, grads: Arrays) -> dict[str, Array]:
        if self.reduction == "none":
            return super().weights(xp, tape, grads)
        count = None
        if self.reduction == "mean":
            (count,) = xp.launch(SUM.primitive, self._rows(tape), x=tape.state[2])
        return self._weights(xp, tape, xp.broadcast(self._as_rows(tape, grads[0]), tape.slices), count)

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        if self.reduction != "none":
            grad = self._per_row(xp, tape, self._as_rows(tape, grads[0]))
            grads = (xp.broadcast(xp.spread(grad, tape.slices, self._rows(tape)), tape.slices),)
        return super().vjp(xp, tape, grads, wanted)

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        (losses,) = super().jvp(xp, tape, tangents)
        if self.reduction == "none":
            return (losses,)
        return (self._per_row(xp, tape, xp.sum(losses.reshape(tape.slices), self._rows(tape))),)

    def _per_row(self, xp: Namespace, tape: Tape, total: Array) -> Array:
        """For a mean, that divided among the rows that count."""
        if self.reduction == "sum":
            return total
        return total / xp.lib.clip(xp.sum(xp.cast(_counted(xp, tape), INT64), self._rows(tape)), 1, None)


def _stats_for(args: Arguments) -> Primitive:
    return STATS if args.label_smoothing is None else STATS_MEAN_LOG


def _counted(xp: Namespace, args: Arguments) -> Array:
    return xp.cast(per_row(args), INT64) != args.ignore_index


def _z_loss_terms(args: Arguments, top: Array, log_sum: Array) -> Arrays:
    return (None,) * 4 if args.z_loss is None else (args.z_loss, top, log_sum, args.softcap)


def _logsumexp(top: Array, log_sum: Array, softcap: Array | None) -> Array:
    return (top if softcap is None else top * softcap) + log_sum


def _losses_of_nothing(lib: Any, targets: Array, ignore_index: Array) -> Arrays:
    counted = targets != ignore_index
    return lib.where(counted, math.nan, 0.0), counted


def _whole_losses(
    lib: Any, loss: Array, counted: Array, smoothing: Array, mean_log: Array, z_loss: Array, *state: Array
) -> Arrays:
    if smoothing is not None:
        loss = (1 - smoothing) * loss - smoothing * mean_log
    if z_loss is not None:
        total = _logsumexp(*state)
        loss = loss + z_loss * total * total
    return (lib.where(counted, loss, 0),)


def _weights(
    lib: Any,
    grad: Array,
    count: Array | None,  # of the rows in a mean
    counted: Array,
    targets: Array,
    classes: Array,
    smoothing: Array | None,
    z_loss: Array | None,
    *state: Array,
) -> Arrays:
    grad = lib.where(counted, grad if count is None else grad / count, 0)
    weight = grad = nan_if_out_of_range(lib, grad, targets, classes)
    if z_loss is not None:
        weight = lib.where(grad != 0, grad * (1 + 2 * z_loss * _logsumexp(*state)), 0)
    return (
        (-grad, weight)
        if smoothing is None
        else (grad * (smoothing - 1), weight, grad * -smoothing / classes)
    )


def _ignore_index(value: Any) -> int:
    if type(value) is not int and (not isinstance(value, numbers.Integral) or isinstance(value, bool)):
        raise TypeError(f"ignore_index must be an integer; got {type_name(value)}")
    result = operator.index(value)
    if not -(2**63) <= result < 2**63:
        raise ValueError(f"ignore_index must fit in int64; got {value!r}")
    return result


def _label_smoothing(value: object) -> float | None:
    result = checks.number("label_smoothing", value)
    if not 0 <= result <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1; got {value!r}")
    return result if result > 0 else None


def _z_loss(value: object) -> float | None:
    result = checks.number("z_loss", value)
    if not 0 <= result < math.inf:
        raise ValueError(f"z_loss must be a finite number, 0 or more; got {value!r}")
    return result if result > 0 else None


TOKEN_LOSSES = TokenLosses("token_losses")
_BY_REDUCTION = {"mean": CrossEntropy("mean"), "sum": CrossEntropy("sum"), "none": CrossEntropy("none")}


@public(*_BY_REDUCTION.values(), TOKEN_LOSSES)
def cross_entropy(
    x: ArrayLike[Result],
    targets: ArrayLike[Any],
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    z_loss: float = 0,
    softcap: float | None = None,
    reduction: Reducing = "mean",
    group: object = None,
) -> Result:
    """The negative log-likelihood of `targets` under `softmax(x)`, from one pass that makes no probabilities.

    Args:
        x: logits: a floating-point array with the classes last, and any strides. It is never overwritten.
        targets: integers of shape `x.shape[:-1]`. One out of range gives its row NaN.
        ignore_index: rows with this target have a loss and gradient of 0, and are left out of the mean.
        label_smoothing: the share of the target, from 0 to 1, that is spread evenly over all classes.
        z_loss: adds `z_loss * logsumexp(x) ** 2` to each row.
        softcap: a positive bound on the logits, or None.
        reduction: `"mean"`, `"sum"`, or `"none"` for a loss per row.
        group: a torch process group over which the classes are split, in rank order, or None.

    Returns:
        An array of x's kind: float32, unless x is float64. It is 0-d, or for `"none"` of the targets' shape.

    Example:
        >>> ft.cross_entropy(np.log([[0.25, 0.75], [0.5, 0.5]]), np.array([1, -100]))
        array(0.28768207)
    """
    if not isinstance(reduction, str) or reduction not in _BY_REDUCTION:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none'; got {reduction!r}")
    numbers = _ignore_index(ignore_index), _label_smoothing(label_smoothing), _z_loss(z_loss)
    values = x, targets, *numbers, checked_softcap(softcap)
    result: Result = apply(_BY_REDUCTION[reduction], values, -1, False, None, group)[0]
    return result

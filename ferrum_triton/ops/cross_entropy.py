"""cross_entropy."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, SupportsIndex

from ..arrays.plain import Slices
from ..arrays.probabilities import less_share
from ..core.call import Array, Arrays, Axes, Shape, is_empty
from ..core.dtypes import BOOL, INT64, wide
from ..core.operands import MASK, Operand, X
from ..core.primitive import Primitive
from ..integrations.route import apply
from ..runtime import checks
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Gradients, Namespace, Split, Steps, public, register
from ..trace.fused.values import Value
from .common.fused_entry import check_arrays, run_fused, signed
from .common.fused_losses import fused_cross_entropy
from .common.hints import ArrayLike, Mask, Result, Scale, Temperature
from .common.logits import SCALE, SOFTCAP, STATS, checked_scale, checked_softcap, logits_of, stats_primitive
from .common.slices import across, both, over_ranks, select, shard_length
from .common.spelling import LAST, spelled
from .common.split_logits import merge_stats, shard_stats
from .common.temperature import checked_temperature, folded, folds
from .common.tokens import (
    IGNORE_INDEX,
    PICK,
    TOKENS,
    TokenOp,
    checked_ignore_index,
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

_OPERANDS = (
    X,
    TOKENS._replace(spelled="targets"),
    IGNORE_INDEX,
    Operand("label_smoothing", "number", optional=True),
    Operand("z_loss", "number", optional=True),
    SOFTCAP,
    MASK,
    SCALE,
)

# The third value is `mean(log p)` over the kept classes: -inf if any `u` is, and NaN where `log_sum` is.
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
    (*PICK.operands, IGNORE_INDEX),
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
        given, lib, shares = slices.given, slices.lib, slices.given.get("other")
        of_classes = slices.log_sum() - slices.kept(slices.x, -math.inf)
        of_classes = of_classes if given.get("weight") is None else of_classes * given["weight"]
        if shares is None:
            counted = slices.tokens != given.get("ignore_index", -100)
            loss = slices.at(of_classes, lib.where(counted, slices.tokens, 0))
        else:
            loss = slices.total(shares * lib.where(shares == 0, 0, of_classes))
        if smoothing := given.get("label_smoothing"):
            loss = (1 - smoothing) * loss + smoothing * slices.total(slices.kept(of_classes)) / slices.count()
        loss = loss + given.get("z_loss", 0) * slices.log_sum() ** 2
        return (lib.where(counted, loss, 0) if shares is None else loss,)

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
        return both(xp, _counted(xp, tape), tape.mask)

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        grad = select(xp, _counted(xp, tape), grads[0].reshape(tape.slices))
        grad = nan_if_out_of_range(xp.lib, grad, xp.cast(per_row(tape), INT64), tape.length)
        return across(xp, tape, grad) * self.slope(xp, tape)

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        (dloss,) = super().push(xp, tape, dz)
        return (select(xp, _counted(xp, tape), xp.lib.where(in_range(xp, tape), dloss, math.nan)),)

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


def _one_axis(axis: Any, dim: Any) -> int:
    given = -1 if axis is LAST and dim is LAST else checks.axis_spec(spelled(axis, dim)[0])
    if not isinstance(given, int):
        raise TypeError(f"cross_entropy takes one axis of classes; got axis={given}")
    return given


def _label_smoothing(value: object) -> float | None:
    result = checks.number("label_smoothing", value)
    if not checks.is_within(result, 0, 1):
        raise ValueError(f"label_smoothing must be between 0 and 1; got {value!r}")
    return result if isinstance(result, Value) or result > 0 else None


def _z_loss(value: object) -> float | None:
    result = checks.number("z_loss", value)
    if not (isinstance(result, Value) or 0 <= result < math.inf):
        raise ValueError(f"z_loss must be a finite number, 0 or more; got {value!r}")
    return result if isinstance(result, Value) or result > 0 else None


TOKEN_LOSSES = TokenLosses("token_losses")
_BY_REDUCTION = {"mean": CrossEntropy("mean"), "sum": CrossEntropy("sum"), "none": CrossEntropy("none")}


@public(*_BY_REDUCTION.values(), TOKEN_LOSSES)
def cross_entropy(
    x: ArrayLike[Result],
    targets: ArrayLike[Any],
    axis: SupportsIndex = LAST,
    *,
    weight: ArrayLike[Any] | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    z_loss: float = 0,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    reduction: Reducing = "mean",
    group: object = None,
    dim: SupportsIndex = LAST,
) -> Result:
    """The negative log-likelihood of `targets` under `softmax(x)`, with no array of probabilities.

    Args:
        x: logits: a floating-point array with any strides. It is never overwritten.
        targets: integers of x's shape without `axis`; one out of range gives its row NaN. Or floats of x's
            shape, which are class probabilities.
        axis: that of the classes. `dim` is another spelling.
        weight: a value for each class, or None. A mean over integer targets divides by the sum of theirs.
        ignore_index: rows with this target have a loss and gradient of 0, and are left out of the mean.
        label_smoothing: the share of the target, from 0 to 1, that is spread evenly over all classes.
        z_loss: adds `z_loss * logsumexp(z) ** 2` to each row, where z are the final logits.
        scale: a number, or an array that broadcasts to x with length 1 on `axis`.
        softcap: a positive bound on the logits, or None.
        temperature: divides the logits last: 0 or more, or an array with a value for each row.
        mask: a bool array that broadcasts to x. False leaves a class out; as a target, its loss is infinite.
        reduction: `"mean"`, `"sum"`, or `"none"` for a loss per row.
        group: a torch process group over which the classes are split, in rank order, or None.

    Returns:
        An array of x's kind: float32, unless x is float64. It is 0-d, or for `"none"` has a value per row.

    Example:
        >>> ft.cross_entropy(np.log([[0.25, 0.75], [0.5, 0.5]]), np.array([1, -100]))
        array(0.28768207)
    """
    if not isinstance(reduction, str) or reduction not in _BY_REDUCTION:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none'; got {reduction!r}")
    ignored, smoothing, z = (
        checked_ignore_index(ignore_index),
        _label_smoothing(label_smoothing),
        _z_loss(z_loss),
    )
    classes, rank = _one_axis(axis, dim), getattr(x, "ndim", 0)
    scale, softcap, divisor = checked_scale(scale), checked_softcap(softcap), None
    if type(temperature) is not int or temperature != 1:
        divisor = checked_temperature(temperature, x, classes)
        if folds(divisor, softcap):
            (scale, softcap), divisor = folded(x, scale, softcap, divisor), None

    # The primitives serve integer targets on the last axis, with these options.
    is_plain = weight is None and divisor is None and (smoothing is None or mask is None)
    is_plain = is_plain and (z is None or (scale is None and mask is None)) and type(x) is not Value
    if is_plain and classes in (-1, rank - 1) and not 0 < rank == getattr(targets, "ndim", 0):
        values = x, targets, ignored, smoothing, z, softcap, mask, scale
        result: Result = apply(_BY_REDUCTION[reduction], values, -1, False, None, group)[0]
        return result
    check_arrays(x=x, targets=targets, weight=weight, mask=mask, scale=scale)
    options = scale, softcap, divisor, smoothing, z, classes, ignored, reduction
    split = (0, 2, 3, 1) if getattr(targets, "ndim", 0) == rank else (0, 2, 3)
    result = run_fused(fused_cross_entropy, group, classes, split, x, signed(targets), weight, mask, *options)
    return result

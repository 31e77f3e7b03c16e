"""softmax and log_softmax."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from ..arrays.plain import Slices
from ..arrays.probabilities import less_share
from ..core.call import Array, Arrays
from ..core.dtypes import wide
from ..core.operands import MASK, OUT, Operand, X
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Namespace, Split, Steps, public, register
from .common.affine import AFFINE
from .common.fused_logits import log_probabilities, logits, probabilities
from .common.hints import ArrayLike, Axis, DTypeLike, Mask, Result, Scale, Temperature
from .common.logits import (
    LOGITS,
    LOGITS_BACKWARD,
    SCALE,
    SOFTCAP,
    STATS,
    checked_scale,
    checked_softcap,
    logits_of,
)
from .common.logits_rules import LogitsOp, log_softmax_tangent
from .common.slices import select, total_across
from .common.spelling import FALSE, LAST, reduce
from .common.split_logits import Merged, merge_stats, shard_stats

# A backward gives `dz * dz/dx` from the forward's result, which is its x:
#
#     softmax       dz = result * (grad - sum(grad * result))
#     log_softmax   dz = grad - exp(result) * sum(grad)
#
# A masked slot adds nothing to the sum and gets exactly 0, whatever any array holds there. `logits` is the
# forward's x, which only a softcap needs.
_OF_BACKWARD = (
    X,
    Operand("grad", "element", "x"),
    Operand("logits", "element", "result", True),
    MASK,
    SCALE,
    SOFTCAP,
)


class Softmax(LogitsOp):
    """As in torch, the result is all that its derivatives keep, where that is enough."""

    reads_results = True
    drops_unused = False
    widened_by_autocast = ("gpu",)

    def __init__(self, name: Literal["softmax", "log_softmax"]) -> None:
        super().__init__(
            Primitive(name, "identity", "logsumexp", name, "floating", math.nan, "rowwise", (*LOGITS, OUT))
        )
        self.is_log = name == "log_softmax"
        finish: Any = f"{name}_backward"
        self.gradient = Primitive(
            finish, "identity", "add", finish, "floating", math.nan, "rowwise", _OF_BACKWARD
        )
        register(self.gradient)

    def define(self, slices: Slices) -> Arrays:
        return (slices.log_p() if self.is_log else slices.lib.exp(slices.log_p()),)

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        return super().error_scales(slices, results) if self.is_log else results

    def rounding_in_gradient(self, slices: Slices, grad: Array) -> Array:
        p, grad = slices.lib.exp(slices.log_p()), slices.kept(grad)
        if self.is_log:
            return abs(p * slices.kept(slices.log_p()) * slices.total(grad))
        return p * (abs(grad) + 2 * slices.total(p * abs(grad)))

    def reads_x(self, operands: Mapping[str, Any]) -> bool:
        return operands["softcap"] is not None or hasattr(operands["scale"], "shape")

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        operands = {
            **logits_of(tape),
            "x": tape.results[0],
            "logits": None if tape.softcap is None else tape.x,
        }
        return xp.launch(self.gradient, tape.axes, False, tape.element.name, **operands, grad=grads[0])

    def unused(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        return xp.sum(abs(grads[0]), tape.axes) == 0

    def pull(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        result = xp.cast(tape.results[0], tape.accumulator)
        grad = select(xp, tape.mask, xp.cast(grads[0], tape.accumulator))
        if self.is_log:
            return less_share(xp.lib, grad, result, total_across(xp, tape, grad))
        return result * (grad - total_across(xp, tape, grad * result))

    def push(self, xp: Namespace, tape: Tape, dz: Array) -> Arrays:
        result = xp.cast(tape.results[0], tape.accumulator)
        dlog = log_softmax_tangent(xp, tape, xp.lib.exp(result) if self.is_log else result, dz)
        return (select(xp, tape.mask, dlog if self.is_log else result * dlog),)

    def in_fuse(self, args: Arguments) -> Arrays:
        return ((log_probabilities if self.is_log else probabilities)(logits(args), args.axes, args.mask),)

    def of_logits(self, xp: Namespace, tape: Tape) -> Array:
        """Of the logits on another op's tape, unrounded and differentiable."""
        return xp.call(self, tape.axes, False, tape.accumulator.name, **logits_of(tape))[0]

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        merged = merge_stats(xp, split, args, *shard_stats(xp, STATS, args))
        impossible = -math.inf if self.is_log else 0
        if args.result_dtype is args.element and args.scale is None and args.softcap is None:
            result = self._from_state(xp, args, merged)
        else:  # the elementwise primitives cannot write these, so the shard's own softmax is rescaled
            (result,) = xp.launch(self.primitive, args.axes, False, args.accumulator.name, **logits_of(args))
            result.masked_fill_(merged.absent[split.position], impossible)
            share = merged.shares[split.position]
            result = (
                result.add_(share.to(result.dtype))
                if self.is_log
                else result.mul_(share.exp().to(result.dtype))
            )
        return (result if args.mask is None else result.masked_fill_(~args.mask, impossible),), ()

    def _from_state(self, xp: Namespace, args: Arguments, merged: Merged) -> Array:
        top, log_sum = (xp.dense(field, wide(args.element)) for field in merged[:2])
        one = xp.lib.ones_like(top)
        if self.is_log:
            return xp.launch(AFFINE, args.axes, x=args.x, weight=one, centre=top, offset=-log_sum)[0]
        nan = log_sum * 0  # carries a slice's NaN to its -inf slots too
        return xp.launch(
            LOGITS_BACKWARD, args.axes, **logits_of(args), top=top, log_sum=log_sum, weight=one, offset=nan
        )[0]

    def backward_of_shard(self, xp: Namespace, split: Split, tape: Tape, grads: Arrays) -> Array:
        return self.vjp(xp, tape, grads, ("x",))["x"]  # the kernel would sum over its own shard


SOFTMAX, LOG_SOFTMAX = Softmax("softmax"), Softmax("log_softmax")


@public(SOFTMAX)
def softmax(
    x: ArrayLike[Result],
    axis: Axis = LAST,
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    dtype: DTypeLike = None,
    out: ArrayLike[Any] | None = None,
    dim: Axis = LAST,
) -> Result:
    """`exp(z) / sum(exp(z))` over `axis`, where `z = softcap * tanh(x * scale / softcap) / temperature`.

    Args:
        x: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        scale: a number, or an array that broadcasts to x with length 1 on the reduced axes.
        softcap: a positive bound on the logits, or None.
        temperature: divides the logits last: 0 or more, or an array with a value for each slice.
        mask: a bool array that broadcasts to x. False gives probability 0, whatever x holds there.
        dtype: the result's type, as the framework's object or its name.
        out: where to write the result: x itself, or an array that does not overlap it.

    Returns:
        An array of x's kind and shape, which is `out` if that is given.

    Example:
        >>> ft.softmax(np.log([1.0, 3.0]))
        array([0.25, 0.75])
    """
    values = x, mask, checked_scale(scale), checked_softcap(softcap), out
    result: Result = reduce(SOFTMAX, values, axis, dim, FALSE, FALSE, dtype, None, temperature)
    return result


@public(LOG_SOFTMAX)
def log_softmax(
    x: ArrayLike[Result],
    axis: Axis = LAST,
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    dtype: DTypeLike = None,
    out: ArrayLike[Any] | None = None,
    dim: Axis = LAST,
) -> Result:
    """The logarithm of `softmax`. It stays accurate for probabilities near 1.

    Args:
        x: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        scale: a number, or an array that broadcasts to x with length 1 on the reduced axes.
        softcap: a positive bound on the logits, or None.
        temperature: divides the logits last: 0 or more, or an array with a value for each slice.
        mask: a bool array that broadcasts to x. False gives -inf, whatever x holds there.
        dtype: the result's type, as the framework's object or its name.
        out: where to write the result: x itself, or an array that does not overlap it.

    Returns:
        An array of x's kind and shape, which is `out` if that is given.

    Example:
        >>> ft.log_softmax(np.array([0.0, -20.0]))
        array([-2.06115362e-09, -2.00000000e+01])
    """
    values = x, mask, checked_scale(scale), checked_softcap(softcap), out
    result: Result = reduce(LOG_SOFTMAX, values, axis, dim, FALSE, FALSE, dtype, None, temperature)
    return result

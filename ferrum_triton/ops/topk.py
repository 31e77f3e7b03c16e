"""topk and topk_logprobs."""

import functools
import math
import numbers
import operator
from collections.abc import Collection, Mapping
from typing import Any, SupportsIndex

from ..arrays.interface import type_name
from ..arrays.plain import Slices
from ..core.call import Array, Arrays
from ..core.primitive import Finish
from ..integrations.route import is_compiling
from ..runtime import checks, invariance
from ..runtime.arguments import Arguments, Tape
from ..runtime.op import Gradients, Namespace, Op, Split, Steps, public
from ..runtime.registry import RESOLVERS
from .common.hints import ArrayLike, Mask, Result, Scale, Temperature
from .common.logits import checked_scale, checked_softcap
from .common.ranking import merged_best, merged_likeliest, ranking
from .common.slices import select
from .common.spelling import LAST, Omitted, either
from .common.temperature import apply_tempered
from .common.tokens import defined_at
from .token_logprobs import TOKEN_LOGPROBS

MOST_K = 1024


class TopK(Op):
    """Each k has an op of its own, whose key spells it out."""

    differentiable = reads_results = True

    def __init__(self, order: Finish, k: int, in_group: bool = False) -> None:
        """Under `group=`, x is a shard, and k may well be longer than it."""
        primitive = ranking(order, k)
        super().__init__(primitive, "topk_logprobs" if order == "likeliest" else "topk", primitive.key)
        self.k, self.in_group = k, in_group
        self.chosen_by = {"k": k, "largest": False} if order == "smallest" else {"k": k}

    def define(self, slices: Slices) -> Arrays:
        index = self._first(slices.lib, slices.x if self.primitive.finish == "smallest" else -slices.x)
        return slices.at(slices.x, index), index

    def _first(self, lib: Any, keys: Array) -> Array:
        stable: Any = {"torch": {"stable": True}, "numpy": {"kind": "stable"}}.get(lib.__name__, {})
        index = lib.argsort(keys, **stable)[..., : self.k]
        return lib.stop_gradient(index) if hasattr(lib, "stop_gradient") else index

    def check(self, args: Arguments) -> None:
        if not self.in_group and self.k > args.length:
            raise ValueError(
                f"k must be at most the length of axis {args.axes[0]}, {args.length}; "
                f"got k={self.k} for x of shape {args.shape}"
            )

    def reads_x(self, operands: Mapping[str, Any]) -> bool:
        return False

    def results_read(self, results: Arrays) -> Arrays:
        return results[1], results[1]

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        return {"x": _placed(xp, tape.axes[0], grads[0], tape.results[1], tape.length)}

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        tangent, index = (_swapped(xp, each, tape.axes[0]) for each in (tangents["x"], tape.results[1]))
        return (_swapped(xp, xp.take(tangent, index), tape.axes[0]),)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        self._check_whole(split, args)
        return merged_best(xp, split, args, self.primitive), ()

    def _check_whole(self, split: Split, args: Arguments) -> None:
        """The length of a group's slices is known only on x's device, and no call may wait for a GPU."""
        if (
            self.in_group
            and args.x.device.type == "cpu"
            and self.k > (length := int(split.length(args.axes)))
        ):
            raise ValueError(f"k must be at most the {length} classes of the whole group; got k={self.k}")

    def backward_of_shard(self, xp: Namespace, split: Split, tape: Tape, grads: Arrays) -> Array:
        (axis,), zeros = tape.axes, xp.broadcast(xp.full(grads[0], (), 0, tape.element), tape.shape)
        length, index = zeros.shape[axis], tape.results[1] - split.start(axis)
        if not length:
            return zeros
        held = index.clamp(0, length - 1)
        return _placed(xp, axis, select(xp, held == index, grads[0]), held, length)


def _placed(xp: Namespace, axis: int, values: Array, index: Array, length: int) -> Array:
    """Zeros, but for these values. No two meet, so there is no order of additions to fix."""
    values, index = _swapped(xp, values, axis), _swapped(xp, index, axis)
    return _swapped(xp, invariance.run_in(False, xp.scatter, values, index, length), axis)


def _swapped(xp: Namespace, array: Array, axis: int) -> Array:
    """With the last. torch's `swapaxes` has no rule for the batched gradients of `torch.autograd`."""
    return (array.transpose if xp.lib.__name__ == "torch" else array.swapaxes)(axis, -1)


class TopKLogProbs(TopK):
    """Its derivatives are those of `token_logprobs`, at the indices."""

    saves_state = True

    def define(self, slices: Slices) -> Arrays:
        index = self._first(slices.lib, -slices.kept(slices.x, -math.inf))
        return defined_at(slices, index), index

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        return TOKEN_LOGPROBS.error_scales(slices, results)

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        return super().evaluate(xp, args)[:2]

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        return _with_state(xp, args, *super().evaluate(xp, args))

    def reads_x(self, operands: Mapping[str, Any]) -> bool:
        return True

    def fused(self, args: Arguments) -> tuple[str, ...]:
        return ("x",)

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        return TOKEN_LOGPROBS.backward(xp, _at_indices(tape), grads)

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        return TOKEN_LOGPROBS.vjp(xp, _at_indices(tape), grads, wanted)

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        return TOKEN_LOGPROBS.jvp(xp, _at_indices(tape), tangents)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        self._check_whole(split, args)
        return _with_state(xp, args, *merged_likeliest(xp, split, args, self.primitive))

    def backward_of_shard(self, xp: Namespace, split: Split, tape: Tape, grads: Arrays) -> Array:
        return TOKEN_LOGPROBS.backward_of_shard(xp, split, _at_indices(tape), grads)


def _with_state(
    xp: Steps, args: Arguments, log_p: Array, index: Array, *state: Array
) -> tuple[Arrays, Arrays]:
    log_p, *passes = TOKEN_LOGPROBS.filtered(xp, args.with_operands(tokens=index), log_p)
    return (log_p, index), (*state, *passes)


def _at_indices(tape: Tape) -> Tape:
    return tape.with_operands(tokens=tape.results[1])


def _new(order: Finish, k: int, in_group: bool = False) -> TopK:
    return (TopKLogProbs if order == "likeliest" else TopK)(order, k, in_group)


op_for = functools.cache(_new)


def _spelled(key: str) -> TopK:
    order: Any
    order, k = key.split(":")
    return op_for(order, int(k), False)


RESOLVERS["topk"] = _spelled


def _best(order: Finish, k: Any, values: Arrays, axis: Any, group: object, temperature: Any = 1) -> Any:
    if type(k) is not int and (not isinstance(k, numbers.Integral) or isinstance(k, bool)):
        raise TypeError(f"k must be an integer; got {type_name(k)}")
    k = operator.index(k)
    if not 0 <= k <= MOST_K:
        raise ValueError(f"k must be from 0 to {MOST_K}; got {k}")
    op = (_new if is_compiling() else op_for)(order, k, group is not None)
    return apply_tempered(op, values, temperature, axis, True, None, group)


@public(op_for("largest", 1, False))
def topk(
    x: ArrayLike[Result],
    k: SupportsIndex,
    axis: SupportsIndex = LAST,
    *,
    largest: bool = True,
    group: object = None,
    dim: SupportsIndex = LAST,
) -> tuple[Result, Result]:
    """The k best elements along `axis`, best first. NaN ranks first, and a tie goes to the lowest index.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        k: from 0 to the axis's length, and at most 1,024.
        axis: one axis. `dim` is another spelling.
        largest: False takes the smallest instead.
        group: a torch process group over which the last axis is split, in rank order, or None.

    Returns:
        The values, in x's type, and their int64 indices. Both have x's shape, with k on that axis.

    Example:
        >>> ft.topk(np.array([3, 9, 1, 9]), 3)
        (array([9, 9, 3]), array([1, 3, 0]))
    """
    given = either(axis, dim, "axis and dim")
    given = given.value if type(given) is Omitted else given
    if given is None or isinstance(given, (tuple, list)):
        raise TypeError(f"topk takes one axis; got axis={given}")
    order: Finish = "largest" if checks.flag("largest", largest) else "smallest"
    results: tuple[Result, Result] = _best(order, k, (x,), given, group)
    return results


@public(op_for("likeliest", 1, False))
def topk_logprobs(
    x: ArrayLike[Result],
    k: SupportsIndex,
    *,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    group: object = None,
) -> tuple[Result, Result]:
    """`log_softmax(x)` at the k likeliest classes, in order, from one pass that makes no probabilities.

    Args:
        x: logits: a floating-point array with the classes last, and any strides.
        k: from 0 to the number of classes, and at most 1,024.
        scale: a number, or an array that broadcasts to x with a last axis of length 1.
        softcap: a positive bound on the logits, or None.
        temperature: divides the logits last: 0 or more, or an array with a value for each row.
        mask: a bool array that broadcasts to x. False gives probability 0, whatever x holds there.
        group: a torch process group over which the classes are split, in rank order, or None.

    Returns:
        The log-probabilities, normalised over all classes, and their int64 indices. Both have the shape
        `x.shape[:-1] + (k,)`. The first is float32, unless x is float64. A tie goes to the lowest index.

    Example:
        >>> ft.topk_logprobs(np.log([0.25, 0.5, 0.25]), 2)
        (array([-0.69314718, -1.38629436]), array([1, 0]))
    """
    values = x, mask, checked_scale(scale), checked_softcap(softcap)
    results: tuple[Result, Result] = _best("likeliest", k, values, -1, group, temperature)
    return results

"""The gradients and tangents of a program, as programs. One table of slopes gives both."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ...core.dtypes import DTYPES
from ...core.errors import refuse_gradient
from ..graph import Step
from ..tracer import apply
from .program import FIELDS, Labels, Program, ProgramBuilder, padded, squeezed
from .values import Trace, Value

Saved = Literal["nothing", "single values", "values of slices"]

where = functools.partial(apply, "where")


class Slope(NamedTuple):
    """A step's derivative by an operand: `factor / divisor` where `support` holds, and else exactly 0."""

    factor: Any = None
    divisor: Any = None
    support: Any = None


def _sign(x: Any) -> Any:
    return where(x > 0, 1.0, where(x < 0, -1.0, x * 0.0))


def _of_winner(loses: Any, ties: Any) -> Slope:
    return Slope(where(ties, 0.5, 1.0), support=~loses)


def _share(a: Any, b: Any) -> Slope:
    """Of `exp(a)` in `exp(a) + exp(b)`. Equal infinities have equal shares."""
    return Slope(apply("sigmoid", where((a == b) & (abs(a) == math.inf), 0.0, a - b)))


# By a step's op: from its value and its operands to a slope for each of those, or None where that is 0.
_SLOPES: dict[str, Callable[..., Sequence[Slope | None]]] = {
    "add": lambda y, a, b: (Slope(), Slope()),
    "subtract": lambda y, a, b: (Slope(), Slope(-1.0)),
    "multiply": lambda y, a, b: (Slope(b), Slope(a)),
    "divide": lambda y, a, b: (Slope(divisor=b), Slope(y, -b)),
    "power": lambda y, a, b: (
        Slope(b * apply("power", a, b - 1), support=b != 0),
        Slope(y * apply("log", a), support=(a != 0) | (b < 0)),
    ),
    "maximum": lambda y, a, b: (_of_winner(a < b, a == b), _of_winner(b < a, a == b)),
    "minimum": lambda y, a, b: (_of_winner(b < a, a == b), _of_winner(a < b, a == b)),
    "logaddexp": lambda y, a, b: (_share(a, b), _share(b, a)),
    "where": lambda y, chosen, a, b: (None, Slope(support=chosen), Slope(support=~chosen)),
    "abs": lambda y, x: (Slope(_sign(x)),),
    "exp": lambda y, x: (Slope(y),),
    "expm1": lambda y, x: (Slope(apply("exp", x)),),
    **dict.fromkeys(("log", "rough_log"), lambda y, x: (Slope(divisor=x),)),
    "log1p": lambda y, x: (Slope(divisor=1 + x),),
    "x_log_x": lambda y, x: (Slope(apply("rough_log", x) + 1),),
    "sqrt": lambda y, x: (Slope(divisor=2 * y),),
    "rsqrt": lambda y, x: (Slope(-0.5 * y * y * y),),
    "tanh": lambda y, x: (Slope(1 - y * y),),
    "sigmoid": lambda y, x: (Slope(y * (1 - y)),),
    **dict.fromkeys(("broadcast", "cast", "guard", "view"), lambda y, x: (Slope(),)),
    **dict.fromkeys(("detach", "floor", "round"), lambda y, x: (None,)),
}


def origin(top: Any) -> Any:
    """What to subtract before an exponential. With only -inf in a slice, that must not be -inf."""
    return where(top == -math.inf, 0.0, top)


def _of_others(x: Value, axes: Sequence[int], mask: Any) -> Slope:
    """The product of the other elements. Sums of the zeros stand for them, so they have derivatives too.

    That is exact to every order for two zeros, and to the second for more.
    """
    is_zero = x == 0
    nonzero, zeros = where(is_zero, 1.0, x), where(is_zero, x, 0.0)
    rest, count = nonzero.fold("multiply", axes, mask)[0], where(is_zero, 1.0, 0.0).total(axes, mask)
    total, squares = zeros.total(axes, mask) - zeros, (zeros * zeros).total(axes, mask) - zeros * zeros
    left = count - where(is_zero, 1.0, 0.0)
    of_zeros = where(
        left == 0, 1.0, where(left == 1, total, where(left == 2, (total * total - squares) / 2, 0.0))
    )
    return Slope(rest * of_zeros, nonzero)


def _of_fold(y: Value, x: Value, mask: Any = None) -> tuple[Slope | None]:
    """The largest element of a logsumexp counts as a constant: the other field is measured from it."""
    monoid, axes, field = y.step.value
    if monoid not in FIELDS:
        refuse_gradient("stop the gradient of what it reduces")
    state, slope = x.fold(monoid, axes, mask), None
    if monoid == "add":
        slope = Slope()
    elif monoid == "multiply":
        slope = _of_others(x, axes, mask)
    elif monoid in ("max", "min"):
        ties = (x == y) | (x != x)
        slope = Slope(divisor=where(ties, 1.0, 0.0).total(axes, mask), support=ties)
    elif (monoid, field) == ("logsumexp", 1):
        slope = Slope(apply("exp", x - origin(state[0])))
    elif (monoid, field) == ("moments", 1):
        slope = Slope(divisor=state[0])
    elif (monoid, field) == ("moments", 3):
        slope = Slope(x - state[1] - state[2], 0.5)
    return (slope and slope._replace(support=_both(slope.support, mask)),)


def _both(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None or a.number == b.number else a & b


class _Gradient(NamedTuple):
    """It broadcasts to its step's shape. Outside `support` it stands for 0, though it may hold NaN there.

    So what `where` leaves out is dropped last, after all the slopes that could turn a 0 into NaN.
    """

    value: Any
    support: Any = None
    is_dropped: bool = False  # it holds 0 there

    @property
    def dropped(self) -> Any:
        return self.value if self.support is None or self.is_dropped else where(self.support, self.value, 0.0)

    def plus(self, other: "_Gradient") -> "_Gradient":
        a, b = self.support, other.support
        if a is not None and b is not None and a.number == b.number:
            return _Gradient(self.value + other.value, a, self.is_dropped and other.is_dropped)
        return _Gradient(self.dropped + other.dropped, None if a is None or b is None else a | b, True)


class _Rules:
    def __init__(self, program: Program, arguments: Collection[int]) -> None:
        self.program, self.trace = (
            program,
            Trace(ProgramBuilder.continuing(program), {}, DTYPES[program.floats]),
        )
        self.moving = {n for n in program.depending_on(arguments) if program.steps[n].kind == "float"}
        # A slice's elements are summed first, so that this joins the pass over them.
        self.main = () if program.main_fold is None else program.steps[program.main_fold].value.axes

    def slopes(self, number: int) -> list[tuple[int, Slope]]:
        step = self.program.steps[number]
        if number not in self.moving or self.moving.isdisjoint(step.operands):
            return []
        rule = _of_fold if step.op == "reduce" else _SLOPES[step.op]
        slopes = rule(*(Value(self.trace, each) for each in (number, *step.operands)))
        return [
            (each, s) for each, s in zip(step.operands, slopes, strict=False) if s and each in self.moving
        ]

    def zero(self, number: int) -> Any:
        """It is selected beside a step, since a pass needs an array to take its shape from."""
        return where(self.trace.value(False), Value(self.trace, number), 0.0)

    def met_shape(self, number: int) -> Labels:
        """In which a step meets its operands."""
        is_fold = self.program.steps[number].op == "reduce"
        return self.program.folded_shape(number) if is_fold else self.program.shapes[number]

    def total(self, value: Value, whole: Labels, shape: Labels) -> Value:
        """Sums a value that broadcasts to `whole` into one that broadcasts to `shape`."""
        rank = len(whole)
        own, wanted = padded(value.labels, rank), padded(shape, rank)
        summed = [axis for axis in range(-rank, 0) if whole[axis] != wanted[axis]]
        varying = [axis for axis in summed if own[axis] != 1]
        first = [axis for axis in varying if axis in self.main]
        for axes in first, [axis for axis in varying if axis not in first]:
            value = _factored_total(value, axes) if axes else value
        if repeats := tuple(whole[axis] for axis in summed if own[axis] == 1):
            value = self.trace.apply("multiply", (value, self.trace.size(repeats)))
        return value.viewed(value.labels[max(value.ndim - len(shape), 0) :])

    # Of several results, one that nothing uses has a gradient of 0. It must not meet an infinite slope.

    def multiplied(self, gradient: Any, factor: Any) -> Any:
        if len(self.program.float_results) > 1 and isinstance(factor, Value):
            factor = where((gradient != 0) | (abs(factor) < math.inf), factor, 0.0)
        return gradient * factor

    def divided(self, gradient: Any, divisor: Any) -> Any:
        if len(self.program.float_results) > 1 and divisor.step.op != "constant":
            divisor = where((gradient != 0) | (abs(divisor) > 0), divisor, 1.0)
        return gradient / divisor

    def pulled(self, gradient: _Gradient, number: int, operand: int, slope: Slope) -> _Gradient:
        whole, shape = self.met_shape(number), self.program.shapes[operand]
        value, support = gradient.value, _both(gradient.support, slope.support)
        if self.program.steps[number].op == "view":
            support = None if support is None else _viewed(support, whole, shape)
            return _Gradient(_viewed(value, whole, shape), support, gradient.is_dropped)
        if self.program.steps[number].op == "guard":
            is_used = (value != 0) | (abs(Value(self.trace, number)) < math.inf)
            return _Gradient(value, _both(support, is_used))
        if slope.factor is slope.divisor is slope.support is None and whole == shape:
            return gradient
        divisor = None if slope.divisor is None else self.trace.value(slope.divisor)
        is_summed = padded(shape, len(whole)) != whole
        divides_last = is_summed and divisor is not None and divisor.labels == shape  # once for each sum
        value = value if divisor is None or divides_last else self.divided(value, divisor)
        result = _Gradient(value if slope.factor is None else self.multiplied(value, slope.factor), support)
        if whole == shape:
            return result
        if support is not None:
            support = self.total(where(support, 1.0, 0.0), whole, shape) > 0
        value = self.total(result.dropped, whole, shape)
        return _Gradient(self.divided(value, divisor) if divides_last else value, support, not divides_last)


def _factored_total(value: Value, axes: Sequence[int]) -> Any:
    """A factor that the whole sum shares is applied once, after it."""
    if value.step.op == "multiply":
        a, b = (Value(value.trace, each) for each in value.step.operands)
        for varying, shared in (a, b), (b, a):
            if all(padded(shared.labels, value.ndim)[axis] == 1 for axis in axes):
                return _factored_total(varying, axes) * shared
    return value.total(axes)


def _viewed(value: Value, shape: Labels, wanted: Labels) -> Value:
    """A value that broadcasts to `shape`, as one that does to a view of it."""
    own = (label for label, met in zip(padded(value.labels, len(shape)), shape, strict=True) if met != 1)
    return value.viewed(tuple(1 if label == 1 else next(own) for label in wanted))


def gradients(program: Program, wanted: Sequence[int], saves: Saved) -> tuple[Program, Program]:
    """The forward and the backward, which gives the gradients of the `wanted` arguments.

    The backward takes the arguments, and then the gradients of the float results. What the forward `saves`
    comes after its results, and the backward takes it last.
    """
    rules = _Rules(program, wanted)
    trace, found = rules.trace, dict[int, _Gradient]()

    def receive(number: int, gradient: _Gradient) -> None:
        found[number] = found[number].plus(gradient) if number in found else gradient

    for number, dtype in program.results[: len(program.float_results)]:
        receive(number, _Gradient(Value.argument(trace, dtype, program.shapes[number])))
    for number in reversed(range(len(program.arguments), len(program.steps))):
        for operand, slope in rules.slopes(number) if number in found else ():
            receive(operand, rules.pulled(found[number], number, operand, slope))

    results = []
    for each in wanted:
        value = found[each].dropped if each in found else rules.zero(each)
        results.append((value.broadcast(program.shapes[each]).number, program.arguments[each]))
    whole = trace.builder.whole(program.floats)
    saved = _saved(program, whole, [step for step, _ in results], saves) if saves != "nothing" else {}
    forward = ProgramBuilder.continuing(replace(whole, arguments=program.arguments))
    return forward.program([*program.results, *saved.items()], program.floats), trace.builder.program(
        results, program.floats, saved
    )


def _saved(forward: Program, whole: Program, results: Sequence[int], saves: Saved) -> dict[int, str]:
    """The fields of the forward's folds that the backward reads, with their types."""

    def fold_of(step: Step) -> Any:
        return step.op == "reduce" and (step.operands, step.value[:2])

    folds = set(map(fold_of, forward.steps)) - {False}
    fields = {n for n, step in enumerate(whole.steps) if fold_of(step) in folds}
    fields = {n for n in fields if saves == "values of slices" or not squeezed(whole.shapes[n])}
    read = {each for n in whole.leading_to(results, fields) for each in whole.steps[n].operands}
    return {n: whole.stored_type(n) for n in sorted(fields & {*read, *results})}


def tangents(program: Program, moved: Sequence[int]) -> Program:
    """It takes the arguments, and then the tangents of those `moved`. It gives those of the float results."""
    rules = _Rules(program, moved)
    trace = rules.trace
    found = {each: Value.argument(trace, program.arguments[each], program.shapes[each]) for each in moved}
    for number, step in enumerate(program.steps):
        for operand, slope in rules.slopes(number) if not found.keys().isdisjoint(step.operands) else ():
            if operand not in found:
                continue
            term: Any = found[operand] if slope.factor is None else found[operand] * slope.factor
            term = term if slope.divisor is None else term / slope.divisor
            term = term if slope.support is None else where(slope.support, term, 0.0)
            if step.op == "reduce":
                term = term.broadcast(rules.met_shape(number)).total(step.value.axes)
            term = term.viewed(program.shapes[number], "view" if step.op == "view" else "broadcast")
            found[number] = found[number] + term if number in found else term

    floats = program.results[: len(program.float_results)]
    results = [((found[n] if n in found else rules.zero(n)).number, dtype) for n, dtype in floats]
    return trace.builder.program(results, program.floats)

"""Stand-ins for numbers, which record what Python's operators do to them."""

import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .graph import Graph, Step

_serials = itertools.count()


def _operator(op: str, reflected: bool = False) -> Callable[["Traced", Any], "Traced"]:
    return lambda self, other: apply(op, other, self) if reflected else apply(op, self, other)


class Traced:
    """A value inside the `map`, `combine` or `finish` of `ft.reduction`. Arrays in `ft.fuse` extend it."""

    __array_priority__ = 1.0  # so that NumPy's scalars defer to our reflected operators

    def __init__(self, step: Step, operands: tuple["Traced", ...] = ()) -> None:
        self.step, self.operands = step, operands
        self.serial = next(_serials)  # above those of its operands

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def applied(self, op: str, operands: Sequence[object]) -> "Traced":
        raise NotImplementedError

    def __pos__(self) -> "Traced":
        return self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return apply("abs", self)

    def __invert__(self) -> Any:
        return apply("invert", self)

    def __mod__(self, other: Any) -> Any:
        return self - apply("multiply", self // other, other)

    def __rmod__(self, other: Any) -> Any:
        return traced(other) % self

    def __lshift__(self, bits: Any) -> "Traced":
        return (self | 0) * _power_of_two(bits)  # `| 0` refuses floats

    def __rshift__(self, bits: Any) -> "Traced":
        return (self | 0) // _power_of_two(bits)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, numbers.Real):
            if float(exponent).is_integer():
                base = self if isinstance(exponent, numbers.Integral) else self * 1.0
                # Dividing first, since the power might wrap, or be flushed where its inverse is finite.
                return _whole_power(1 / self if exponent < 0 else base, abs(int(float(exponent))))
            if float(exponent) == 0.5:
                return apply("sqrt", self)
        return apply("where", traced(exponent) == 0, 1.0, apply("exp", exponent * apply("log", self)))

    def __rpow__(self, base: Any) -> Any:
        return traced(base) ** self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value is neither true nor false, since the function runs once for all elements. Write "
            "ft.math.where(condition, a, b) for `if`; &, | and ~ for `and`, `or` and `not`; and "
            "ft.math.maximum or ft.math.minimum for Python's max and min"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            "a traced value is no Python number, so math, NumPy, float() and int() cannot take it. Use the "
            "functions of ft.math, as in ft.math.exp(x); `x * 1.0` makes a float"
        )

    __int__ = __index__ = __float__

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        self.__float__()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a traced value has no .{name}; use the functions of ft.math, as in ft.math.exp(x)"
        )

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "this traced value is one number, not a tuple. For a state of several, give identity as a tuple"
        )

    def __repr__(self) -> str:
        return f"<traced {self.step.op}>"


def traced(value: object) -> Traced:
    if isinstance(value, Traced):
        return value
    if type(value).__name__ in ("bool", "bool_"):
        return Traced(Step("constant", value=bool(value), kind="bool"))
    if isinstance(value, numbers.Integral):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"integers in a reduction are int64, and {value} does not fit; write a float")
        return Traced(Step("constant", value=int(value), kind="int"))
    if isinstance(value, numbers.Real):
        return Traced(Step("constant", value=float(value), kind="float"))
    raise TypeError(
        "ft.fuse, ft.reduction and ft.math compute on traced values and Python numbers; "
        f"got {type(value).__name__}"
    )


def apply(op: str, *operands: object) -> Any:
    for operand in operands:
        if isinstance(operand, Traced) and type(operand) is not Traced:  # an array of a fused function
            return operand.applied(op, operands)
    return Traced(Step(op), tuple(map(traced, operands)))


def arguments(count: int) -> tuple[Traced, ...]:
    return tuple(Traced(Step("argument", value=position)) for position in range(count))


def record(given: Sequence[Traced], results: Sequence[Traced]) -> Graph:
    """The steps from a function's arguments to its results."""
    found: dict[int, Traced] = {}
    pending = list(results)
    while pending:
        value = pending.pop()
        if value.serial not in found:
            found[value.serial] = value
            pending.extend(value.operands)
    ours = {argument.serial for argument in given}
    if any(value.step.op == "argument" and serial not in ours for serial, value in found.items()):
        raise ValueError("a traced value was kept from another function; pass it on in the state instead")
    place = {serial: number for number, serial in enumerate(sorted(found))}
    steps = (
        found[serial].step._replace(operands=tuple(place[each.serial] for each in found[serial].operands))
        for serial in place
    )
    return Graph(tuple(steps), tuple(place[result.serial] for result in results))


def _power_of_two(bits: object) -> int:
    if type(bits) is not int or not 0 <= bits <= 62:
        raise TypeError(f"<< and >> shift a traced value by a Python integer from 0 to 62; got {bits!r}")
    return 1 << bits


def _whole_power(base: Traced, exponent: int) -> Traced:
    if exponent <= 1:
        return base if exponent else traced(1)
    root = _whole_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root

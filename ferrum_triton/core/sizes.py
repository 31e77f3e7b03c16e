"""Sizes that remember how they were computed, so that what was decided for one shape can serve others.

Planning a call takes a millisecond, nearly all of it Python's overhead around a few hundred integer
operations. So it runs on `Size`s, which act as their values do and note each operation and each branch taken
on one. The notes become a short function. Given other sizes, it either finds that every branch would go the
same way, and gives the numbers that planning would have; or it says where the two part.

A `Size` is no `int`, so Python cannot read its value unnoticed. Whatever needs a real one, such as `range`
or a hash, pins it: the function then accepts that value alone.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

_Number = int | float

_OPERATORS: dict[str, Callable[..., Any]] = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    "{} / {}": operator.truediv,
    "{} // {}": operator.floordiv,
    "{} % {}": operator.mod,
    "{} & {}": operator.and_,
    "{} | {}": operator.or_,
    "-{}": operator.neg,
    "round({})": round,
    "floor({})": math.floor,
    "{}.bit_length()": int.bit_length,
}
_NEUTRAL = {"{} + {}": 0, "{} - {}": 0, "{} * {}": 1, "{} // {}": 1, "{} | {}": 0}  # as the right operand

SCOPE = {"floor": math.floor, "inf": math.inf, "nan": math.nan}  # what the function's source needs


class Notes:
    """Its function takes the `given` sizes, none of which is negative."""

    def __init__(self, values: Iterable[int]) -> None:
        self.given = [Size(self, f"s{place}", value, 0, math.inf) for place, value in enumerate(values)]
        self._lines: list[tuple[str | None, str, tuple[Any, ...]]] = []  # a name or None, code, its operands
        self._known: dict[str, Any] = {}

    def compute(self, code: str, *operands: Any) -> Any:
        operands = tuple(map(_settled, operands))
        if code in ("{} + {}", "{} * {}", "{} | {}") and not isinstance(operands[0], Size):
            operands = operands[::-1]
        value, last = _OPERATORS[code](*map(_value, operands)), operands[-1]
        if not any(isinstance(each, Size) for each in operands) or (code == "{} * {}" and _is(last, 0)):
            return value
        if code in _NEUTRAL and _is(last, _NEUTRAL[code]):
            return operands[0]
        text = code.format(*map(_text, operands))
        if text not in self._known:
            self._known[text] = Size(self, f"v{len(self._lines)}", value, *_bounds(code, operands))
            self._lines.append((self._known[text].name, text, operands))
        return self._known[text]

    def less(self, a: Any, b: Any) -> bool:
        """Every ordering is asked this way, so that one question is one note."""
        holds: bool = _value(a) < _value(b)
        if _text(a) != _text(b) and _low(a) < _high(b) and _low(b) <= _high(a):  # else the answer was known
            self._guard(f"{_text(a)} {'>=' if holds else '<'} {_text(b)}", None, a, b)
            whole = int(holds and type(_value(a)) is int and type(_value(b)) is int)
            low, high = (a, b) if holds else (b, a)
            _narrow(low, -math.inf, _high(high) - whole)
            _narrow(high, _low(low) + whole, math.inf)
        return holds

    def equal(self, a: Any, b: Any) -> bool:
        holds: bool = _value(a) == _value(b)
        if _text(a) != _text(b) and _low(a) <= _high(b) and _low(b) <= _high(a):
            self._guard(f"{_text(a)} {'!=' if holds else '=='} {_text(b)}", None, a, b)
            if holds:
                _narrow(a, _low(b), _high(b))
                _narrow(b, _low(a), _high(a))
            elif type(b) is int and type(_value(a)) is int and _low(a) == b:
                _narrow(a, b + 1, math.inf)
        return holds

    def pin(self, size: "Size") -> Any:
        if size.low != size.high:
            self._guard(f"{size.name} != {size.value!r}", size.name, size)
            size.low = size.high = size.value
        return size.value

    def _guard(self, failure: str, found: str | None, *operands: Any) -> None:
        if failure not in self._known:
            self._known[failure] = None
            self._lines.append((None, f"if {failure}: return None, ({len(self._lines)}, {found})", operands))

    def source(self, results: Any) -> str:
        """Of `resize(*sizes)`, which gives `(results, None)`, or `(None, where the sizes go another way)`.

        `results` are nested tuples of numbers and sizes.
        """
        needed: set[str] = set()

        def text(item: Any) -> str:
            if isinstance(item, tuple):
                return f"({''.join(f'{text(each)}, ' for each in item)})"
            needed.add(_text(item))
            return _text(item)

        body = [f"return {text(results)}, None"]
        for name, code, operands in reversed(self._lines):
            if name is None or name in needed:
                needed.update(each.name for each in operands if isinstance(each, Size))
                body.append(code if name is None else f"{name} = {code}")
        head = f"def resize({', '.join(size.name for size in self.given)}):"
        return "\n    ".join([head, *reversed(body)])


def _arithmetic(code: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Size", *other: Any) -> Any:
        if other and not isinstance(other[0], (int, float, Size)):
            return NotImplemented  # as for a list, which then takes this as a count
        return self.notes.compute(code, *((*other, self) if reflected else (self, *other)))

    return method


class Size:
    """`low` and `high` are what the branches so far say of it, and they spare notes that could never fail."""

    def __init__(self, notes: Notes, name: str, value: _Number, low: _Number, high: _Number) -> None:
        self.notes, self.name, self.value, self.low, self.high = notes, name, value, low, high

    __add__, __radd__ = _arithmetic("{} + {}"), _arithmetic("{} + {}", True)
    __sub__, __rsub__ = _arithmetic("{} - {}"), _arithmetic("{} - {}", True)
    __mul__, __rmul__ = _arithmetic("{} * {}"), _arithmetic("{} * {}", True)
    __truediv__, __rtruediv__ = _arithmetic("{} / {}"), _arithmetic("{} / {}", True)
    __floordiv__, __rfloordiv__ = _arithmetic("{} // {}"), _arithmetic("{} // {}", True)
    __mod__, __rmod__ = _arithmetic("{} % {}"), _arithmetic("{} % {}", True)
    __and__, __rand__ = _arithmetic("{} & {}"), _arithmetic("{} & {}", True)
    __or__, __ror__ = _arithmetic("{} | {}"), _arithmetic("{} | {}", True)
    __neg__, __round__, __floor__ = _arithmetic("-{}"), _arithmetic("round({})"), _arithmetic("floor({})")

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def bit_length(self) -> int:
        """It chooses a block, so it is pinned."""
        return operator.index(self.notes.compute("{}.bit_length()", self))

    def __lt__(self, other: Any) -> bool:
        return self.notes.less(self, other)

    def __gt__(self, other: Any) -> bool:
        return self.notes.less(other, self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (int, float, Size)) and self.notes.equal(self, other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self.notes.pin(self))

    def __int__(self) -> int:
        return int(self.notes.pin(self))

    def __float__(self) -> float:
        return float(self.notes.pin(self))

    def __hash__(self) -> int:
        return hash(self.notes.pin(self))

    def __repr__(self) -> str:
        return repr(self.notes.pin(self))


def pinned(value: Any) -> Any:
    """For whatever is compiled in."""
    return value.notes.pin(value) if isinstance(value, Size) else value


def pin_fields(instance: object) -> None:
    """Of a frozen dataclass that is being made."""
    vars(instance).update({name: pinned(value) for name, value in vars(instance).items()})


def _is(item: Any, constant: int) -> bool:
    return type(item) is int and item == constant


def _settled(item: Any) -> Any:
    return item.value if isinstance(item, Size) and item.low == item.high else item


def _value(item: Any) -> Any:
    return item.value if isinstance(item, Size) else item


def _text(item: Any) -> str:
    item = _settled(item)
    return item.name if isinstance(item, Size) else repr(item)


def _low(item: Any) -> Any:
    return item.low if isinstance(item, Size) else item


def _high(item: Any) -> Any:
    return item.high if isinstance(item, Size) else item


def _narrow(item: Any, low: _Number, high: _Number) -> None:
    if isinstance(item, Size):
        item.low, item.high = max(item.low, low), min(item.high, high)


def _bounds(code: str, operands: tuple[Any, ...]) -> tuple[_Number, _Number]:
    """Only a lower one, which settles most questions: sizes are asked whether they are 0, or negative."""
    lows = [_low(each) for each in operands]
    if code == "{} - {}" and not isinstance(operands[1], Size):
        return lows[0] - operands[1], math.inf
    if min(lows) >= 0 and code in ("{} + {}", "{} * {}"):
        return _OPERATORS[code](*lows), math.inf
    return (0 if min(lows) >= 0 and code in ("{} // {}", "{} % {}", "{} | {}") else -math.inf), math.inf

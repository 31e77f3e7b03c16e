"""A reduction's traced functions."""

import functools
import hashlib
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.dtypes import BOOL, INT64, UINT64, DType
from .graph import Graph, Kind, Step, as_tuples
from .kinds import typed, widest
from .tracer import Traced, arguments, record, traced

MAX_FIELDS = 8  # the lanes of a Metal threadgroup exchange their states through 32 KB

# A light reduction takes this many steps of one instruction for each element, and has this many fields.
_LIGHT_STEPS, _LIGHT_FIELDS = 4, 2
_COSTLY = (
    "divide",
    "floor_divide",
    "exp",
    "log",
    "log1p",
    "sqrt",
    "tanh",
    "rsqrt",
    "expm1",
    "sigmoid",
    "logaddexp",
)


class Functions(NamedTuple):
    """Each takes and gives the state as its fields."""

    identity: Graph  # () -> state
    map: Graph  # (x, index) -> state
    combine: Graph  # (*a, *b) -> state
    finish: Graph  # (*state, count) -> results

    @property
    def fields(self) -> tuple[Kind, ...]:
        return self.identity.result_kinds

    @property
    def ignores_repeats(self) -> bool:
        """Whether each field is just an extreme of its own two values, which no repeated element changes."""
        steps, count = self.combine.steps, len(self.fields)
        return all(
            steps[result].op in ("minimum", "maximum")
            and {steps[each][:3] for each in steps[result].operands}
            == {("argument", (), at), ("argument", (), count + at)}
            for at, result in enumerate(self.combine.results)
        )


@dataclass(frozen=True)
class Definition:
    digest: str
    functions: Functions = field(compare=False, repr=False)

    @classmethod
    def of(cls, functions: Functions) -> "Definition":
        return cls(hashlib.sha256(repr(functions).encode()).hexdigest()[:16], functions)

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def from_text(text: str) -> "Definition":
        graphs = as_tuples(json.loads(text))
        return Definition.of(
            Functions(*(Graph(tuple(Step(*s) for s in steps), ends) for steps, ends in graphs))
        )

    @property
    def text(self) -> str:
        """Saved torch programs hold this, so every later release must read it."""
        return json.dumps(self.functions, separators=(",", ":"))

    @property
    def indexed(self) -> bool:
        return self.functions.map.reads(1)

    @property
    def is_light(self) -> bool:
        """Whether it costs about what a sum does, so that it wants the same launches."""
        steps = [step for step in (*self.functions.map.steps, *self.functions.combine.steps) if step.operands]
        small = len(steps) <= _LIGHT_STEPS and len(self.functions.fields) <= _LIGHT_FIELDS
        return small and not self.indexed and not any(step.op in _COSTLY for step in steps)

    def typed(self, element: DType) -> Functions:
        return _typed(self, element_kind(element))

    def of_kind(self, element: Kind) -> Functions:
        return _typed(self, element)

    def result_dtypes(self, element: DType, floats: DType) -> tuple[DType, ...]:
        dtypes = {"bool": BOOL, "int": INT64, "float": floats}
        return tuple(dtypes[kind] for kind in self.typed(element).finish.result_kinds)


def element_kind(element: DType) -> Kind:
    if element is UINT64:
        raise TypeError("a custom reduction computes on int64, which cannot hold uint64; convert x first")
    return "float" if element.is_float else "int"


@functools.lru_cache(maxsize=1024)
def _typed(definition: Definition, element: Kind) -> Functions:
    """Each field takes the widest kind that any function gives it."""
    identity, map, combine, finish = definition.functions
    given: tuple[Kind, ...] = (element, "int")
    state, wider = None, typed(identity, ()).result_kinds
    while wider != state:
        state = wider
        sources = state, typed(map, given).result_kinds, typed(combine, state * 2).result_kinds
        wider = tuple(widest(*kinds) for kinds in zip(*sources, strict=True))
    return Functions(
        typed(identity, (), wider),
        typed(map, given, wider),
        typed(combine, wider * 2, wider),
        typed(finish, (*wider, "float")),
    )


def trace(identity: object, map: Any, combine: Any, finish: Any) -> Definition:
    """Calls each function once."""
    neutral = _values("identity", identity)
    count, is_tuple = len(neutral), isinstance(identity, (tuple, list))
    if count > MAX_FIELDS:
        raise ValueError(f"a state has at most {MAX_FIELDS} values, and identity has {count}; use two passes")

    def state_of(fields: tuple[Traced, ...]) -> object:
        return fields if is_tuple else fields[0]

    def fields_of(name: str, state: object) -> tuple[Traced, ...]:
        fields = _values(f"{name}'s result", state)
        if len(fields) != count:
            raise ValueError(
                f"{name} must return a state of {count} value{'s' * (count > 1)}, as identity is; got "
                f"{len(fields)}. Return one for each value of identity, in its order"
            )
        return fields

    if map is None and count > 1:
        raise ValueError(
            f"identity has {count} values, so map must make an element into a state, as in "
            f"map=lambda x: ({', '.join('x' * count)})"
        )
    element, pair, last = arguments(2), arguments(2 * count), arguments(count + 1)
    mapped = element[0] if map is None else _call("map", map, {"x": element[0], "index": element[1]}, 1)
    combined = _call("combine", combine, {"a": state_of(pair[:count]), "b": state_of(pair[count:])}, 2)
    results = state_of(last[:count])
    if finish is not None:
        results = _call("finish", finish, {"state": results, "count": last[count]}, 1)
    functions = Functions(
        record((), neutral),
        record(element, fields_of("map", mapped)),
        record(pair, fields_of("combine", combined)),
        record(last, _values("finish's result", results)),
    )
    return Definition.of(functions)


def _values(what: str, given: object) -> tuple[Traced, ...]:
    items = given if isinstance(given, (tuple, list)) else [given]
    try:
        values = tuple(traced(item) for item in items)
    except TypeError:
        values = ()
    if not values:
        raise TypeError(f"{what} must be a number or a flat tuple of numbers; got {given!r}")
    return values


def _call(name: str, function: Callable[..., object], offered: dict[str, object], fewest: int) -> object:
    """Passes the last argument only to a function that needs it, or has a parameter of its name."""
    names, values = list(offered), list(offered.values())
    forms = [f"({', '.join(names[:count])})" for count in range(fewest, len(names) + 1)]
    wanted = f"{name} must be a function of {' or '.join(forms)}"
    if not callable(function):
        raise TypeError(f"{wanted}; got {function!r}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return function(*values[:fewest])
    asks = list(signature.parameters)[fewest : fewest + 1] == names[fewest:]
    for count in range(len(names) if asks else fewest, len(names) + 1):
        try:
            signature.bind(*values[:count])
        except TypeError:
            continue
        try:
            return function(*values[:count])
        except IndexError as error:
            raise ValueError(
                f"{name} reads past the end of a tuple ({error}); a state has as many values as identity"
            ) from error
    raise TypeError(f"{wanted}; got one of {signature}")

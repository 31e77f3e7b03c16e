"""A reduction as the Metal struct `Custom`, which is both a monoid (monoids.h) and a finish (ops.h)."""

import ctypes
from collections.abc import Callable, Sequence

from .definition import Functions
from .graph import Graph, Kind, Number
from .printer import OPERATORS, Language

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*"}  # only unsigned arithmetic wraps by definition
_SPELLINGS = {
    **OPERATORS,
    **{f"int {op}": f"int64_t(uint64_t({{0}}) {sign} uint64_t({{1}}))" for op, sign in _WRAPPING.items()},
    **{name: f"metal::precise::{name}({{0}})" for name in ("exp", "log", "sqrt", "rsqrt", "tanh")},
    "constant": "{literal}",
    "convert": "static_cast<{type}>({0})",
    "cast": "static_cast<{type}>(static_cast<{literal}_t>({0}))",
    "divide": "{0} / {1}",
    "quotient": "{0} / {1}",
    "abs": "metal::fabs({0})",
    "int abs": "{0} < 0 ? int64_t(0 - uint64_t({0})) : {0}",
    "floor": "metal::floor({0})",
    "log1p": "log_one_plus({0})",
    "expm1": "metal::precise::tanh({0} * 0.5f) * (metal::precise::exp({0}) + 1.0f)",
    "sigmoid": "1.0f / (1.0f + metal::precise::exp(-{0}))",
    "logaddexp": "Max<float>::combine({0}, {1})"
    " + log_one_plus({0} == {1} ? 1.0f : metal::precise::exp(-metal::fabs({0} - {1})))",
    "power": "metal::precise::pow({0}, {1})",
    "round": "metal::rint({0})",
    "rough_log": "metal::precise::log({0})",
    "x_log_x": "{0} * metal::precise::log({0})",
    "maximum": "Max<{type}>::combine({0}, {1})",
    "minimum": "Min<{type}>::combine({0}, {1})",
    "where": "{0} ? {1} : {2}",
}

_STRUCT = """\
struct {name} {{
  using Value = {value};
  struct State {{
    {fields}
  }};

  static METAL_FUNC State identity() {{
    {identity}
  }}

  static METAL_FUNC State lift(Value x, int64_t index) {{
    {map}
  }}

  static METAL_FUNC State combine(State a, State b) {{
    {combine}
  }}
{store}}};
"""

_STORE = """
  template <{result_types}>
  static METAL_FUNC void store(State state, float count, int64_t at, {results}) {{
    {finish}
  }}
"""


def _literal(value: Number) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value}L" if value > -(2**63) else f"{value + 1}L - 1"
    rounded = ctypes.c_float(value).value
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(repr(rounded), f"{rounded!r}f")


METAL = Language(
    {"bool": "bool", "int": "int64_t", "float": "float"},
    _SPELLINGS,
    _literal,
    "const {type} {name} = {value};",
)


def _members(functions: Functions) -> list[tuple[Kind, int | None]]:
    """Each member's kind and field. The wide ones lead and a spare may end it, so that it has no padding."""
    kinds = functions.fields
    members: list[tuple[Kind, int | None]] = [(kind, field) for field, kind in enumerate(kinds)]
    members.sort(key=lambda member: member[0] != "int")
    return [*members, ("float", None)] if "int" in kinds and kinds.count("float") % 2 else members


def state_words(functions: Functions) -> int:
    return sum(2 if kind == "int" else 1 for kind, _ in _members(functions))


def _body(graph: Graph, arguments: Sequence[str], ending: Callable[[list[str]], list[str]]) -> str:
    lines, values = METAL.lines(graph, arguments)
    return "\n    ".join(lines + ending(values))


def _fields_of(state: str, functions: Functions) -> list[str]:
    return [f"{state}.field{field}" for field in range(len(functions.fields))]


def monoid_source(name: str, functions: Functions, element: Kind, store: str = "") -> str:
    members = _members(functions)

    def returns(values: list[str]) -> list[str]:
        return [f"return State{{{', '.join('0.0f' if at is None else values[at] for _, at in members)}}};"]

    names = (f"{METAL.types[kind]} {'spare' if at is None else f'field{at}'};" for kind, at in members)
    return _STRUCT.format(
        name=name,
        value=METAL.types[element],
        fields="\n    ".join(names),
        identity=_body(functions.identity, [""], returns),
        map=_body(functions.map, ["x", "index"], returns),
        combine=_body(functions.combine, _fields_of("a", functions) + _fields_of("b", functions), returns),
        store=store,
    )


def metal_source(functions: Functions, element: Kind) -> str:
    results = range(len(functions.finish.results))

    def stores(values: list[str]) -> list[str]:
        return [f"result{i}[at] = static_cast<R{i}>({value});" for i, value in enumerate(values)]

    store = _STORE.format(
        result_types=", ".join(f"typename R{i}" for i in results),
        results=", ".join(f"device R{i}* result{i}" for i in results),
        finish=_body(functions.finish, [*_fields_of("state", functions), "count"], stores),
    )
    return in_namespace(monoid_source("Custom", functions, element, store))


def in_namespace(source: str) -> str:
    return f"namespace ferrum {{\n\n{source}\n}}  // namespace ferrum\n"

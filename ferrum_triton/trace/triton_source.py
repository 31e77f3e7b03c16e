"""Traced functions as a module of `@triton.jit` functions."""

import math
from collections.abc import Sequence

from ..core.dtypes import DType
from .definition import Functions
from .graph import Graph, Kind, Number
from .kinds import stored
from .printer import OPERATORS, Language

_SPELLINGS = {
    **OPERATORS,
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "log", "floor")},
    **{
        name: f"{name}({{0}})" for name in ("log1p", "sqrt", "tanh", "rsqrt", "expm1", "sigmoid", "rough_log")
    },
    **{name: f"{name}({{0}}, {{1}})" for name in ("divide", "maximum", "minimum", "logaddexp", "power")},
    "constant": "tl.full({like}.shape, {literal}, {type})",
    "convert": "{0}.to({type})",
    "round": "nearest_whole({0})",
    "quotient": "{0} // {1}",
    "x_log_x": "{0} * rough_log({0})",
    "where": "tl.where({0}, {1}, {2})",
}

IMPORTS = """\
import triton
import triton.language as tl

from ferrum_triton.kernels.custom import expm1, fold_elements, log1p, logaddexp, nearest_whole
from ferrum_triton.kernels.custom import is_at, number, power, quotient, rsqrt, sigmoid
from ferrum_triton.kernels.numerics import divide, exp_of_product, maximum, minimum, narrow, sqrt, tanh
from ferrum_triton.kernels.numerics import rough_log, widen, widen_vectors


"""

_MODULE = """\
@triton.jit
def identity(zero, zero_index):
    {identity}


@triton.jit
def lift(x, index):
    {map}


@triton.jit
def combine({pair}):
    {combine}


@triton.jit
def fold(x, index, valid, TILE: tl.constexpr):
    return fold_elements(x, index, valid, identity, lift, combine, TILE, IGNORES_REPEATS={ignores_repeats})


@triton.jit
def finish(state, counts):
    count = tl.broadcast_to(tl.full((), counts[0], {floats}), state[0].shape)
    {finish}
"""


def _literal(value: Number) -> str:
    return repr(value + 0) if math.isfinite(value) else f'float("{value}")'


def language_of(floats: DType) -> Language:
    types: dict[Kind, str] = {"bool": "tl.int1", "int": "tl.int64", "float": f"tl.{floats.name}"}
    return Language(types, _SPELLINGS, _literal, "{name} = {value}")


def formula_source(graph: Graph, kinds: Sequence[Kind], arrays: int, floats: DType) -> str:
    """For kernels/formula.py. Its arguments, of these kinds, are so many arrays and then numbers."""
    language, names = language_of(floats), [f"a{place}" for place in range(len(kinds))]
    types = [language.types[stored(kind)] for kind in kinds]
    given = [f"widen(loaded[{place}], {type})" for place, type in enumerate(types[:arrays])]
    given += [
        f"tl.broadcast_to(tl.full((), numbers[{place}], {type}), a0.shape)"
        for place, type in enumerate(types[arrays:])
    ]
    lines, results = language.lines(graph, names)
    body = [*map("{} = {}".format, names, given), *lines, f"return ({', '.join(results)},)"]
    return (
        IMPORTS + "@triton.jit\ndef formula(loaded, numbers):\n" + "".join(f"    {line}\n" for line in body)
    )


def triton_source(functions: Functions, floats: DType) -> str:
    language = language_of(floats)

    def body(graph: Graph, arguments: Sequence[str], as_tuple: bool = True) -> str:
        lines, results = language.lines(graph, arguments)
        returned = f"({results[0]},)" if as_tuple and len(results) == 1 else ", ".join(results)
        return "\n    ".join([*lines, f"return {returned}"])

    fields = range(len(functions.fields))
    pair = [f"{side}{field}" for side in "ab" for field in fields]
    return IMPORTS + _MODULE.format(
        identity=body(functions.identity, ["zero"]),
        map=body(functions.map, ["x", "index"]),
        pair=", ".join(pair),
        combine=body(functions.combine, pair, as_tuple=False),
        finish=body(functions.finish, [*(f"state[{field}]" for field in fields), "count"]),
        floats=language.types["float"],
        ignores_repeats=functions.ignores_repeats,
    )

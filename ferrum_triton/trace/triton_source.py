"""A reduction as a module of `@triton.jit` functions, for a `Reduction` of kernels/monoids.py."""

import math
from collections.abc import Sequence

from ..core.dtypes import DType
from .definition import Functions
from .graph import Graph, Number
from .printer import OPERATORS, Language

_SPELLINGS = {
    **OPERATORS,
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "log", "floor")},
    **{name: f"{name}({{0}})" for name in ("log1p", "sqrt", "tanh")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("divide", "maximum", "minimum")},
    "constant": "tl.full({like}.shape, {literal}, {type})",
    "convert": "{0}.to({type})",
    "quotient": "{0} // {1}",
    "where": "tl.where({0}, {1}, {2})",
}

_MODULE = """\
import triton
import triton.language as tl

from ferrum_triton.kernels.custom import fold_elements, log1p
from ferrum_triton.kernels.numerics import divide, maximum, minimum, sqrt, tanh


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


def triton_source(functions: Functions, floats: DType) -> str:
    float_type = f"tl.{floats.name}"
    language = Language(
        {"bool": "tl.int1", "int": "tl.int64", "float": float_type}, _SPELLINGS, _literal, "{name} = {value}"
    )

    def body(graph: Graph, arguments: Sequence[str], as_tuple: bool = True) -> str:
        lines, results = language.lines(graph, arguments)
        returned = f"({results[0]},)" if as_tuple and len(results) == 1 else ", ".join(results)
        return "\n    ".join([*lines, f"return {returned}"])

    fields = range(len(functions.fields))
    pair = [f"{side}{field}" for side in "ab" for field in fields]
    return _MODULE.format(
        identity=body(functions.identity, ["zero"]),
        map=body(functions.map, ["x", "index"]),
        pair=", ".join(pair),
        combine=body(functions.combine, pair, as_tuple=False),
        finish=body(functions.finish, [*(f"state[{field}]" for field in fields), "count"]),
        floats=float_type,
        ignores_repeats=functions.ignores_repeats,
    )

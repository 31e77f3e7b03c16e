"""Launches of the kernel that computes a formula."""

import functools
from types import SimpleNamespace
from typing import Any

from ...core.config import Config
from ...core.dtypes import INT64, DType
from ...core.primitive import Primitive
from ...kernels.formula import Formula, compute_formula
from ...kernels.tiles import Shape, Tile
from ...layout.strides import cdiv
from ...trace import tracer
from ...trace.graph import Kind
from ...trace.kinds import typed
from ...trace.triton_source import formula_source
from ..interface import Problem
from .custom import load_source
from .pick import PICK_CONFIG
from .placeholders import Given, Number
from .program import TritonProgram
from .tiling import Tiling

_TRACED_LIB = SimpleNamespace(
    where=functools.partial(tracer.apply, "where"),
    sqrt=functools.partial(tracer.apply, "sqrt"),
    logical_and=functools.partial(tracer.apply, "and"),
    logical_or=functools.partial(tracer.apply, "or"),
)


class FormulaProgram(TritonProgram):
    """Like a pick, it is all latency, and runs one way under any config."""

    def __init__(self, problem: Problem, config: Config) -> None:
        call, plan, lanes = problem.call, problem.plan, PICK_CONFIG.block_kept
        dims = [dim for dim in (*plan.outer, plan.inner) if dim.strides] or [plan.inner]
        tile = Tile(1, lanes, 1, 1, 1, columns=False, ragged=False, index_bits=plan.index_bits)
        shape = Shape(tuple(dim.size for dim in dims), plan.kept_count, 1, (1,), 1, 1)
        super().__init__(Tiling(problem, tile, PICK_CONFIG.warps, shape))

        def strides(name: str) -> tuple[int, ...]:
            return tuple(dim.stride(name) for dim in dims)

        dtypes = {name: array.dtype for name, array in call.arrays.items()}
        numbers = {
            each.name: call.accumulator if each.accepts == "real" else INT64
            for each in call.primitive.operands
            if each.name in call.numbers
        }
        arguments = (
            tuple((Given(dtype, name), strides(name)) for name, dtype in dtypes.items()),
            tuple(Number(dtype, name) for name, dtype in numbers.items()),
            self.results,
            strides("out"),
            shape.outer,
            shape.outer_count,
        )
        formula = _traced(call.primitive, tuple((dtypes | numbers).items()), len(dtypes), call.accumulator)
        self.add_launch(compute_formula, arguments, (formula, tile), cdiv(plan.kept_count, lanes))


@functools.cache
def _traced(
    primitive: Primitive, given: tuple[tuple[str, DType], ...], arrays: int, floats: DType
) -> Formula:
    """`given` has the arrays, and then the numbers."""
    assert primitive.formula is not None
    arguments = tracer.arguments(len(given))
    by_name: dict[str, Any] = {name: each for (name, _), each in zip(given, arguments, strict=True)}
    results = primitive.formula(_TRACED_LIB, *(by_name.get(each.name) for each in primitive.operands))
    kinds: list[Kind] = [
        "float" if each.is_float else "bool" if each.kind == "bool" else "int" for _, each in given
    ]
    graph = typed(tracer.record(arguments, [tracer.traced(each) for each in results]), kinds)
    module = load_source(formula_source(graph, kinds, arrays, floats))
    return Formula(module["formula"], module["__name__"])

"""A formula, in the framework's own operations."""

from contextlib import nullcontext

from ...arrays import formulas
from ...arrays.adapters import framework_named
from ...core.call import Arrays, Call, Operands
from .library import Library


class FormulaProgram:
    def __init__(self, call: Call, library: Library) -> None:
        self.call, self.framework = call, framework_named(call.x.framework)
        self.kernels = (f"{call.x.framework}_formula",)
        # MLX's scope is its CPU, and this also runs between Metal kernels.
        self.scope = nullcontext if library.is_immutable else library.scope

    def __call__(self, operands: Operands) -> Arrays:
        primitive = self.call.primitive
        assert primitive.formula is not None
        values = [operands.get(operand.name) for operand in primitive.operands]
        with self.scope():
            return formulas.evaluate(self.framework, primitive.formula, values, self.call.result_dtypes)

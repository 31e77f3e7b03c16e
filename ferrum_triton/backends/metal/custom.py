"""A user's reduction, as `metal_mlx` spells an op."""

from metal_mlx.ops import MetalOp, metal_type

from ...arrays.mlx_arrays import mlx_dtype
from ...core.call import Call
from ...trace.definition import Definition, element_kind
from ...trace.metal_source import metal_source, state_words


def custom_op(definition: Definition, call: Call) -> MetalOp:
    element = call.x.dtype
    functions = definition.typed(element)
    op = MetalOp(
        element=metal_type(mlx_dtype(element)),
        map="Identity<Monoid::Value>",
        monoid="Custom",
        state_words=state_words(functions),
        finish="Custom",
        results=tuple(map(mlx_dtype, call.result_dtypes)),
        declarations=metal_source(functions, element_kind(element)),
    )
    return op if call.mask is None else op.counting()

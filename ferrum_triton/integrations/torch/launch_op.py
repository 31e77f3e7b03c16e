"""A primitive as a registered op, so that tracers and dispatch modes see a launch as one step."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch

from ...arrays import torch_private
from ...arrays.torch_tensors import TORCH, is_wrapper, torch_dtype
from ...core.call import Array, Arrays, Axes, Call
from ...core.dtypes import DTYPES
from ...core.plan import result_strides
from ...core.primitive import Primitive
from ...runtime import invariance, pipeline
from ...runtime.namespace import ArrayNamespace
from ...runtime.op import primitive_named
from ...trace.fused.program import Program
from . import fused_ops, schemas

# The operands in the schema's order. The list `extras` has those after the third; a new one goes at its end.
_ARRAYS = (
    "x", "mask", "scale", "grad", "logits", "tokens", "token_weights", "top", "log_sum", "centre", "weight",
    "log_weight", "offset",
)  # fmt: skip
_NUMBERS = ("scale", "softcap", "correction", "ignore_index")


def is_traced(values: Iterable[Any]) -> bool:
    """Whether a tracer, a dispatch mode or a subclass must be shown our launches."""
    if torch_private.modes_may_trace() or torch_private.in_jit_trace():
        return True
    return any(isinstance(value, torch.Tensor) and is_wrapper(value) for value in values)


class TorchNamespace(ArrayNamespace):
    def launch(
        self,
        primitive: Primitive,
        axes: Axes,
        keepdims: bool = True,
        dtype: str | None = None,
        **operands: Any,
    ) -> Arrays:
        if not is_traced(operands.values()):
            return super().launch(primitive, axes, keepdims, dtype, **operands)
        x, mask, scales, *extras = schemas.arrays_named(operands, _ARRAYS)
        extras = extras if any(each is not None for each in extras) else []
        numbers = schemas.numbers_named(operands, _NUMBERS)
        invariant = (
            invariance.is_on() or invariance.REQUESTED.get()
        )  # None leaves it to whoever runs the trace
        return tuple(
            LAUNCH(x, mask, scales, extras, primitive.key, axes, keepdims, dtype, *numbers, invariant)
        )

    def fuse(self, program: Program, values: Sequence[Any]) -> Arrays:
        return fused_ops.launch(program, values) if is_traced(values) else super().fuse(program, values)


def _run(x: Array, mask: Array, scales: Array, extras: list[Array], key: str, *options: Any) -> list[Array]:
    axes, keepdims, dtype, *numbers = options
    invariant = numbers.pop() if len(numbers) > len(_NUMBERS) else None  # torch leaves out a default
    primitive, arrays = primitive_named(key), dict(zip(_ARRAYS, (x, mask, scales, *extras), strict=False))
    values = schemas.values_of(primitive.operands, arrays, dict(zip(_NUMBERS, numbers, strict=True)))
    operands = {operand.name: value for operand, value in zip(primitive.operands, values, strict=True)}
    return list(
        invariance.run_in(invariant, partial(pipeline.launch, **operands), primitive, axes, keepdims, dtype)
    )


def _describe(
    x: Array, mask: Array, scales: Array, extras: list[Array], key: str, *options: Any
) -> list[Array]:
    """Empty results. Sizes may be symbolic, so this asks as little about them as it can."""
    primitive, (axes, keepdims, dtype) = primitive_named(key), options[:3]
    given = zip(_ARRAYS, (x, mask, scales, *extras), strict=False)
    arrays = {name: TORCH.describe(array, name) for name, array in given if array is not None}
    result = DTYPES[dtype] if dtype else primitive.default_result(arrays["x"].dtype)
    call = Call(primitive, arrays, tuple(axis % x.ndim for axis in axes), result, keepdims)
    if primitive.elementwise and not x.is_contiguous():
        return [x.new_empty_strided(x.shape, result_strides(call), dtype=torch_dtype(result))]
    typed = zip(call.result_shapes, call.result_dtypes, strict=True)
    return [x.new_empty(shape, dtype=torch_dtype(each)) for shape, each in typed]


LAUNCH = schemas.define_opaque(
    "launch",
    "(Tensor x, Tensor? mask, Tensor? scales, Tensor?[] extras, str op, int[] axes, bool keepdims,"
    " str? dtype, float scale, float? softcap, float correction, int ignore_index, bool? invariant=None)"
    " -> Tensor[]",
    _run,
    _describe,
)

"""A fused function in torch's graphs. Both ops hold its program as text, so a saved graph needs no Python.

`ferrum_triton::fused` is differentiable. The compiler opens it into `ferrum_triton::fused_launch`, one for
the forward and one for the backward.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ...arrays.torch_tensors import TORCH, torch_dtype
from ...core.call import Array, Arrays, Axes, Call
from ...core.dtypes import DTYPES
from ...core.plan import result_strides
from ...core.primitive import Primitive
from ...runtime import invariance, pipeline
from ...runtime.fused import fused_op, program_from
from ...runtime.sweeps import run_program
from ...trace.fused.program import Program
from . import schemas

SCHEMA = "(Tensor?[] arrays, float[] numbers, str program, bool? invariant=None) -> Tensor[]"


def spelled(values: Sequence[Any]) -> tuple[list[Array], list[float]]:
    """The arrays, with None in the place of each number, and the numbers."""
    arrays = [value if isinstance(value, torch.Tensor) else None for value in values]
    return arrays, [value for value in values if not isinstance(value, torch.Tensor)]


def read(arrays: Sequence[Array], numbers: Sequence[float]) -> list[Any]:
    given = iter(numbers)
    return [next(given) if array is None else array for array in arrays]


def launch(program: Program, values: Sequence[Any]) -> Arrays:
    # None leaves the mode to whoever runs the trace.
    return tuple(_LAUNCH(*spelled(values), program.text, invariance.is_on() or invariance.REQUESTED.get()))


def _run(arrays: list[Array], numbers: list[float], text: str, invariant: bool | None = None) -> list[Array]:
    values = read(arrays, numbers)
    call = invariance.run_in(invariant, pipeline.prepare, fused_op(program_from(text)), values, ())
    return list(call.evaluate(values))


class _Layouts:
    """`Steps` whose launches only allocate. Sizes may be symbolic, so it asks little about them."""

    broadcast = staticmethod(TORCH.broadcast)

    def launch(
        self, primitive: Primitive, axes: Axes, keepdims: bool, dtype: str, x: Array, **_: Any
    ) -> Arrays:
        call = Call(primitive, {"x": TORCH.describe(x, "x")}, axes, DTYPES[dtype], keepdims)
        like_x = 0 if x.is_contiguous() else primitive.elementwise_results
        return tuple(
            x.new_empty_strided(shape, result_strides(call), dtype=each)
            if at < like_x
            else x.new_empty(shape, dtype=each)
            for at, (shape, each) in enumerate(
                zip(call.result_shapes, map(torch_dtype, call.result_dtypes), strict=True)
            )
        )


def _describe(
    arrays: list[Array], numbers: list[float], text: str, invariant: bool | None = None
) -> list[Array]:
    layouts: Any = _Layouts()
    results = run_program(layouts, program_from(text), read(arrays, numbers), carries_totals=not invariant)
    return [each.new_empty_strided(each.shape, each.stride()) for each in results]


_LAUNCH = schemas.define_opaque("fused_launch", SCHEMA, _run, _describe)

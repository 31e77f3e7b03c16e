"""A pass of `ft.fuse`, as `metal_mlx` takes it."""

import functools
from dataclasses import dataclass
from typing import Any

from metal_mlx.fused import FusedPipeline, Generated
from metal_mlx.fused_inputs import Argument
from metal_mlx.launch import VECTOR, Launch, Tiling
from metal_mlx.pipeline import Operand

from ...arrays.mlx_arrays import mlx_dtype
from ...core.call import Arrays, Call, Operands
from ...trace.fused.metal_source import arrays_read_again, metal_dispatches
from ...trace.fused.passes import Pass

_MOST_HELD_WORDS = 96  # a thread has 128 registers, and the arithmetic needs some


@dataclass(frozen=True)
class FusedProgram:
    pipeline: FusedPipeline
    names: tuple[str | None, ...]  # of the operands that it takes, in order. An index has none

    @property
    def kernels(self) -> tuple[str, ...]:
        return self.pipeline.kernels

    def __call__(self, operands: Operands) -> Arrays:
        return tuple(self.pipeline.run([name and operands[name] for name in self.names]))


def fits_in_registers(call: Call, tiling: Tiling) -> bool:
    """Whether a thread has room for its share of all the arrays that a resident kernel would hold."""
    work = call.primitive.fused
    if work is None:
        return True
    size = sum(call.arrays[work.names[place]].dtype.size for place in arrays_read_again(work))
    return Launch(call.x.shape, call.axes, tiling).slots * VECTOR * size <= 4 * _MOST_HELD_WORDS


@functools.lru_cache(maxsize=1024)
def _generated(work: Pass, split: bool) -> tuple[Generated, ...]:
    return tuple(Generated(*each) for each in metal_dispatches(work, split))


def fused_program(call: Call, variant: str, tiling: Tiling) -> FusedProgram:
    work = call.primitive.fused
    assert work is not None
    if call.primitive.family != "rowwise" and variant == "resident":  # one visit has nothing to hold
        variant = "stream"
    arrays, constants = work.names[: work.arrays], work.names[work.arrays :]
    held = arrays_read_again(work) if variant == "resident" else []

    def array(name: str) -> Operand:
        return Operand(call.arrays[name].shape, mlx_dtype(call.arrays[name].dtype))

    def constant(name: str, kind: Any) -> Argument:
        return Argument("slice", array(name)) if name in call.arrays else Argument(kind)

    arguments = [
        *(Argument("element", array(name), held=place in held) for place, name in enumerate(arrays)),
        *(Argument("element", counted=axes) for axes in work.indexes),
        *map(constant, constants, work.constants),
        *(Argument("slice", counted=axes) for axes in work.slice_indexes),
    ]
    results = list(map(Operand, call.result_shapes, map(mlx_dtype, call.result_dtypes)))
    functions = _generated(work, variant == "split")
    pipeline = FusedPipeline(
        functions, array("x"), call.axes, arguments, results, len(work.elements.results), variant, tiling
    )
    return FusedProgram(
        pipeline, (*["x"] * pipeline.takes_x, *arrays, *[None] * len(work.indexes), *constants)
    )

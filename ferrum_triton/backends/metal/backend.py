"""Turns a problem and a config into a `metal_mlx` pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass

import mlx.core as mx

from metal_mlx.launch import Tiling
from metal_mlx.ops import MetalOp, builtin_op
from metal_mlx.pipeline import Operand, Pipeline

from ...arrays.mlx_arrays import LONGEST_AXIS, mlx_dtype
from ...core.call import Arrays, Call, Operands
from ...core.config import Config
from ...core.errors import ConfigError
from ..interface import Device, Problem, unknown
from .candidates import candidates
from .custom import custom_op
from .fused import FusedProgram, fused_program
from .heuristic import heuristic
from .tiling import make_tiling

# Metal does not report a chip's GPU cores. These are typical of each tier, by the last word of its name.
_CORES = {"Pro": 20, "Max": 40, "Ultra": 80}
_BASE_CORES = 10


@dataclass(frozen=True)
class MetalProgram:
    pipeline: Pipeline
    arrays: tuple[str, ...]  # the operands that it takes, in order
    scale_is_number: bool

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(kernel.name for kernel in self.pipeline.kernels)

    def __call__(self, operands: Operands) -> Arrays:
        get = operands.get
        scale = operands["scale"] if self.scale_is_number else 1.0
        arrays = [operands[name] for name in self.arrays]
        return tuple(
            self.pipeline.run(arrays, scale, get("softcap"), get("correction", 0.0), get("ignore_index", 0))
        )


def _spelled(call: Call) -> MetalOp:
    op = call.primitive
    if op.definition is not None:
        return custom_op(op.definition, call)
    element, results = mlx_dtype(call.x.dtype), tuple(map(mlx_dtype, call.result_dtypes))
    options = {"masked": call.has("mask"), "capped": call.has("softcap")}
    try:
        return builtin_op(op.map, op.monoid, op.finish, element, results, **options)
    except KeyError as missing:
        raise unknown("the Metal backend", missing.args[0]) from None


def _program(call: Call, variant: str, tiling: Tiling) -> MetalProgram:
    arrays = {name: each for name, each in call.arrays.items() if name != "out"}  # which MLX rebinds
    operands = {
        "scales" if name == "scale" else name: Operand(each.shape, mlx_dtype(each.dtype))
        for name, each in arrays.items()
    }
    pipeline = Pipeline(_spelled(call), operands, call.axes, call.result_shapes, variant, tiling)
    return MetalProgram(pipeline, tuple(arrays), "scale" in call.numbers)


def apple_gpu(name: str) -> Device:
    return Device(name, _CORES.get(name.split()[-1], _BASE_CORES))


class MetalBackend:
    name = "metal"

    def device(self, call: Call) -> Device:
        # With no Metal, a call can still be explained and traced.
        name = str(mx.device_info(mx.gpu)["device_name"]) if mx.metal.is_available() else "no Apple GPU"
        return apple_gpu(name)

    def heuristic(self, problem: Problem) -> Config:
        return heuristic(problem)

    def candidates(self, problem: Problem) -> Iterator[Config]:
        return candidates(problem, self.prepare)

    def prepare(self, problem: Problem, config: Config) -> MetalProgram | FusedProgram:
        call, tiling = problem.call, make_tiling(problem, config)
        program = (fused_program if call.primitive.fused else _program)(call, config.variant, tiling)
        if (words := program.pipeline.partial_words) > LONGEST_AXIS:
            raise ConfigError(
                f"split={config.split} needs {words} words for partial states, more than an "
                "MLX array holds; use a smaller split, or variant='stream'"
            )
        return program


METAL = MetalBackend()

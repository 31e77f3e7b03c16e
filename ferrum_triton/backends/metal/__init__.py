"""The Metal backend: turns a problem and a config into a `metal_mlx` pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass

import mlx.core as mx

from metal_mlx.ops import builtin_op
from metal_mlx.pipeline import Pipeline

from ...arrays.mlx_arrays import LONGEST_AXIS, mlx_dtype
from ...core.call import Array, Call, Operands
from ...core.config import Config
from ...core.errors import ConfigError
from ..interface import Device, Problem
from .candidates import candidates
from .custom import custom_op
from .heuristic import heuristic
from .tiling import make_tiling

# Metal does not report a chip's GPU cores. These are typical of each tier, by the last word of its name.
_CORES = {"Pro": 20, "Max": 40, "Ultra": 80}
_BASE_CORES = 10


@dataclass(frozen=True)
class MetalProgram:
    pipeline: Pipeline
    result_shape: tuple[int, ...]

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(kernel.name for kernel in self.pipeline.kernels)

    def __call__(self, operands: Operands) -> Array | tuple[Array, ...]:
        x, mask, scale, softcap, correction, out, extras, ignore_index = operands
        results = self.pipeline(
            x,
            self.result_shape,
            mask=mask,
            scale=scale,
            softcap=softcap,
            correction=correction,
            extras={name: array for name, array in extras._asdict().items() if array is not None},
            ignore_index=ignore_index,
        )
        if out is not None:
            out[...] = results[0]
            return out
        return results[0] if len(results) == 1 else tuple(results)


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

    def prepare(self, problem: Problem, config: Config) -> MetalProgram:
        call, op = problem.call, problem.call.op
        if op.definition is not None:
            spelled = custom_op(op.definition, call)
        else:
            results = tuple(map(mlx_dtype, call.result_dtypes))
            spelled = builtin_op(op.map, op.monoid, op.finish, mlx_dtype(call.x.dtype), results)
        pipeline = Pipeline(spelled, call.x.shape, call.axes, config.variant, make_tiling(problem, config))
        if pipeline.partial_words > LONGEST_AXIS:
            raise ConfigError(
                f"split={config.split} needs {pipeline.partial_words} words for partial states, more than an "
                "MLX array holds; use a smaller split, or variant='stream'"
            )
        return MetalProgram(pipeline, call.result_shape)


BACKEND = MetalBackend()

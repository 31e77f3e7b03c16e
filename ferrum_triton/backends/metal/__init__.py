"""The Metal backend: turns a problem and a config into a `metal_mlx` pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass

import mlx.core as mx

from metal_mlx.ops import MetalOp, builtin_op
from metal_mlx.pipeline import Operand, Pipeline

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
    masked: bool
    scale_is_array: bool
    extras: tuple[int, ...]  # the places in `Extras` of those that the call has

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(kernel.name for kernel in self.pipeline.kernels)

    def __call__(self, operands: Operands) -> Array | tuple[Array, ...]:
        x, mask, scale, softcap, correction, out, extras, ignore_index = operands
        arrays: list[Array] = [x, mask] if self.masked else [x]  # in the order of `_operands`
        if self.scale_is_array:
            arrays.append(scale)
            scale = 1.0
        for place in self.extras:
            arrays.append(extras[place])
        results = self.pipeline.run(arrays, scale, softcap, correction, ignore_index)
        if out is not None:
            out[...] = results[0]
            return out
        return results[0] if len(results) == 1 else tuple(results)


def _operands(call: Call) -> dict[str, Operand]:
    arrays = {"x": call.x, "mask": call.mask, "scales": call.scale, **call.extras._asdict()}
    return {name: Operand(each.shape, mlx_dtype(each.dtype)) for name, each in arrays.items() if each}


def _spelled(call: Call) -> MetalOp:
    op = call.op
    if op.definition is not None:
        return custom_op(op.definition, call)
    element, results = mlx_dtype(call.x.dtype), tuple(map(mlx_dtype, call.result_dtypes))
    masked = call.mask is not None
    return builtin_op(op.map, op.monoid, op.finish, element, results, masked=masked, capped=call.capped)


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
        call, tiling = problem.call, make_tiling(problem, config)
        pipeline = Pipeline(
            _spelled(call), _operands(call), call.axes, call.result_shape, config.variant, tiling
        )
        if pipeline.partial_words > LONGEST_AXIS:
            raise ConfigError(
                f"split={config.split} needs {pipeline.partial_words} words for partial states, more than an "
                "MLX array holds; use a smaller split, or variant='stream'"
            )
        extras = tuple(place for place, extra in enumerate(call.extras) if extra is not None)
        return MetalProgram(pipeline, call.mask is not None, call.scale is not None, extras)


BACKEND = MetalBackend()

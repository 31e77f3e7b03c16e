"""Launches of the pointwise kernel, which the gradients with no fold run on."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from ...core.config import Config
from ...kernels.logits_backward import Affine, LogitsGradient, Tokens, point_op, rewrite_tokens
from ...kernels.pointwise import pointwise
from ...kernels.tiles import Operand, Shape, Strides, Tile
from ...layout.strides import cdiv, next_power_of_2
from ..interface import Problem
from .arguments import laid_out, logits, operand
from .launch import triton_dtype
from .pick import as_rows
from .program import TritonProgram
from .tiling import ALL_REGISTERS, WARP, Tiling, fit

_MOST_COMPARED = 3
_MOST_SORTED = 4096  # by one program


class PointwiseProgram(TritonProgram, ABC):
    """Every tile has a program of its own, so a config's `variant` and `split` mean nothing here."""

    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(fit(problem, replace(config, variant="split")))
        call, tiling = self.call, self.tiling
        op = point_op(call.primitive.finish, triton_dtype(call.accumulator))
        out = Operand(self.results[0], *tiling.layout("out", None))
        arguments = self.inputs(), out, tiling.shape, tiling.steps
        self.add_launch(
            pointwise, arguments, (op, tiling.tile), tiling.tiles * tiling.steps, registers=ALL_REGISTERS
        )

    @abstractmethod
    def inputs(self) -> tuple[Any, ...]: ...


class AffineProgram(PointwiseProgram):
    def inputs(self) -> Affine:
        return Affine(*(operand(self.tiling, name) for name in ("x", "mask", "weight", "centre", "offset")))


class LogitsBackwardProgram(PointwiseProgram):
    """Each element is compared with a few tokens. Many get a kernel of their own."""

    def __init__(self, problem: Problem, config: Config) -> None:
        tokens = problem.call.arrays.get("tokens")
        self.count = tokens.shape[-1] if tokens else 0
        self.rewrites = _MOST_COMPARED < self.count <= _MOST_SORTED
        super().__init__(problem, config)
        if self.rewrites:
            self._rewrite_tokens(as_rows(problem))

    def inputs(self) -> LogitsGradient:
        return _gradient(self.tiling, 0 if self.rewrites else self.count)

    def _rewrite_tokens(self, rows: Problem) -> None:
        """Every thread gets lanes of its own: Triton's reversed scan is known to fail on smaller tiles."""
        plan, lanes = rows.plan, max(next_power_of_2(self.count), WARP)
        tile = Tile(1, 1, lanes, 1, 1, columns=False, ragged=False, index_bits=plan.index_bits)
        shape = Shape(tuple(dim.size for dim in plan.outer), plan.outer_count, 1, (plan.reduced_count,), 1, 1)
        tiling = Tiling(rows, tile, cdiv(lanes, 8 * WARP), shape)
        bits = 20 if plan.reduced_count < 2**20 else 32 if plan.index_bits == 32 else 52
        arguments = (
            _gradient(tiling, 1),
            self.count,
            Operand(self.results[0], *tiling.layout("out", None)),
            shape,
        )
        self.add_launch(rewrite_tokens, arguments, (tile, bits), tiling.tiles, tiling.warps)


def _gradient(tiling: Tiling, compared: int) -> LogitsGradient:
    call, plan = tiling.problem.call, tiling.problem.plan

    def first_of_each_slice(name: str) -> Any:
        strides = Strides(tuple(dim.stride(name) for dim in plan.outer), plan.inner.stride(name), ())
        return laid_out(call, name, (strides, ()))

    tokens: Any = ()
    if compared:
        arrays = first_of_each_slice("tokens"), first_of_each_slice("token_weights")
        several = (compared,) if compared > 1 else ()
        tokens = Tokens(*arrays, plan.reduced_count, call.arrays["tokens"].strides[-1], several)
    per_slice = (operand(tiling, name) for name in ("top", "log_sum", "weight", "log_weight", "offset"))
    return LogitsGradient(logits(tiling), tokens, *per_slice)

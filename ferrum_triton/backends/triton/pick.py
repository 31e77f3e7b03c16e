"""Launches of the kernel that picks tokens."""

from dataclasses import replace

from ...core.config import Config
from ...core.dtypes import INT64
from ...core.plan import UNIT
from ...kernels.pick import pick_tokens
from ...kernels.tiles import Operand, Shape, Strides, Tile
from ...layout.strides import cdiv
from ..interface import Problem
from .arguments import laid_out, logits
from .placeholders import Number
from .program import TritonProgram
from .tiling import WARP, Tiling

# The kernel is all latency, so there is nothing to tune, and it runs this way under any config.
PICK_CONFIG = Config(block_kept=2 * WARP, block_reduced=1, unroll=1, vector=1, warps=2)


def as_rows(problem: Problem) -> Problem:
    """For a kernel whose lanes go along the slices, however those lie in memory."""
    plan = problem.plan
    if plan.inner == UNIT:
        return problem
    return replace(problem, plan=replace(plan, outer=(*plan.outer, plan.inner), inner=UNIT))


class PickProgram(TritonProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        call, plan, given = problem.call, problem.plan, problem.call.arrays["tokens"]
        kept, count = (*plan.outer, plan.inner), given.shape[-1]
        lanes, tokens = PICK_CONFIG.block_kept, plan.kept_count * count
        tile = Tile(1, lanes, 1, 1, 1, columns=False, ragged=False, index_bits=plan.index_bits)
        shape = Shape((*(dim.size for dim in kept), count), tokens, 1, (plan.reduced_count,), 1, 1)
        super().__init__(Tiling(problem, tile, PICK_CONFIG.warps, shape))

        def layout(name: str, per_token: int = 0, times: int = 1) -> tuple[Strides, tuple[()]]:
            outer = (*(dim.stride(name) * times for dim in kept), per_token)
            return Strides(outer, 0, (plan.reduced[-1].stride(name),)), ()

        token_stride = given.strides[-1] if count > 1 else 0
        result, *counted = (Operand(pointer, *layout("top", 1, count)) for pointer in self.results)
        x, mask, scale = (laid_out(call, name, layout(name)) for name in ("x", "mask", "scale"))
        arguments = (
            logits(self.tiling, x, scale)._replace(mask=mask),
            laid_out(call, "tokens", layout("tokens", token_stride)),
            laid_out(call, "top", layout("top")),
            laid_out(call, "log_sum", layout("log_sum")),
            result,
            counted[0] if counted else (),
            Number(INT64, "ignore_index") if counted else (),
            shape,
        )
        self.add_launch(pick_tokens, arguments, (tile,), cdiv(tokens, lanes))

"""Launches of the kernel that picks tokens."""

from typing import Any

import torch

from ...call import Operands
from ...config import Config
from ...dtypes import BOOL, INT64
from ...kernels.pick import pick_tokens
from ...kernels.tiles import Operand, Shape, Strides, Tile
from ...layout.strides import cdiv
from .. import Problem
from .arguments import LogitsSlots, Slot
from .launch import address, pointer_type, scalar_type
from .program import TritonProgram
from .tiling import WARP, Tiling

# The kernel is all latency, so there is nothing to tune, and it runs this way under any config.
PICK_CONFIG = Config(block_kept=2 * WARP, block_reduced=1, unroll=1, vector=1, warps=2)


class PickProgram(TritonProgram):
    def __init__(self, problem: Problem, config: Config) -> None:
        call, plan, extras = problem.call, problem.plan, problem.call.extras
        kept, count = (*plan.outer, plan.inner), extras.tokens.shape[-1]
        lanes, tokens = PICK_CONFIG.block_kept, plan.kept_count * count
        tile = Tile(1, lanes, 1, 1, 1, columns=False, ragged=False, index_bits=plan.index_bits)
        shape = Shape((*(dim.size for dim in kept), count), tokens, 1, (plan.reduced_count,), 1, 1)
        super().__init__(Tiling(problem, tile, PICK_CONFIG.warps, shape))

        def layout(role: str, per_token: int = 0, times: int = 1) -> tuple[Strides, tuple[()]]:
            outer = (*(getattr(dim, role) * times for dim in kept), per_token)
            return Strides(outer, 0, (getattr(plan.reduced[-1], role),)), ()

        self._logits = LogitsSlots(self.tiling, Slot(call.x, layout("x")), Slot(call.scale, layout("scale")))
        self._tokens = Slot(extras.tokens, layout("tokens", extras.tokens.strides[-1] if count > 1 else 0))
        self._state = Slot(extras.top, layout("slice"))
        self._out = layout("slice", 1, count)
        self._losses = call.op.result_count > 1
        example = (
            self._logits.example,
            self._tokens.example,
            self._state.example,
            self._state.example,
            Operand(pointer_type(call.result_dtype), *self._out),
            Operand(pointer_type(BOOL), *self._out) if self._losses else (),
            scalar_type(INT64),
            shape,
        )
        self.add_launch(pick_tokens, example, (tile,), cdiv(tokens, lanes))

    def run(self, operands: Operands, device: int, stream: int) -> Any:
        extras, result = operands.extras, self.new_result()
        counted = torch.empty_like(result, dtype=torch.bool) if self._losses else None
        arguments = (
            self._logits(operands.x, operands),
            self._tokens(extras.tokens),
            self._state(extras.top),
            self._state(extras.log_sum),
            Operand(address(result), *self._out),
            () if counted is None else Operand(address(counted), *self._out),
            operands.ignore_index,
            self.tiling.shape,
        )
        self.launches[0](device, stream, arguments)
        return result if counted is None else (result, counted)

"""The program that turns rows of logits into a token's gradient."""

from ....kernels.row_op import RowOp
from ....kernels.token_gradient import TokenGradient, token_gradient_op
from ..arguments import logits, operand
from ..launch import triton_dtype
from ..tiling import Tiling
from .programs import RowwiseProgram


class TokenGradientProgram(RowwiseProgram):
    def row_op(self) -> RowOp:
        return token_gradient_op(triton_dtype(self.call.accumulator), self.call.has("softcap"))

    def inputs(self, tiling: Tiling) -> TokenGradient:
        per_slice = (operand(tiling, name) for name in ("chosen", "weight", "log_p", "at_token"))
        return TokenGradient(operand(tiling, "x"), (), logits(tiling), *per_slice)

"""The usual calls on Triton: one read of some logits gives their results, and leaves their gradient there."""

import math
from typing import Any

import torch
from torch import Tensor

from ...arrays.torch_tensors import TORCH, torch_dtype
from ...backends.selection import runs_on_triton
from ...core.operands import OUT, Operand, X, per_slice
from ...core.primitive import Primitive
from ...integrations.route import INTERCEPTING, Intercepted
from ...runtime import checks, invariance, pipeline
from ...runtime.arguments import Arguments
from ..common.logits import SCALE, SOFTCAP
from ..common.tokens import TokenOp, nan_if_out_of_range
from .layer import Block, Layer, part_of

# `-weight * p * dz/dx` along the last axis, and exactly 0 in a row whose weight is. `chosen` is x at a token.
# It writes that token's `log p` to `log_p`, and its `weight * (1 - p) * dz/dx` to `at_token`. The caller puts
# that in its place, which spares each element a comparison and a choice.
TOKEN_GRADIENT = Primitive(
    "token_gradient", "identity", "logsumexp", "token_gradient", "floating", math.nan, "rowwise",
    (
        X,
        SCALE,
        SOFTCAP,
        Operand("chosen", "slice"),
        per_slice("weight"),
        per_slice("log_p"),
        per_slice("at_token"),
        OUT,
    ),
)  # fmt: skip

_UNDERSTOOD = {"x", "tokens", "scale", "softcap", "ignore_index"}
_FEWEST_CLASSES = 65  # shorter rows may be packed, and a packed tile has no place for a value per row


def plain_call(layer: Layer, dtype: torch.dtype) -> Arguments | None:
    """The operands that the layer's function would give its op for all the logits, if one pass can serve."""
    x = layer.arrays["x"]
    if not runs_on_triton(TORCH.describe(x, "x")) or invariance.is_on() or layer.classes < _FEWEST_CLASSES:
        return None
    if layer.result_shapes[0] not in (layer.rows, (*layer.rows, 1)) or "group" in layer.constants:
        return None
    logits = x.new_empty((), dtype=dtype).expand(*layer.rows, layer.classes)
    without_entropy = {name: value for name, value in layer.constants.items() if name != "with_entropy"}
    token = INTERCEPTING.set(True)
    try:
        layer._replace(constants=without_entropy).of_logits(logits)
    except Intercepted as call:
        op, values = call.args[:2]
    finally:
        INTERCEPTING.reset(token)
    if not isinstance(op, TokenOp) or values[0] is not logits:
        return None
    given = {name: value for name, value in zip(op.names, values, strict=True) if value is not None}
    if not given.keys() <= _UNDERSTOOD:
        return None
    return checks.check(op, checks.describe(op, values), -1, False, None).with_operands(**given)


class OnePass:
    """`upstream` is the gradient of the first result, in a shape that broadcasts to it."""

    def __init__(self, layer: Layer, call: Arguments, upstream: Tensor) -> None:
        self._layer, self._operands = layer, call.operands
        self._sign = -1 if layer.function == "cross_entropy" else 1
        tokens = call.tokens.reshape(call.slices).long()
        weight = upstream.expand(call.tokens.shape).reshape(call.slices).to(torch_dtype(call.accumulator))
        ignored = call.operands.get("ignore_index")
        self._counted = torch.ones_like(tokens, dtype=torch.bool) if ignored is None else tokens != ignored
        weight = torch.where(self._counted, self._sign * weight, 0)
        self._weight = nan_if_out_of_range(torch, weight, tokens, layer.classes).contiguous()
        self._token = tokens.clamp(0, layer.classes - 1)
        self._in_range, self._log_p = self._token == tokens, torch.empty_like(self._weight)

    def overwrite(self, block: Block, logits: Tensor) -> None:
        """With their gradient."""
        token, scale = self._token[block], self._operands.get("scale")
        operands: dict[str, Any] = {
            "scale": part_of(scale, block, logits.ndim - 1) if isinstance(scale, Tensor) else scale,
            "softcap": self._operands.get("softcap"),
            "chosen": logits.gather(-1, token),
            "weight": self._weight[block],
            "log_p": self._log_p[block],
            "at_token": torch.empty_like(self._log_p[block]),
        }
        pipeline.launch(TOKEN_GRADIENT, (logits.ndim - 1,), x=logits, **operands, out=logits)
        logits.scatter_(-1, token, operands["at_token"].to(logits.dtype))

    def result(self) -> Tensor:
        """Once every block has been overwritten."""
        log_p = torch.where(self._in_range, self._log_p, math.nan)
        signed = 0 - log_p if self._sign < 0 else log_p  # which gives no -0
        return torch.where(self._counted, signed, 0).reshape(self._layer.result_shapes[0])

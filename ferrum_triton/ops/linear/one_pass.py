"""The usual calls on Triton: one read of some logits gives their results, and leaves their gradient there."""

import math
from typing import Any

import torch
from torch import Tensor

from ...arrays.torch_tensors import TORCH
from ...backends.selection import runs_on_triton
from ...core.operands import OUT, Operand, X, per_slice
from ...core.primitive import Primitive
from ...runtime import invariance, pipeline
from ...runtime.checks import is_number
from ..common.logits import SCALE, SOFTCAP, checked_scale, checked_softcap
from ..common.temperature import checked_temperature, folded, is_positive_number
from ..common.tokens import checked_ignore_index, nan_if_out_of_range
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

_FEWEST_CLASSES = 65  # shorter rows may be packed, and a packed tile has no place for a value per row


def is_plain(layer: Layer) -> bool:
    """Whether one pass can give the first result. An option that is not named here takes the general way."""
    if not runs_on_triton(TORCH.describe(layer.arrays["x"], "x")) or invariance.is_on():
        return False
    others = {**layer.options, **layer.constants}
    for name in ("scale", "softcap", "ignore_index", "with_entropy"):
        others.pop(name, None)
    temperature = others.pop("temperature", 1)
    return (
        layer.classes >= _FEWEST_CLASSES
        and layer.result_shapes[0] in (layer.rows, (*layer.rows, 1))
        and is_number(temperature)
        and is_positive_number(float(temperature))
        and all(
            name in ("label_smoothing", "z_loss") and is_number(v) and v == 0 for name, v in others.items()
        )
    )


class OnePass:
    """`upstream` is the gradient of the first result, in a shape that broadcasts to it."""

    def __init__(self, layer: Layer, upstream: Tensor) -> None:
        given, x, per_row = {**layer.options, **layer.constants}, layer.arrays["x"], (*layer.rows, 1)
        self._shape, self._sign = layer.result_shapes[0], -1 if layer.function == "cross_entropy" else 1
        scale, softcap = checked_scale(given.get("scale", 1)), checked_softcap(given.get("softcap"))
        temperature = checked_temperature(given.get("temperature", 1), x, -1)
        self._scale, self._softcap = folded(x, scale, softcap, temperature)

        tokens = layer.arrays["tokens"].reshape(per_row).long()
        self._counted = torch.ones_like(tokens, dtype=torch.bool)
        if "ignore_index" in given:
            self._counted = tokens != checked_ignore_index(given["ignore_index"])
        weight = torch.where(self._counted, self._sign * upstream.expand(self._shape).reshape(per_row), 0)
        self._weight = nan_if_out_of_range(torch, weight, tokens, layer.classes).contiguous()
        self._token = tokens.clamp(0, layer.classes - 1)
        self._in_range, self._log_p = self._token == tokens, torch.empty_like(self._weight)

    def overwrite(self, block: Block, logits: Tensor) -> None:
        """With their gradient."""
        token, scale = self._token[block], self._scale
        operands: dict[str, Any] = {
            "scale": part_of(scale, block, logits.ndim - 1) if isinstance(scale, Tensor) else scale,
            "softcap": self._softcap,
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
        return torch.where(self._counted, signed, 0).reshape(self._shape)

"""The primitives behind the logits functions and the fused gradients, called one at a time."""

from typing import Any, NamedTuple

from ferrum_triton.runtime.op import PRIMITIVES
from ferrum_triton.runtime.pipeline import launch

STATS, STATS_LOGSUMEXP, STATS_ENTROPY, STATS_MEAN_LOG, SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD = (
    PRIMITIVES[key]
    for key in (
        *("stats", "stats_logsumexp", "stats_entropy", "stats_mean_log"),
        *("softmax_backward", "log_softmax_backward"),
    )
)


class Logits(NamedTuple):
    x: Any
    mask: Any = None
    scale: Any = None
    softcap: float | None = None


class Weights(NamedTuple):
    top: Any
    log_sum: Any
    weight: Any
    log_weight: Any = None
    offset: Any = None
    tokens: Any = None
    token_weights: Any = None


def stats(op, logits, axes, dtype=None):
    return launch(op, axes, True, dtype, **logits._asdict())


def pick(logits, tokens, top, log_sum):
    return launch(PRIMITIVES["pick"], (-1,), **logits._asdict(), tokens=tokens, top=top, log_sum=log_sum)[0]


def pick_loss(logits, tokens, top, log_sum, ignore_index):
    others = {"tokens": tokens, "top": top, "log_sum": log_sum, "ignore_index": ignore_index}
    return launch(PRIMITIVES["pick_loss"], (-1,), **logits._asdict(), **others)


def logits_backward(logits, axes, weights):
    return launch(PRIMITIVES["logits_backward"], axes, **logits._asdict(), **weights._asdict())[0]


def softmax_backward(op, result, grad, logits, axes, dtype):
    operands = logits._replace(x=result)._asdict() | {"logits": None if logits.softcap is None else logits.x}
    return launch(op, axes, False, dtype, **operands, grad=grad)[0]


def affine(x, axes, weight, centre=None, offset=None, mask=None):
    return launch(PRIMITIVES["affine"], axes, x=x, mask=mask, weight=weight, centre=centre, offset=offset)[0]

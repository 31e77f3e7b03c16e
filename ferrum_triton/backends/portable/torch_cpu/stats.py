"""logsumexp, the state of each slice of logits, and the log-probabilities of tokens."""

import math

import torch
from torch import Tensor

from ....core.call import Arrays, Call, Operands
from ....core.dtypes import FLOAT32
from ...interface import Program
from ..monoids import State, Tile
from ..stats import MONOIDS
from .exponentials import exp, sum_less_one
from .scratch import Scratch
from .shortcut import Folding, Shortcut, as_type

_LOWEST = torch.finfo(torch.float32).min


class Stats(Folding):
    """Where the max is +inf or NaN the sum comes out as NaN by itself. Under a max of -inf it is 0."""

    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        self.monoid = MONOIDS[call.primitive.monoid](self.library)

    def fold(self, scratch: Scratch, tile: Tile) -> State:
        values = scratch.widened(tile.values)
        top = values.amax(self.axes, True)
        below = torch.sub(values, top.clamp_min(_LOWEST), out=scratch.like(values))
        if self.call.primitive.monoid == "entropy":
            terms = exp(below, scratch.like(below, "terms"))
            moment = self.total(below.clamp_min_(_LOWEST).mul_(terms))
            return top, sum_less_one(terms, self.total), moment
        more: State = ()
        if self.call.primitive.monoid == "mean_logit":
            more = self.total(below), top.new_full((1,) * top.ndim, tile.count)
        return top, sum_less_one(exp(below, below), self.total), *more

    def finish(self, state: State, operands: Operands) -> Arrays:
        top, excess, *more = state
        log_sum = excess.log1p().add_(top, alpha=0)  # NaN where the max is not finite
        match self.call.primitive.finish:
            case "stats_logsumexp":
                more = [_logsumexp(top, log_sum)]
            case "stats_entropy":
                more = [log_sum.addcdiv(more[0], excess + 1, value=-1)]
            case "stats_mean_log":
                more = [more[0] / more[1] - log_sum]
        return top, log_sum, *more


class LogSumExp(Stats):
    @classmethod
    def takes(cls, call: Call) -> bool:
        return super().takes(call) and call.primitive.monoid == "logsumexp"

    def finish(self, state: State, operands: Operands) -> Arrays:
        return (_logsumexp(state[0], state[1].log1p()),)


def _logsumexp(top: Tensor, log_sum: Tensor) -> Tensor:
    """`log_sum` is NaN only where the max is not finite, and there the max is the result."""
    return log_sum.nan_to_num(0).add_(top)


class Pick(Shortcut):
    @classmethod
    def takes(cls, call: Call) -> bool:
        return super().takes(call) and call.arrays["top"].dtype is FLOAT32

    def run(self, x: Tensor, operands: Operands) -> Arrays:
        tokens = as_type(operands["tokens"], torch.int64).contiguous()
        index = tokens.clamp(0, x.shape[-1] - 1)
        log_p = x.gather(-1, index).float().sub_(operands["top"]).sub_(operands["log_sum"])
        log_p.masked_fill_(index != tokens, math.nan)
        if self.call.primitive.finish == "pick":
            return (log_p,)
        counted = tokens != operands["ignore_index"]
        return torch.where(counted, log_p.neg_(), 0), counted

"""The backward primitives. Their definitions are in `ferrum_triton.ops`."""

import math

import torch
from torch import Tensor

from ....core.call import Arrays, Operands
from ....core.primitive import CONFIDENT
from ..backward import LEAST_LOG
from .exponentials import exp
from .scratch import Scratch, widened
from .shortcut import Writing, as_type


class SoftmaxBackward(Writing):
    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        return self.write_bands(None, x, operands["grad"])

    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        p = scratch.widened(arrays[0], "p")
        torch.mul(widened(arrays[1], into), p, out=into)
        into.addcmul_(p, self.total(into), value=-1)


class LogSoftmaxBackward(SoftmaxBackward):
    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        log_p, grad = widened(arrays[0], into), scratch.widened(arrays[1], "grad")
        total = self.total(grad)
        if log_p.max().item() <= -CONFIDENT:
            exp(log_p, into)
        else:  # a class near p = 1 enters as 1 plus its shortfall
            leads = torch.gt(log_p, -CONFIDENT, out=scratch.like(log_p, "leads"))  # floats beat `where`
            shortfall = torch.expm1(log_p, out=scratch.like(log_p, "shortfall"))
            exp(log_p, into).lerp_(shortfall, leads)
            grad = torch.addcmul(grad, leads, total, value=-1, out=leads)
        torch.addcmul(grad, into, total, value=-1, out=into)


class LogitsBackward(Writing):
    """It selects no zeros, so it needs every slice's weights to be finite."""

    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        top, log_sum, weight = operands["top"], operands["log_sum"], operands["weight"]
        log_weight, offset = operands.get("log_weight"), operands.get("offset")
        # With d = x - top, the gradient is `exp(d) * (level + slope * d)`.
        top_p = log_sum.neg().exp_()
        if log_weight is None:
            level, slope = weight * top_p, None
        else:
            level, slope = weight.addcmul(log_weight, log_sum, value=-1) * top_p, log_weight * top_p
        if not math.isfinite(level.sum().item()):
            return None
        results = self.write_bands(None, x, top, level, slope, offset)
        if results and "tokens" in operands:
            self._write_tokens(results[0], x, operands)
        return results

    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        x, top, level, slope, offset = arrays
        torch.sub(widened(x, into), top, out=into)
        if slope is None:
            exp(into, into).mul_(level)
        else:
            terms = exp(into, scratch.like(into, "terms"))
            into.clamp_min_(LEAST_LOG).mul_(slope).add_(level).mul_(terms)
        if offset is not None:
            into.add_(offset)

    def _write_tokens(self, result: Tensor, x: Tensor, operands: Operands) -> None:
        """Works out each token's gradient afresh, so that it is rounded once."""
        tokens = as_type(operands["tokens"], torch.int64)
        index = tokens.clamp(0, x.shape[-1] - 1)
        own = torch.where(index == tokens, operands["token_weights"], 0)
        if index.shape[-1] > 1:  # each copy of a token gets the sum of their weights
            index, order = index.sort(stable=True)
            runs = index.diff(prepend=index[..., :1]).ne(0).cumsum(-1)
            own = torch.zeros_like(own).scatter_add_(-1, runs, own.gather(-1, order)).gather(-1, runs)
        log_p = x.gather(-1, index).float().sub_(operands["top"]).sub_(operands["log_sum"])
        factor = operands["weight"]
        if "log_weight" in operands:
            factor = factor.addcmul(operands["log_weight"], log_p.clamp_min(LEAST_LOG))
        near_one = (own + factor).addcmul_(factor, log_p.expm1())
        dz = torch.where(log_p > -CONFIDENT, near_one, own.addcmul_(factor, log_p.exp()))
        if "offset" in operands:
            dz += operands["offset"]
        result.scatter_(-1, index, as_type(dz, self.dtype))


class Affine(Writing):
    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        return self.write_bands(None, x, *map(operands.get, ("centre", "weight", "offset")))

    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        x, centre, weight, offset = arrays
        values = widened(x, into)
        if centre is not None:
            values = torch.sub(values, centre, out=into)
        torch.mul(values, weight, out=into)
        if offset is not None:
            into.add_(offset)

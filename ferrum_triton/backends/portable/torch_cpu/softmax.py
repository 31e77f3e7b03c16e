"""softmax and log_softmax."""

import torch
from torch import Tensor

from .exponentials import exp, sum_less_one
from .scratch import Scratch, widened
from .shortcut import Writing

# torch's softmax adds a row in one chain for each lane, which is off by 1e-3 at worst in a large vocabulary.
# All of a row's probabilities are off alike, so their sum shows by how much.
_LONGEST_SAFE_ROW = 256
_DRIFT = 2e-6


class Softmax(Writing):
    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        values = widened(arrays[0], into)
        if self.axes == (values.ndim - 1,) and values.is_contiguous() and into.is_contiguous():
            self._write_rows(into, values)
        else:
            torch.sub(values, values.amax(self.axes, True), out=into)
            exp(into, into).div_(self.total(into))

    def _write_rows(self, into: Tensor, values: Tensor) -> None:
        torch.softmax(values, -1, out=into)
        if values.shape[-1] > _LONGEST_SAFE_ROW:
            total = self.total(into)
            least, most = torch.aminmax(total)
            if not 1 - _DRIFT <= least.item() <= most.item() <= 1 + _DRIFT:
                into.div_(total)


class LogSoftmax(Writing):
    """torch's has the same long chains, and its result does not show their error."""

    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        values = widened(arrays[0], into)
        torch.sub(values, values.amax(self.axes, True), out=into)
        into.sub_(sum_less_one(exp(into, scratch.like(into, "terms")), self.total).log1p_())

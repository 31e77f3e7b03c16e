"""The exponentials of a tile of logits, and their sum."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_LOG2_E = math.log2(math.e)

# Under this sum a slice is confident: its max gives 1, and rounding has eaten into what the others add.
_CONFIDENT_TOTAL = 1.5


def exp(values: Tensor, into: Tensor) -> Tensor:
    """torch's own `exp` is MKL's, which is slow on AMD's CPUs, and far slower where a result underflows."""
    return torch.mul(values, _LOG2_E, out=into).exp2_()


def sum_less_one(terms: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    """Of the exponentials of logits less their max, ready for log1p. It may overwrite `terms`."""
    whole = total(terms)
    if whole.min().item() >= _CONFIDENT_TOTAL:
        return whole.sub_(1)
    is_confident = (whole < _CONFIDENT_TOTAL) & (whole > 0)  # a slice of only -inf has no term of 1
    return torch.where(is_confident, total(terms.frac_()), whole - 1)

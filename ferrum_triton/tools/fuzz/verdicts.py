"""Whether two tensors agree."""

import torch
from torch import Tensor


class Fault(Exception):
    """A call returned, and was wrong."""


def is_same(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())


@torch.no_grad()
def compare(name: str, got: Tensor, want: Tensor, allowed: Tensor) -> None:
    """`allowed` is the error before rounding to the type of `got`."""
    want = want.double()
    if got.is_floating_point():
        limits = torch.finfo(got.dtype)
        allowed = allowed + limits.eps * want.abs() + limits.tiny
    close = ((got.double() - want).abs() <= allowed) & want.isfinite()
    wrong = ~(close | (got == want.to(got.dtype)))
    if wrong.any():
        row, column = wrong.nonzero()[0].tolist()
        raise Fault(
            f"{int(wrong.sum())} of {wrong.numel()} elements of {name} are wrong; in slice {row}, "
            f"element {column} is {got[row, column].item():.9g} and not {want[row, column].item():.9g}"
        )

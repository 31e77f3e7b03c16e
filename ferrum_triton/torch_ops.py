"""Importing this module registers our ops with torch, as `torch.export.load` needs. Any call does so too.

`ferrum_triton::apply` is a whole function, and what torch.compile and torch.export capture. It is
differentiable. The compiler opens it into `ferrum_triton::launch` ops and the small arithmetic between them,
which it fuses; or, under batch invariance, into the ops of `gradients/torch_sealed.py`. Saved programs hold
the schemas and the names of the functions, so those must stay valid.
"""

import torch

from .gradients.torch_autograd import differentiate_flat
from .gradients.torch_sealed import OPTIONS
from .torch_launch import LIBRARY

__all__: list[str] = []

# The fields of `Inputs`, then those of `Function`. An `invariant` of None takes the mode of the caller.
LIBRARY.define(  # type: ignore[no-untyped-call]
    f"apply(Tensor x, Tensor? mask, Tensor? scales, Tensor? tokens, {OPTIONS}, bool? invariant=None)"
    " -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
LIBRARY.impl("apply", differentiate_flat, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
# An `autograd.Function` must start before `torch.func` has unwrapped its arguments.
LIBRARY.impl("apply", differentiate_flat, "FuncTorchDynamicLayerFrontMode")  # type: ignore[no-untyped-call]
APPLY = torch.ops.ferrum_triton.apply.default

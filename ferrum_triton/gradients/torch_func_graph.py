"""`torch.func` inside torch.compile. A registered op cannot hold an `autograd.Function` there."""

import torch

from .torch_autograd import differentiate_flat

# Marking it imports the compiler, so this module is imported only while that runs.
differentiate_in_graph = torch.compiler.allow_in_graph(differentiate_flat)  # type: ignore[no-untyped-call]

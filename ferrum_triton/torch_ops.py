"""Importing this module registers our ops with torch, as `torch.export.load` needs. Any call does so too."""

from .integrations.torch import apply_op  # noqa: F401
from .ops.linear import torch_graph  # noqa: F401

__all__: list[str] = []

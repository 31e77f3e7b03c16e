"""The temporaries of one call."""

import torch
from torch import Tensor


class Scratch:
    """Float32 tiles, by name. Each serves every tile of x in turn: freed, it might go back to the system."""

    def __init__(self) -> None:
        self._tiles: dict[str, Tensor] = {}

    def like(self, values: Tensor, name: str = "work") -> Tensor:
        tile = self._tiles.get(name)
        if tile is None or tile.shape != values.shape:
            tile = self._tiles[name] = torch.empty_like(values, dtype=torch.float32)
        return tile

    def widened(self, values: Tensor, name: str = "work") -> Tensor:
        return values if values.dtype is torch.float32 else self.like(values, name).copy_(values)


def widened(values: Tensor, into: Tensor) -> Tensor:
    """torch would widen a half operand by itself, but into a new temporary each time."""
    return values if values.dtype is torch.float32 else into.copy_(values)

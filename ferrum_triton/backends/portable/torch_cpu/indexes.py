"""argmax and argmin."""

import math
from typing import cast

import torch

from ....core.call import Arrays, Call, Operands
from ...interface import Program
from ..monoids import ArgExtreme, State, Tile
from ..reduction import Reduction
from .scratch import Scratch
from .shortcut import Folding

_FEW_ELEMENTS = 2**15  # torch's own op is through these before our many ops have started
_SHORTEST_SLICE = 32  # below this `amax` has no use for vectors either


class FirstExtreme(Folding):
    """Finds the extreme and then its place, in vectors. torch's own op crawls on halves and columns."""

    monoid: ArgExtreme

    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        self.monoid = cast(ArgExtreme, cast(Reduction, general).monoid)
        self.extreme = getattr(torch, f"a{self.monoid.which}")

    @classmethod
    def takes(cls, call: Call) -> bool:
        x, is_long = call.x, call.reduced_count >= _SHORTEST_SLICE
        is_slow_in_torch = x.dtype.size < 4 or (len(call.axes) == 1 and x.strides[call.axes[0]] > 1)
        pays = is_slow_in_torch and is_long and math.prod(x.shape) > _FEW_ELEMENTS
        return pays and super().takes(call) and call.primitive.finish == "index"

    def fold(self, scratch: Scratch, tile: Tile) -> State:
        values = scratch.widened(tile.values)
        best = self.extreme(values, self.axes, True)
        if math.isnan(best.max().item()):
            return self.monoid.fold(Tile(values, self.axes, tile.index))
        # Each winner holds its distance from the tile's end, which float32 counts exactly.
        distances = torch.arange(tile.count, 0, -1, dtype=torch.float32, device="cpu")
        shape = [size if axis in self.axes else 1 for axis, size in enumerate(values.shape)]
        wins = torch.eq(values, best, out=scratch.like(values))
        local = (tile.count - wins.mul_(distances.view(shape)).amax(self.axes, True)).long()
        return (local,) if tile.count == self.call.reduced_count else (self.monoid.logical(local, tile), best)

    def finish(self, state: State, operands: Operands) -> Arrays:
        return state[:1]

"""What the shortcuts share: when they stand aside, and their two ways through the tiles."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ....arrays.torch_tensors import torch_dtype
from ....core.call import Arrays, Call, Operands
from ....core.dtypes import FLOAT32
from ....core.plan import result_strides
from ...interface import Program
from ..monoids import Monoid, State, Tile, fold_tiles
from ..program import PortableProgram
from ..tiling import Index, Reader, part
from ..torch_library import TorchLibrary
from .scratch import Scratch

_PLAIN = (Tensor, torch.nn.Parameter)  # any other subclass would pass its type on to our results

_LARGEST_TILE = 2**22  # glibc asks the system for fresh pages for every block of 32 MiB


class Shortcut(PortableProgram, ABC):
    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, TorchLibrary("cpu"))
        self.general, self.axes, self.shape = general, call.axes, call.result_shape
        self.dtype = torch_dtype(call.result_dtype)

    @classmethod
    def takes(cls, call: Call) -> bool:
        """Unless a subclass says otherwise: floats that are computed in float32, with no options."""
        has_options = any(map(call.has, ("mask", "scale", "softcap")))
        return call.x.dtype.is_float and call.accumulator is FLOAT32 and not has_options

    @abstractmethod
    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        """The results, or None to leave the call to the general program, with nothing written."""

    def __call__(self, operands: Operands) -> Arrays:
        x = operands["x"]
        return (type(x) in _PLAIN and self.run(x, operands)) or self.general(operands)

    def tile_elements(self) -> int:
        return min(self.library.tile_elements(), _LARGEST_TILE)

    def total(self, values: Tensor) -> Tensor:
        """Each slice's sum, in a new tensor."""
        if len(self.axes) == 1:
            return values.sum(self.axes, True)
        total: Tensor = self.library.sum(values, self.axes)
        return total.clone() if total is values else total


class _Steps(NamedTuple):
    """A `Monoid`."""

    fold: Callable[[Tile], State]
    merge: Callable[[State], State]


class Folding(Shortcut):
    """It has a few results for each slice."""

    monoid: Monoid  # the general one, which merges our states

    @abstractmethod
    def fold(self, scratch: Scratch, tile: Tile) -> State:
        """The tile is a view of x, and so is neither widened nor ours to overwrite."""

    @abstractmethod
    def finish(self, state: State, operands: Operands) -> Arrays: ...

    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        limit, scratch = self.tile_elements(), Scratch()
        if x.numel() <= limit:
            values = self.finish(self.fold(scratch, Tile(x, self.axes, ())), operands)
            return tuple([as_type(each, self.dtype).contiguous().view(self.shape) for each in values])
        reader, results = Reader(self.library, x), self.new_results(self.frame.per_slice_shape)
        steps = _Steps(functools.partial(self.fold, scratch), self.monoid.merge)
        for band, tiles in self.frame.bands(limit):
            state = fold_tiles(reader, steps, lambda index: Tile(x[index], self.axes, index), tiles)
            self.store_results(results, band, self.finish(state, operands))
        return self.returned(results)


class Writing(Shortcut):
    """Its result has x's shape, and is written a band at a time."""

    def __init__(self, call: Call, general: Program) -> None:
        super().__init__(call, general)
        self.strides = result_strides(call)

    @abstractmethod
    def write(self, into: Tensor, scratch: Scratch, *arrays: Tensor) -> None:
        """Leaves one band's result in `into`, which is float32, and may be x itself."""

    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        return self.write_bands(operands.get("out"), x)

    def bands(self, limit: int) -> list[Index]:
        if self.call.primitive.family == "pointwise":  # nothing is folded, so any tile will do
            return [tile for _, tiles in self.frame.bands(limit) for tile in tiles]
        return self.frame.whole_slices(limit)

    def write_bands(self, out: Tensor | None, x: Tensor, *others: Tensor | None) -> Arrays | None:
        """`write` is given each band of x and of the others, which broadcast to x."""
        limit, scratch = self.tile_elements(), Scratch()
        bands = [None] if x.numel() <= limit else self.bands(limit)
        if not bands:
            return None
        if out is None:
            out = x.new_empty_strided(self.shape, self.strides, dtype=self.dtype)
        for band in bands:
            target, *arrays = [_band_of(array, band) for array in (out, x, *others)]
            if self.dtype is torch.float32:
                self.write(target, scratch, *arrays)
            else:
                self.write(unrounded := scratch.like(target), scratch, *arrays)
                target.copy_(unrounded)
        return (out,)


def _band_of(array: Tensor | None, band: Index | None) -> Tensor:
    return array if array is None or band is None else part(array, band[len(band) - array.ndim :])  # type: ignore[return-value]


def as_type(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values if values.dtype is dtype else values.to(dtype)

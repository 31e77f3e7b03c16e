"""From x to logits: the scale, the cap and the mask. `primitives.py` defines u and the gain."""

import math
from dataclasses import dataclass

from ...core.call import Array, Operands
from .monoids import Tile
from .program import FloatProgram
from .tiling import Index, Reader, part

_SURELY_POSITIVE = 2.0**-126  # the least normal float32


@dataclass(frozen=True)
class Logits:
    """One band's logits, as `load(tile) * sharpness`. The sharpness is positive, so it keeps the max."""

    program: FloatProgram
    reader: Reader
    mask: Array | None
    scale: Array | None = None
    factor: Array | None = None  # what must multiply x before the max is known
    sharpness: Array | None = None

    def before_gain(self, values: Array) -> Array:
        if self.factor is not None:
            values = values * self.factor
        return self.program.library.xp.tanh(values) if self.program.call.capped else values

    def load(self, index: Index) -> Tile:
        program = self.program
        values = self.before_gain(self.reader.read(index, program.working_dtype))
        mask = None if self.mask is None else part(self.mask, index)
        if mask is not None:
            values = program.select(mask, values, -math.inf)
        return Tile(values, program.frame.axes, index, mask)

    def gained(self, values: Array) -> Array:
        return values if self.sharpness is None else values * self.sharpness

    def below(self, u: Array, top: Array) -> Array:
        """`u - top` for a saved top, which may have been rounded. The slice's largest gets exactly 0."""
        program = self.program
        if not program.call.capped:
            return u - top
        convert = program.library.convert
        rounded = convert(convert(u, program.call.accumulator), program.working_dtype)
        return program.select(~(rounded >= top), u - top)

    def chain(self, dz: Array, u: Array | None) -> Array:
        """`dz * dz/dx`. Only a softcap needs u."""
        if self.program.call.capped:
            assert u is not None
            dz = dz * (1 - u * u)
        return dz if self.scale is None else dz * self.scale


def logits_of(program: FloatProgram, reader: Reader, operands: Operands, band: Index) -> Logits:
    call, library = program.call, program.library
    mask = None if operands.mask is None else program.frame.align(library, operands.mask)
    if not (call.scaled or call.capped):
        return Logits(program, reader, mask)

    like = library.empty((), (), program.working_dtype)
    scale = (
        library.constant(operands.scale, like) if call.scale is None else program.piece(operands.scale, band)
    )
    if operands.softcap is not None:
        cap = library.constant(operands.softcap, like)
        return Logits(program, reader, mask, scale, scale / cap, cap)
    # The sign goes in first, exactly. A scale of 0, or one that rounds to it, has done all its work by then.
    sign = None if call.scale is None and operands.scale > _SURELY_POSITIVE else library.xp.sign(scale)
    sharpness = library.where(scale == 0, library.constant(1, like), abs(scale))
    return Logits(program, reader, mask, scale, sign, sharpness)

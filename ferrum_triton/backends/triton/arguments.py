"""A call's arrays and numbers, as kernels take them."""

from typing import Any

from ...call import ArrayInfo, Operands
from ...kernels.softmax import Logits
from ...kernels.tiles import Operand
from .launch import address, pointer_type, scalar_type
from .tiling import Tiling


class Slot:
    """The place of one array among a kernel's arguments. With no array, it holds `()`."""

    def __init__(self, info: ArrayInfo | None, layout: tuple[Any, ...]) -> None:
        self._layout = None if info is None else layout
        self.example: Any = () if info is None else Operand(pointer_type(info.dtype), *layout)

    def __call__(self, array: Any) -> Any:
        return () if self._layout is None else Operand(address(array), *self._layout)


def slot(tiling: Tiling, role: str, info: ArrayInfo | None) -> Slot:
    return Slot(info, tiling.layout(role, info, per_slice=role in ("scale", "slice")))


class LogitsSlots:
    """The arguments that say what the logits are: x, the mask, the scale and the softcap."""

    def __init__(self, tiling: Tiling, x: Slot | None = None, scale: Slot | None = None) -> None:
        call = tiling.problem.call
        self._x = x or slot(tiling, "x", call.x)
        self._scale = scale or slot(tiling, "scale", call.scale)
        self._mask = slot(tiling, "mask", call.mask)
        self._by_number, self._capped = call.scaled and not call.scale, call.capped
        number = (scalar_type(call.accumulator),)
        self.example = Logits(
            self._x.example,
            self._mask.example,
            number if self._by_number else (),
            self._scale.example,
            number if self._capped else (),
        )

    def __call__(self, x: Any, operands: Operands) -> Logits:
        return Logits(
            self._x(x),
            self._mask(operands.mask),
            (operands.scale,) if self._by_number else (),
            self._scale(operands.scale),
            (operands.softcap,) if self._capped else (),
        )

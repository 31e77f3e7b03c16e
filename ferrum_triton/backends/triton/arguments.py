"""A call's arrays and numbers, as kernels take them. What a call leaves out is `()`."""

from typing import Any

from ...core.call import Call
from ...kernels.softmax import Logits
from ...kernels.tiles import Operand
from .placeholders import Given, Number
from .tiling import Tiling


def laid_out(call: Call, name: str, layout: tuple[Any, ...]) -> Any:
    """The array of this name, with the rest of its `Operand`."""
    return Operand(Given(call.arrays[name].dtype, name), *layout) if name in call.arrays else ()


def operand(tiling: Tiling, name: str) -> Any:
    """The same, laid out by the plan."""
    call = tiling.problem.call
    if name not in call.arrays:
        return ()
    per_slice = any(each.name == name and each.role == "slice" for each in call.primitive.operands)
    return laid_out(call, name, tiling.layout(name, call.arrays[name], per_slice))


def logits(tiling: Tiling, x: Any = None, scale: Any = None) -> Logits:
    """The arguments that say what the logits are: x, the mask, the scale and the softcap."""
    call = tiling.problem.call

    def number(name: str) -> tuple[Number, ...]:
        return (Number(call.accumulator, name),) if name in call.numbers else ()

    return Logits(
        operand(tiling, "x") if x is None else x,
        operand(tiling, "mask"),
        number("scale"),
        operand(tiling, "scale") if scale is None else scale,
        number("softcap"),
    )

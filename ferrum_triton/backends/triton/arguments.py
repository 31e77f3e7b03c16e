"""A call's arrays and numbers, as kernels take them. What a call leaves out is `()`."""

from operator import attrgetter
from typing import Any

from ...core.call import Call
from ...kernels.softmax import Logits
from ...kernels.tiles import Operand
from .placeholders import Given, Number
from .tiling import Tiling


def laid_out(call: Call, field: str, layout: tuple[Any, ...]) -> Any:
    """The array in a field of `Operands`, such as "extras.grad", with the rest of its `Operand`."""
    info = attrgetter(field)(call)
    return () if info is None else Operand(Given(info.dtype, field), *layout)


def operand(tiling: Tiling, field: str, role: str | None = None) -> Any:
    """The same, laid out by the plan. `role` is a field of `Dim`, and by default the array's own name."""
    call, role = tiling.problem.call, role or field.removeprefix("extras.")
    layout = tiling.layout(role, attrgetter(field)(call), per_slice=role in ("scale", "slice"))
    return laid_out(call, field, layout)


def logits(tiling: Tiling, x: Any = None, scale: Any = None) -> Logits:
    """The arguments that say what the logits are: x, the mask, the scale and the softcap."""
    call = tiling.problem.call

    def number(field: str, present: bool) -> tuple[Number, ...]:
        return (Number(call.accumulator, attrgetter(field)),) if present else ()

    return Logits(
        operand(tiling, "x") if x is None else x,
        operand(tiling, "mask"),
        number("scale", call.scaled and not call.scale),
        operand(tiling, "scale") if scale is None else scale,
        number("softcap", call.capped),
    )

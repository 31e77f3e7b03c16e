"""From a public function to a fused one, whose own errors could only number the arrays.

torch.compile traces all this, and the arrays may be those of an enclosing fused function.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ...arrays.adapters import framework_of
from ...arrays.interface import element_type, type_name
from ...core.dtypes import INT64, UINT64, DType
from ...integrations.route import is_compiling
from ...runtime import checks
from ...trace.fused.values import Value
from ..fuse import Fused, in_group

# `ferrum-triton record` adds one. It is given a fused function and its arguments, and makes the call.
OBSERVERS: list[Callable[[Fused[..., Any], Sequence[Any]], Any]] = []


def is_array(value: Any) -> bool:
    if type(value) is Value:
        return value.is_array
    return not (value is None or isinstance(value, (int, float)) or checks.is_number(value)) and hasattr(
        value, "ndim"
    )


def type_of(array: Any, name: str = "x") -> DType:
    return element_type(str(array.dtype).rpartition(".")[2], name)


def labels_of(array: Any) -> tuple[int, ...]:
    """What to compare shapes by. Reading a traced array's sizes would tie its program to them."""
    return array.labels if type(array) is Value else tuple(array.shape)


def signed(tokens: Any) -> Any:
    """A fused function takes no uint64. The primitives too compare tokens as int64."""
    if not is_array(tokens) or type_of(tokens, "targets") is not UINT64:
        return tokens
    return framework_of(tokens).cast(tokens, INT64)


def check_arrays(**given: Any) -> None:
    """The first is an array, and so is each other that is not a number or None, on the same device."""
    (first, x), *others = given.items()
    if type(x) is Value or is_compiling():
        return
    framework = framework_of(x, first)
    for name, value in others:
        if value is None or type(value) in (int, float):
            continue
        if framework_of(value, name) is not framework:
            raise TypeError(f"{name} must be a {framework.name} array, as {first} is; got {type_name(value)}")
        if framework.name == "torch" and value.device != x.device:
            raise ValueError(f"{name} must be on {first}'s device, {x.device}; got {value.device}")


def run_fused(fused: Fused[..., Any], group: object, axis: Any, split: Sequence[int], *args: Any) -> Any:
    """`split` has the places of the arguments whose last axis is that of the classes, the logits' first."""
    if group is None:
        return fused(*args) if is_compiling() or not OBSERVERS else OBSERVERS[0](fused, args)
    x = args[split[0]]
    if type(x) is Value:
        raise TypeError("group= does not go inside a fused function; pass the function DTensors instead")
    if x.ndim - 1 not in (axes := checks.axes_of(axis, tuple(x.shape))):
        raise ValueError(f"group splits the last axis, so that must be reduced; got axes {axes}")
    return in_group(fused, group, split, *args)

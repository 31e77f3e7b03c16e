"""How our torch ops spell a call. Saved programs hold the schemas and the keys, so those must stay valid."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ...core.call import Axes
from ...core.operands import Operand
from ...runtime.op import Op, op_named

LIBRARY = torch.library.Library("ferrum_triton", "FRAGMENT")  # type: ignore[no-untyped-call]

# The number that stands for an operand that is left out. They are integers, as are the public functions'
# defaults: under `dynamic=True`, a float one restarts the tracing.
ABSENT = {"scale": 1, "softcap": None, "correction": 0, "ignore_index": 0, "label_smoothing": 0, "z_loss": 0}

# An op's arrays, and then all else.
_ARRAYS = ("x", "mask", "scale", "tokens")
ARRAYS = "Tensor x, Tensor? mask, Tensor? scales, Tensor? tokens"
OPTIONS = (
    "str name, int[] axes, bool keepdims, str? dtype, float scale, float? softcap, float correction,"
    " int ignore_index, float label_smoothing, float z_loss"
)


def arrays_named(operands: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    return [operands[name] if isinstance(operands.get(name), torch.Tensor) else None for name in names]


def numbers_named(operands: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    given = [operands.get(name) for name in names]
    return [
        ABSENT[name] if value is None or isinstance(value, torch.Tensor) else value
        for name, value in zip(names, given, strict=True)
    ]


def values_of(
    operands: Sequence[Operand], arrays: Mapping[str, Any], numbers: Mapping[str, Any]
) -> list[Any]:
    """The inverse of those two."""

    def value(operand: Operand) -> Any:
        array, number = arrays.get(operand.name), numbers.get(operand.name)
        if array is not None or number is None:
            return array
        return None if operand.optional and number == ABSENT[operand.name] else number

    return [value(operand) for operand in operands]


def spelled(op: Op, values: Sequence[Any], axes: Axes, keepdims: bool, dtype: str | None) -> tuple[Any, Any]:
    """The arguments `ARRAYS`, and the arguments `OPTIONS`."""
    operands = dict(zip(op.names, values, strict=True))
    return arrays_named(operands, _ARRAYS), [
        op.key,
        axes,
        keepdims,
        dtype,
        *numbers_named(operands, list(ABSENT)),
    ]


def read(arrays: Sequence[Any], options: Sequence[Any]) -> tuple[Any, ...]:
    """The inverse of `spelled`: its arguments."""
    key, axes, keepdims, dtype, *numbers = options
    named = dict(zip(_ARRAYS, arrays, strict=True)), dict(zip(ABSENT, numbers, strict=True))
    op = op_named(key)
    return op, values_of(op.operands, *named), tuple(axes), keepdims, dtype


def define_opaque(name: str, schema: str, run: Callable[..., Any], describe: Callable[..., Any]) -> Any:
    """An op with no gradient, which compilers call as it is. `describe` runs on fake tensors."""

    def refuse_gradient(ctx: Any, *grads: Any) -> None:
        raise RuntimeError(
            f"ferrum_triton::{name} has no gradient; to train an exported program, keep ferrum_triton::apply "
            "out of the table that run_decompositions is given"
        )

    # A result's strides follow those of x, and per-slice operands must stay row-major.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    LIBRARY.define(name + schema, tags=tags)  # type: ignore[no-untyped-call]
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    op = getattr(torch.ops.ferrum_triton, name).default
    torch.library.register_fake(op, describe, lib=LIBRARY)
    torch.library.register_autograd(op, refuse_gradient, lib=LIBRARY)
    return op

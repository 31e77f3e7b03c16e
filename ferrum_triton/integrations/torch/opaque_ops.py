"""An op's whole forward, and its whole backward, as torch ops that a compiler cannot open.

Batch-invariant calls are traced as these. Inductor would fuse the arithmetic between our launches with its
neighbours, and round it in ways that vary with the shapes. Opaque, it gives the bits of an eager call.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch

from ...arrays import torch_private
from ...arrays.torch_tensors import TORCH
from ...core.call import Array, ArrayInfo, Arrays
from ...core.dtypes import DTYPES
from ...runtime import checks, invariance, transforms
from ...runtime.arguments import Tape
from ...runtime.checked import Checked
from ...runtime.op import Gradients
from ...runtime.pipeline import prepare_backward
from . import schemas
from .launch_op import is_traced
from .traced import UNTRACKED, Traced, prepared_or_traced


def forward(call: Checked, values: Sequence[Any], with_state: bool) -> Arrays:
    args = call.described
    arrays, options = schemas.spelled(call.op, values, args.axes, args.keepdims, args.dtype)
    results, state = _FORWARD(*arrays, with_state, *options)
    return (*results, *state)


def backward(call: Checked, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
    """They cannot be differentiated."""
    arrays, options = schemas.spelled(
        call.op, list(tape.operands.values()), tape.axes, tape.keepdims, tape.dtype
    )
    saved = list(tape.results), list(tape.state), list(tape.shape), tape.element.name
    gradients = _BACKWARD(*arrays, *saved, list(grads), "scale" in wanted, *options)
    return dict(zip(("x", "scale"), gradients, strict=False))


def _forward(*arguments: Any) -> tuple[list[Array], list[Array]]:
    op, values, *options = schemas.read(arguments[:4], arguments[5:])
    call = prepared_or_traced(op, values, *options)
    outputs = list(call.forward(values) if arguments[4] else call.evaluate(values))
    # An op's outputs may share no memory, and a result that is no float may be a view of the state.
    results, state = outputs[: call.result_count], outputs[call.result_count :]
    return [each.clone() if state and not each.is_floating_point() else each for each in results], state


def _backward(*arguments: Any) -> list[Array]:
    results, state, shape, element, grads, to_scale = arguments[4:10]
    op, values, *options = schemas.read(arguments[:4], arguments[10:])
    x = ArrayInfo("torch", str(grads[0].device), DTYPES[element], tuple(shape), ())
    described = [
        x,
        *(TORCH.describe(each, "") if isinstance(each, torch.Tensor) else each for each in values[1:]),
    ]
    if is_traced(grads):
        call: Any = Traced(op, checks.check(op, described, *options), invariant=False)
    else:
        call = prepare_backward(op, described, *options)
    saved, numbers = call.to_save(values, tuple(results), tuple(state)), call.numbers_of(values)
    wanted = ("x", "scale")[: 1 + to_scale]
    if wanted == call.fused:
        gradients = call.backward(saved, grads, numbers)
        if not (torch_private.is_view(gradients[0]) or gradients[0] is grads[0]):
            return list(gradients)
    else:
        by_name = transforms.vjp(UNTRACKED, op, call.tape(saved, numbers), tuple(grads), wanted)
        gradients = [by_name[name] for name in wanted]
    # These may be views of an argument, and their strides are torch's to choose.
    return [each.clone(memory_format=torch.contiguous_format) for each in gradients]


def _define(name: str, schema: str, step: Callable[..., Any]) -> Any:
    """Shapes are the same in both modes, and the default one leaves a symbolic length symbolic."""
    run, describe = (partial(invariance.run_in, mode, step) for mode in (True, False))
    return schemas.define_opaque(name, schema, run, describe)


_FORWARD = _define(
    "invariant_forward",
    f"({schemas.ARRAYS}, bool with_state, {schemas.OPTIONS}) -> (Tensor[], Tensor[])",
    _forward,
)
_BACKWARD = _define(
    "invariant_backward",
    "(Tensor? x, Tensor? mask, Tensor? scales, Tensor? tokens, Tensor?[] results, Tensor[] state,"
    f" SymInt[] shape, str element, Tensor?[] grads, bool to_scale, {schemas.OPTIONS}) -> Tensor[]",
    _backward,
)

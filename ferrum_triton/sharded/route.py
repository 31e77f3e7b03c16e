"""The ways in. Every argument is checked before the first collective, so a mistake raises on all ranks."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from .. import normalize, ops
from ..arrays.interface import type_name
from ..arrays.torch_tensors import FRAMEWORK
from ..core.call import Array, Operands
from ..gradients.function import Arrays, Function, Inputs, split_call
from ..gradients.rule import logits_of, result_dtype
from ..gradients.torch_autograd import XP, differentiate, in_torch_func
from ..gradients.torch_route import autocast_widens
from ..runtime.pipeline import DRY_RUN, run
from .autograd import SOFTMAXES, differentiate_split, result_shapes
from .custom import reduce_split
from .placement import Placement
from .split import Split

_eager: Any = torch.compiler.disable  # torch.compile runs these calls between two graphs


def is_plain(operands: Operands) -> bool:
    return False


def apply(op: ops.Op, operands: Operands, axis: object, keepdims: object, dtype: object) -> Any:
    """`gradients.apply`, for a DTensor."""
    results = _eager(_apply)(op, operands, axis, keepdims, dtype)
    return results if len(results) > 1 else results[0]


def call(function: Function, inputs: Inputs, group: object = None) -> Arrays:
    """`gradients.call`, for a DTensor, or for a shard of the last axis and its group."""
    if group is None:
        return tuple(_eager(_call_on_mesh)(function, inputs))
    return tuple(_eager(_call_in_group)(function, inputs, group))


def _apply(op: ops.Op, operands: Operands, axis: object, keepdims: object, dtype: object) -> Arrays:
    x, out = operands.x, operands.out
    if op.definition is not None:
        return _apply_custom(op, x, axis, normalize.flag("keepdims", keepdims), dtype)
    if dtype is None and out is None and autocast_widens(op, x):
        dtype = torch.float32
    function, inputs = split_call(op, operands, axis, keepdims, dtype, FRAMEWORK)
    if out is None:
        return _call_on_mesh(function, inputs)
    _check_out(out, function, x)
    if torch.is_grad_enabled() and (function.softcap is not None or inputs.scale is not None):
        inputs = inputs._replace(x=x.clone())  # the backward reads x, which `out` may be
    return (out.copy_(_call_on_mesh(function, inputs)[0]),)


def _call_on_mesh(function: Function, inputs: Inputs) -> Arrays:
    placement = Placement(inputs.x, function.axes)
    for name, array in zip(Inputs._fields[1:], inputs[1:], strict=True):
        placement.check("targets" if function.name == "token_losses" else name, array)
    _check(function, Inputs(*map(_stand_in, inputs)))
    shards = Inputs(
        placement.shard_of_x(),
        placement.shard_of_broadcast(inputs.mask),
        placement.shard_of_broadcast(inputs.scale),
        placement.shard_of_tokens(inputs.tokens),
    )
    split = placement.split
    results = (
        differentiate_split(split, function, shards) if split.groups else differentiate(function, shards)
    )
    return tuple(
        placement.whole(result, shape, function.keepdims, function.name in SOFTMAXES)
        for result, shape in zip(results, result_shapes(function, inputs), strict=False)
    )


def _call_in_group(function: Function, inputs: Inputs, group: object) -> Arrays:
    x = inputs.x
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"group must be a torch process group that this rank is in; got {type_name(group)}")
    if not isinstance(x, torch.Tensor) or isinstance(x, DTensor):
        raise TypeError(f"group goes with a plain torch tensor, this rank's classes; got {type_name(x)}")
    if x.ndim - 1 not in function.axes:
        raise ValueError(f"group splits the last axis, so that must be reduced; got axes {function.axes}")
    _check(function, inputs)
    split = Split((group,), tuple(x.shape), (0,) * x.ndim)
    if inputs.tokens is not None:  # shards may be uneven. Their widths stay on the device, so nothing waits
        (widths,) = split.gather(x.new_full((), x.shape[-1], dtype=torch.int64))
        classes, start = widths.sum(), widths[: split.position].sum()
        split = Split((group,), (*split.sizes[:-1], classes), (*split.starts[:-1], start))
    return differentiate_split(split, function, inputs)


def _apply_custom(op: ops.Op, x: Array, axis: object, keepdims: bool, dtype: object) -> Arrays:
    _refuse_transforms()
    whole = normalize.make_call(op, Operands(_stand_in(x)), normalize.axis_spec(axis), keepdims, dtype)
    placement = Placement(x, whole.axes)
    _ = whole.result_dtypes  # checks the element type
    shard = placement.shard_of_x()
    if placement.split.groups:
        results = reduce_split(placement.split, whole, shard)
    else:
        results = run(op, Operands(shard), whole.axes, True, dtype)
        results = results if isinstance(results, tuple) else (results,)
    return tuple(
        placement.whole(result if keepdims else result.squeeze(whole.axes), whole.result_shape, keepdims)
        for result in results
    )


def _check(function: Function, inputs: Inputs) -> None:
    _refuse_transforms()
    if function.name == "entropy":
        normalize.check_floating("entropy", XP.dtype(inputs.x))
    elif function.name.startswith("token_"):
        name = "cross_entropy" if function.name == "token_losses" else "token_logprobs"
        normalize.check_tokens(name, inputs.x, inputs.tokens)
    op, operands = ops.BY_KEY.get(function.name, ops.STATS), Operands(*logits_of(function, inputs))
    normalize.make_call(op, operands, op.axis_argument(function.axes), function.keepdims, function.dtype)


def _check_out(out: Array, function: Function, x: Array) -> None:
    if not isinstance(out, DTensor):
        raise TypeError(f"out must be a DTensor, as x is; got {type_name(out)}")
    Placement(x, function.axes).check("out", out)
    if out.placements != x.placements or any(placement.is_partial() for placement in out.placements):
        raise ValueError(f"out must have x's placements, {x.placements}, none Partial; got {out.placements}")
    result = result_dtype(XP, function, _stand_in(x))
    normalize.check_out_fits(tuple(out.shape), XP.dtype(out), tuple(x.shape), result)


def _stand_in(array: Array) -> Array:
    """A tensor's whole shape and its type, for checks that must come out alike on every rank."""
    if not isinstance(array, torch.Tensor):
        return array
    return torch.empty(array.shape, dtype=array.dtype, device="meta")


def _refuse_transforms() -> None:
    if DRY_RUN.get() is not None:
        raise TypeError("explain describes a call on one device; pass it this rank's shard, with no group")
    if in_torch_func():
        raise TypeError("a call on a sharded tensor cannot run under torch.func; use backward() outside it")

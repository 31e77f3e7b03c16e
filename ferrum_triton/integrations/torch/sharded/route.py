"""The ways in. Every argument is checked before the first collective, so a mistake raises on all ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from ....arrays.interface import type_name
from ....arrays.torch_private import in_torch_func
from ....core.call import Array, Arrays
from ....runtime.checked import Checked
from ....runtime.op import Op
from .. import route
from ..traced import traced
from .autograd import differentiate_split
from .placement import Placement
from .split import Split

_eagerly: Any = torch.compiler.disable  # torch.compile runs these calls between two graphs


def apply_on_mesh(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    """For an x that is a DTensor."""
    if op.has_parts:
        return op.in_parts(values, None)
    return tuple(_eagerly(_apply_on_mesh)(op, values, axis, keepdims, dtype))


def apply_in_group(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, group: object) -> Arrays:
    """For an x that is this rank's part of the last axis."""
    if op.has_parts:
        return op.in_parts(values, group)
    return tuple(_eagerly(_apply_in_group)(op, values, axis, keepdims, group))


def _apply_on_mesh(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    x, dtype = values[0], route.under_autocast(op, values, dtype)
    if op.takes_out and values[-1] is not None:
        return route.into_out(_apply_on_mesh, _check_out, op, values, axis, dtype)
    whole = _check(op, values, axis, keepdims, dtype).described
    placement = Placement(x, whole.axes)
    for operand, value in zip(op.operands, values, strict=True):
        placement.check(operand.label, value)
    shards = [placement.shard_of(operand, value) for operand, value in zip(op.operands, values, strict=True)]
    if placement.split.groups:
        results = differentiate_split(
            placement.split, op, replace(whole, shape=tuple(shards[0].shape)), shards
        )
    else:
        results = route.apply_watched(op, shards, whole.axes, whole.keepdims, whole.dtype)
    return tuple(
        placement.whole(result, shape, whole.keepdims, op.primitive.elementwise)
        for result, shape in zip(results, op.result_shapes(whole), strict=True)
    )


def _apply_in_group(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, group: object) -> Arrays:
    x = values[0]
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"group must be a torch process group that this rank is in; got {type_name(group)}")
    if not isinstance(x, torch.Tensor) or isinstance(x, DTensor):
        raise TypeError(f"group goes with a plain torch tensor, this rank's classes; got {type_name(x)}")
    args = _check(op, values, axis, keepdims, None).described
    if x.ndim - 1 not in args.axes:
        raise ValueError(f"group splits the last axis, so that must be reduced; got axes {args.axes}")
    split = Split((group,), tuple(x.shape), (0,) * x.ndim)
    if op.primitive.family == "topk" or any(operand.role == "token" for operand in op.operands):
        # Shards may be uneven. Their widths stay on the device, so nothing waits.
        (widths,) = split.gather(x.new_full((), x.shape[-1], dtype=torch.int64))
        classes, start = widths.sum(), widths[: split.position].sum()
        split = Split((group,), (*split.sizes[:-1], classes), (*split.starts[:-1], start))
    return differentiate_split(split, op, args, values)


def _check(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Checked:
    """A DTensor has its whole shape, so these come out alike on every rank."""
    if in_torch_func():
        raise TypeError("a call on a sharded tensor cannot run under torch.func; use backward() outside it")
    if op.refuses_gradients:
        route.check_untracked(values[0])
    return traced(op, values, axis, keepdims, dtype)


def _check_out(out: Array, x: Array) -> None:
    if not isinstance(out, DTensor):
        raise TypeError(f"out must be a DTensor, as x is; got {type_name(out)}")
    Placement(x, ()).check("out", out)
    if out.placements != x.placements or any(placement.is_partial() for placement in out.placements):
        raise ValueError(f"out must have x's placements, {x.placements}, none Partial; got {out.placements}")

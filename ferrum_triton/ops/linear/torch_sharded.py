"""An output layer whose rows or classes are spread over ranks. Each rank sweeps its own shards."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ...arrays.torch_private import in_torch_func
from ...arrays.torch_tensors import arrived
from ...core.call import Arrays, Shape
from ...integrations.torch.sharded.placement import to_local
from ...integrations.torch.sharded.split import Split
from ...layout.strides import dense_strides
from .layer import Layer
from .torch_graph import differentiate


def apply_sharded(layer: Layer, dtype: torch.dtype) -> Arrays:
    if in_torch_func():
        raise TypeError("a call on a sharded tensor cannot run under torch.func; use backward() outside it")
    meshes = {name: array.device_mesh for name, array in layer.arrays.items() if isinstance(array, DTensor)}
    if not meshes:
        return differentiate(layer, dtype)
    first, mesh = next(iter(meshes.items()))
    if "group" in layer.constants:
        raise TypeError(f"group goes with plain torch tensors, this rank's classes; {first} is a DTensor")
    for name, other in meshes.items():
        if other != mesh:
            raise ValueError(f"{name} must be on the device mesh of {first}, {mesh}; got {other}")

    split, last = _split_axes(layer, mesh), len(layer.rows)
    shards = {name: _shard(layer, name, mesh, split) for name in layer.arrays}
    group = {"group": mesh.get_group(split.index(last))} if last in split else {}
    local = Layer(layer.function, shards, {**layer.constants, **group}, layer.summed)
    results = differentiate(local, dtype)
    placements = [
        Replicate() if axis in (None, last) else Partial() if layer.summed else Shard(axis) for axis in split
    ]
    if layer.summed:
        return (_whole(results[0], (), mesh, placements).redistribute(placements=[Replicate()] * mesh.ndim),)
    return tuple(_whole(*pair, mesh, placements) for pair in zip(results, layer.result_shapes, strict=True))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def over_all_classes(
    layer: Layer, total: Callable[..., Tensor], weight: Tensor, targets: Tensor, counted: Tensor
) -> Tensor:
    """`total(weight, targets, counted)` on every rank, where one may hold only some classes' weights."""
    if "group" not in layer.constants:
        mesh = next(each.device_mesh for each in layer.arrays.values() if isinstance(each, DTensor))
        wholes = (
            each.full_tensor() if isinstance(each, DTensor) else each for each in (weight, targets, counted)
        )
        return _whole(total(*wholes), (), mesh, [Replicate()] * mesh.ndim)
    split = Split((layer.constants["group"],), (), ())
    (widths,) = split.gather(targets.new_full((), len(weight)))
    own = total(weight, targets - widths[: split.position].sum(), counted)
    return split.total(own.detach()) + (own - own.detach())  # type: ignore[no-any-return]


def _split_axes(layer: Layer, mesh: Any) -> list[int | None]:
    """The axis of the logits that each mesh dimension splits: one of x's rows, or else, once, the classes."""
    x, weight, last = layer.arrays["x"], layer.arrays["linear_weight"], len(layer.rows)
    split: list[int | None] = []
    for dimension in range(mesh.ndim):
        rows, classes = (_sharded_axis(array, dimension) for array in (x, weight))
        if rows is not None and rows < last:
            split.append(rows)
        else:
            split.append(last if classes == 0 and last not in split else None)
    return split


def _sharded_axis(array: Tensor, dimension: int) -> int | None:
    placement = array.placements[dimension] if isinstance(array, DTensor) else None
    return placement.dim % array.ndim if type(placement) is Shard else None


def _spans(layer: Layer, name: str) -> dict[int, int]:
    """An array's own axis for each axis of the logits that it runs along."""
    shape, whole = layer.arrays[name].shape, (*layer.rows, layer.classes)
    if name in ("x", "tokens"):
        return {axis: axis for axis in range(len(layer.rows))}
    if name in ("linear_weight", "linear_bias"):
        return {len(layer.rows): 0}
    missing = len(whole) - len(shape)
    return {axis + missing: axis for axis, size in enumerate(shape) if size == whole[axis + missing]}


def _shard(layer: Layer, name: str, mesh: Any, split: list[int | None]) -> Tensor:
    """A plain tensor is the same on every rank. Ranks that share one each have a term of its gradient."""
    array, spans = layer.arrays[name], _spans(layer, name)
    placements = [Shard(spans[axis]) if axis in spans else Replicate() for axis in split]
    whole = {
        None,
        *spans,
        *[len(layer.rows)] * (name != "x"),
    }  # the function sums an option's over the classes
    terms = [own if axis in whole else Partial() for axis, own in zip(split, placements, strict=True)]
    on_mesh = array if isinstance(array, DTensor) else DTensor.from_local(array, mesh)
    shard: Tensor = to_local(on_mesh.redistribute(placements=placements), terms)
    return shard


def _whole(shard: Tensor, shape: Shape, mesh: Any, placements: list[Any]) -> DTensor:
    if shard.requires_grad:
        shard.register_hook(arrived)  # type: ignore[no-untyped-call]
    return DTensor.from_local(shard, mesh, placements, shape=torch.Size(shape), stride=dense_strides(shape))

"""From DTensors to this rank's shards, and back."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ....arrays.torch_private import shard_shape
from ....arrays.torch_tensors import arrived
from ....core.call import Array, Arrays, Axes
from ....core.operands import Operand
from ....layout.strides import cdiv, dense_strides
from .split import Split

# There, the gradient that `to_local` passes back has no graph, so second derivatives would lose terms.
_CUTS_GRADIENTS = torch.__version__ < "2.13"


class Placement:
    """How x lies on its mesh. Making one checks x, and communicates nothing."""

    def __init__(self, x: Array, axes: Axes) -> None:
        self.x, self.axes, self.mesh = x, axes, x.device_mesh
        coordinate = self.mesh.get_coordinate()
        if coordinate is None:
            raise ValueError(f"this rank is not in x's device mesh, {self.mesh}; call only on those that are")
        self.sharded = [
            _sharded_axis(placement, x.ndim, axes) for placement in x.placements
        ]  # by mesh dimension
        sizes, starts = list(x.shape), [0] * x.ndim
        for dimension, axis in enumerate(self.sharded):
            if axis is not None:  # as torch.chunk divides it
                chunk = cdiv(sizes[axis], self.mesh.size(dimension))
                start = min(chunk * coordinate[dimension], sizes[axis])
                starts[axis], sizes[axis] = starts[axis] + start, min(chunk, sizes[axis] - start)
        if not any(map(_is_strided, x.placements)) and list(shard_shape(x)) != sizes:
            raise ValueError(
                f"x has shape {tuple(x.shape)} and placements {x.placements}, so this rank must hold "
                f"{tuple(sizes)}, as torch.chunk divides it; it holds {tuple(shard_shape(x))}"
            )
        groups = (self.mesh.get_group(d) for d, axis in enumerate(self.sharded) if axis in axes)
        self.split = Split(tuple(groups), tuple(x.shape), tuple(starts))

    def check(self, name: str, array: Array) -> None:
        if isinstance(array, DTensor) and array.device_mesh != self.mesh:
            raise ValueError(f"{name} must be on x's device mesh, {self.mesh}; got {array.device_mesh}")

    def shard_of(self, operand: Operand, value: Any) -> Any:
        """The part of an operand that goes with x's shard. A `Partial` one first has its terms reduced."""
        if not isinstance(value, torch.Tensor):
            return value
        if operand.role == "token":
            return local_shard(
                self._on_mesh(value), self._placements([None if a in self.axes else a for a in self.sharded])
            )
        return (
            local_shard(value, self._placements(self.sharded))
            if operand.name == "x"
            else self._shard_of_broadcast(value)
        )

    def _shard_of_broadcast(self, array: Array) -> Array:
        missing = self.x.ndim - array.ndim
        spans = [a for a in range(missing, self.x.ndim) if array.shape[a - missing] == self.x.shape[a]]
        placements = self._placements(
            [a - missing if a is not None and a in spans else None for a in self.sharded]
        )
        # Ranks that hold different slices each have a term of the gradient of what they all use.
        gradient = [
            placement if axis is None or axis in spans or axis in self.axes else Partial()
            for axis, placement in zip(self.sharded, placements, strict=True)
        ]
        return local_shard(self._on_mesh(array), placements, gradient)

    def whole(self, shard: Array, shape: tuple[int, ...], keepdims: bool, elementwise: bool = False) -> Array:
        """A result, from this rank's part of it."""

        def moved(axis: int | None) -> int | None:
            if axis is None or elementwise:
                return axis
            if axis in self.axes:
                return None
            return axis if keepdims else axis - sum(reduced < axis for reduced in self.axes)

        placements = self._placements([moved(axis) for axis in self.sharded])
        shard = shard.contiguous()
        if shard.requires_grad:
            shard.register_hook(arrived)
        return DTensor.from_local(
            shard, self.mesh, placements, shape=torch.Size(shape), stride=dense_strides(shape)
        )

    def _placements(self, axes: list[int | None]) -> tuple[Any, ...]:
        """Those of x, on these axes of another tensor."""
        return tuple(
            Replicate()
            if axis is None
            else type(own)(axis, split_factor=own.split_factor)
            if _is_strided(own)
            else Shard(axis)
            for own, axis in zip(self.x.placements, axes, strict=True)
        )

    def _on_mesh(self, array: Array) -> Array:
        """A plain tensor is taken to be the same on every rank."""
        return array if isinstance(array, DTensor) else DTensor.from_local(array, self.mesh)


def _is_strided(placement: Any) -> bool:
    """Flattening a sharded axis into the one before it deals its elements out in turns."""
    return hasattr(placement, "split_factor")


def _sharded_axis(placement: Any, rank: int, axes: Axes) -> int | None:
    if _is_strided(placement):  # a merge takes each shard for one stretch, so such a reduced axis is gathered
        return None if placement.dim % rank in axes else int(placement.dim % rank)
    if type(placement) is Shard:
        return placement.dim % rank
    if isinstance(placement, (Replicate, Partial)):
        return None
    raise ValueError(
        f"x's placements must be Shard, Replicate or Partial; got {placement!r}: redistribute it"
    )


def local_shard(array: Array, placements: tuple[Any, ...], gradient: list[Any] | None = None) -> Array:
    if array.placements != placements:
        array = array.redistribute(placements=placements)
    shard = to_local(array, gradient)
    return shard if type(shard) is torch.Tensor else _Arrived.apply(shard)  # type: ignore[no-untyped-call]


def to_local(array: Array, gradient: list[Any] | None) -> Array:
    shard = array.to_local(grad_placements=gradient)
    if _CUTS_GRADIENTS and shard.grad_fn is not None:
        shard.grad_fn.register_hook(_rejoined)
    return shard


def _rejoined(wholes: Arrays, parts: Arrays) -> Arrays | None:
    whole, part = wholes[0], parts[0]
    if whole is None or not torch.is_grad_enabled():
        return None
    layout = {"shape": whole.shape, "stride": whole.stride()}
    return DTensor.from_local(part, whole.device_mesh, whole.placements, **layout), *wholes[1:]


class _Arrived(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: Array) -> Array:
        return arrived(shard).detach()

    @staticmethod
    def backward(ctx: Any, grad: Array) -> Array:
        return grad

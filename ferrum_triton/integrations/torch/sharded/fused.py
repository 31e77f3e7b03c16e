"""Fused functions on shards. A pass over a split axis ends with states, which one collective exchanges."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from ....arrays.torch_private import in_torch_func
from ....arrays.torch_tensors import TORCH, arrived
from ....backends.portable.fused_monoids import merged_states
from ....backends.portable.torch_library import TorchLibrary
from ....core.call import Array, Arrays, Shape
from ....layout.strides import cdiv, dense_strides
from ....runtime import checks, invariance
from ....runtime.fused import fused_op, gradients, op_for, without_state
from ....runtime.namespace import ArrayNamespace
from ....runtime.sweeps import run_program, sizes_by_label
from ....trace.fused.program import Program
from ....trace.fused.shards import split_along, with_starts
from ....trace.fused.sweep import Sweep
from ..traced import evaluate
from .placement import local_shard
from .split import Split

_STEPS = ArrayNamespace(TORCH, evaluate)
_NO_INDEX = 2**63 - 1


class _Shards:
    """How this rank's arrays lie in the whole ones.

    Args:
        groups: for each label that is split, those over which it is.
        lengths: gives the whole size of a label, and for its negative the start of this rank's part.
    """

    def __init__(self, groups: Mapping[int, Sequence[Any]], lengths: Callable[[int], Any]) -> None:
        self.groups, self.length, self.labels = groups, lengths, frozenset(groups)

    def merged(self, sweep: Sweep, shape: Shape, states: Arrays) -> Arrays:
        labels, axes = sweep.frame
        groups = tuple(group for axis in axes for group in self.groups.get(labels[axis], ()))
        if not (groups and sweep.is_partial):
            return states
        fields, place = list(states), 0
        for fold in sweep.work.folds:
            if fold.monoid in ("argmax", "argmin"):
                starts = tuple(self.length(-label) if label in self.labels else 0 for label in labels)
                split, index = Split(groups, tuple(map(self.length, labels)), starts), fields[place + 1]
                whole = split.whole_index(index, tuple(max(size, 1) for size in shape), axes)
                fields[place + 1] = torch.where(index < math.prod(shape[a] for a in axes), whole, _NO_INDEX)
            place += len(fold.fields)
        library = TorchLibrary(str(states[0].device))
        return merged_states(library, sweep.work, Split(groups, (), ()).gather(*fields))

    def run(self, program: Program, values: Sequence[Any]) -> Arrays:
        return run_program(_STEPS, program, values, not invariance.is_on(), self)


class _ShardedNode(torch.autograd.Function):
    """A value that every rank holds has its whole gradient on each."""

    @staticmethod
    def forward(ctx: Any, shards: _Shards, program: Program, wanted: tuple[int, ...], *values: Any) -> Arrays:
        ctx.shards, ctx.op, ctx.invariant = shards, fused_op(program, wanted), invariance.is_on()
        # Even short slices are not folded again, which would take more collectives.
        forward, ctx.pull = gradients(program, wanted, "values of slices")
        outputs, count = shards.run(forward, values), len(program.results)
        ctx.numbers = {place: each for place, each in enumerate(values) if not isinstance(each, torch.Tensor)}
        ctx.save_for_backward(
            *(None if place in ctx.numbers else each for place, each in enumerate(values)), *outputs[count:]
        )
        return tuple(each.detach() for each in outputs[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> Arrays:
        op, count = ctx.op, len(ctx.op.names)
        saved = [ctx.numbers.get(place, each) for place, each in enumerate(ctx.saved_tensors)]
        given = [*saved[:count], *map(arrived, grads[: len(op.program.float_results)])]
        if torch.is_grad_enabled():
            found = invariance.run_in(
                ctx.invariant, _apply, ctx.shards, without_state(op.program, op.wanted), given
            )
        else:
            found = invariance.run_in(ctx.invariant, ctx.shards.run, ctx.pull, given + saved[count:])
        return None, None, None, *map(dict(zip(op.wanted, found, strict=True)).get, range(count))


def _apply(shards: _Shards, program: Program, values: Sequence[Any]) -> Arrays:
    if in_torch_func():
        raise TypeError("a call on a sharded tensor cannot run under torch.func; use backward() outside it")
    if not (torch.is_grad_enabled() and program.float_results and (wanted := op_for(program, values).wanted)):
        return shards.run(program, values)
    return _ShardedNode.apply(shards, program, wanted, *values)  # type: ignore[no-untyped-call, no-any-return]


def apply_in_group(program: Program, values: Sequence[Any], group: Any, label: int) -> Arrays:
    """Axes with that label are split over the group, in rank order."""
    op, sizes = fused_op(program), sizes_by_label(program, values)
    checks.check(op, checks.describe(op, values), (), False, None)
    known = {each: size for each, size in sizes.items() if each != label}

    def length(wanted: int) -> Any:
        """Shards may be uneven. Their widths are exchanged only if needed, and stay on the device."""
        if wanted not in known:
            split = Split((group,), (), ())
            (widths,) = split.gather(values[0].new_full((), sizes[label], dtype=torch.int64))
            known.update({label: widths.sum(), -label: widths[: split.position].sum()})
        return known[wanted]

    return _apply(_Shards({label: (group,)}, length), with_starts(program, frozenset({label})), values)


def apply_on_mesh(program: Program, values: Sequence[Any]) -> Arrays:
    """Each mesh dimension splits the axis that it does in the largest DTensor that it splits at all."""
    op = fused_op(program)
    checks.check(op, checks.describe(op, values), (), False, None)
    given = sorted(
        ((p, v) for p, v in enumerate(values) if isinstance(v, DTensor)), key=lambda each: -each[1].ndim
    )
    mesh = given[0][1].device_mesh
    if any(each.device_mesh != mesh for _, each in given):
        raise ValueError(f"the DTensors of a fused function must all be on one device mesh, {mesh}")
    if (coordinate := mesh.get_coordinate()) is None:
        raise ValueError(f"this rank is not in the device mesh, {mesh}; call only on those that are")

    def first_axis(dimension: int) -> tuple[int, int] | None:
        placed = ((place, each.ndim, each.placements[dimension]) for place, each in given)
        return next(
            ((place, own.dim % rank - rank) for place, rank, own in placed if type(own) is Shard), None
        )

    local, labels = split_along(program, tuple(map(first_axis, range(mesh.ndim))))
    lengths = sizes_by_label(program, values) | sizes_by_label(local, values)
    groups: dict[int, list[Any]] = {}
    held = dict(lengths)
    for dimension, label in enumerate(labels):
        if label is not None:  # as torch.chunk divides it
            chunk = cdiv(held[label], mesh.size(dimension))
            start = min(chunk * coordinate[dimension], held[label])
            lengths[-label], held[label] = lengths.get(-label, 0) + start, min(chunk, held[label] - start)
            groups.setdefault(label, []).append(mesh.get_group(dimension))

    def placements(step: int) -> tuple[Any, ...]:
        shape = local.shapes[step]
        return tuple(Shard(shape.index(label)) if label in shape else Replicate() for label in labels)

    def shard(place: int, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # A plain tensor is taken to be the same on every rank.
        return local_shard(
            value if isinstance(value, DTensor) else DTensor.from_local(value, mesh), placements(place)
        )

    def whole(step: int, part: Array) -> Array:
        shape = torch.Size(lengths[label] for label in local.shapes[step])
        return DTensor.from_local(
            part.contiguous(), mesh, placements(step), shape=shape, stride=dense_strides(shape)
        )

    results = _apply(
        _Shards(groups, lengths.__getitem__), local, [shard(*each) for each in enumerate(values)]
    )
    return tuple(whole(step, part) for (step, _), part in zip(local.results, results, strict=True))

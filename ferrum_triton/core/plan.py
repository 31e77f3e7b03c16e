"""The planner: the facts of a call's memory layout. The choices belong to `Config`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..layout.alignment import SECTOR_BYTES, max_alignment
from ..layout.strides import broadcast_strides, dense_strides, offset_range
from .call import ArrayInfo, Call

# Tiles overshoot the ends of what they cover, and the padding's indices must not wrap either.
_INT32_LIMIT = 2**31 - 2**20

# A result axis shorter than this cannot fill a memory sector, so writing along it gains nothing.
_SHORTEST_TRANSPOSED_AXIS = 8

# Slices shorter than this have so many results that the order in which those are written matters.
SHORT_SLICE = 64


class Dim(NamedTuple):
    """One axis, or several merged, with its stride in each operand.

    A reduction has no `out` stride on a reduced dim. There `out` is 0, or for argmax and argmin the
    stride of the logical index, which leaves the planner free to reorder those dims too.

    `slice` is the stride of a slice's row-major number, which indexes the per-slice extras; it is 0 on a
    reduced dim, and in a call with no such extras. `tokens` leads to a slice's first token.
    """

    size: int
    x: int = 0
    out: int = 0
    mask: int = 0
    scale: int = 0
    grad: int = 0
    logits: int = 0
    slice: int = 0
    tokens: int = 0

    @property
    def strides(self) -> tuple[int, ...]:
        return self[1:]


UNIT = Dim(1)


@dataclass(frozen=True)
class Plan:
    """Dims run from slowest to fastest, and no group is empty: it holds `UNIT` instead.

    The fast axis is the one that lanes follow. It is `inner` when that is a real dim ("columns"), and the
    last of `reduced` otherwise ("rows").
    """

    outer: tuple[Dim, ...]  # the kept dims, but for `inner`
    reduced: tuple[Dim, ...]
    inner: Dim
    vector: int  # the most elements that an aligned load of x can take along the fast axis
    index_bits: Literal[32, 64]
    result_strides: tuple[int, ...]

    @property
    def fast_axis(self) -> Literal["reduced", "kept"]:
        return "reduced" if self.inner == UNIT else "kept"

    @property
    def fast(self) -> Dim:
        return self.reduced[-1] if self.inner == UNIT else self.inner

    @property
    def slow(self) -> tuple[Dim, ...]:
        """Every dim but the fast one."""
        return self.outer + (self.reduced[:-1] if self.inner == UNIT else self.reduced)

    @property
    def outer_count(self) -> int:
        return math.prod(dim.size for dim in self.outer)

    @property
    def kept_count(self) -> int:
        return self.outer_count * self.inner.size

    @property
    def reduced_count(self) -> int:
        return math.prod(dim.size for dim in self.reduced)

    @property
    def transposes(self) -> bool:
        """Whether x is contiguous along `inner` while the result is contiguous along `outer`."""
        return self.inner != UNIT and self.inner.out != 1 and self.outer[-1].out == 1

    def __str__(self) -> str:
        def show(dims: Iterable[Dim]) -> str:
            return " x ".join(f"{dim.size}:{dim.x}" for dim in dims if dim != UNIT) or "1"

        return (
            f"kept {show((*self.outer, self.inner))}, reduced {show(self.reduced)} (size:stride); "
            f"fast axis {self.fast_axis}, aligned vector {self.vector}, {self.index_bits}-bit offsets"
        )


def make_plan(call: Call) -> Plan:
    """Drops unit axes, sorts the rest by stride and merges neighbours. The input must not be empty."""
    x, rank = call.x, len(call.x.shape)
    broadcast, strides = _is_broadcast(x), result_strides(call)
    out_strides = strides if call.op.elementwise else _reduction_out_strides(call)
    companions = (call.mask, call.scale, call.extras.grad, call.extras.logits)
    columns = (
        x.shape,
        x.strides,
        out_strides,
        *(_strides(array, rank) for array in companions),
        *_per_slice_strides(call),
    )
    dims = [Dim(*values) for values in zip(*columns, strict=True)]

    def pace(dim: Dim) -> float:
        # Lanes follow the operand that moves the most memory. A broadcast dim moves none, so it goes first.
        return abs(dim.out if broadcast and call.op.elementwise else dim.x) or math.inf

    def group(is_reduced: bool) -> list[Dim]:
        members = [dim for axis, dim in enumerate(dims) if (axis in call.axes) == is_reduced and dim.size > 1]
        in_logical_order = is_reduced and call.invariant
        return merge_dims(members if in_logical_order else sorted(members, key=pace, reverse=True))

    outer, reduced = group(False), group(True) or [UNIT]
    inner = UNIT
    if outer and (pace(outer[-1]) < pace(reduced[-1]) or _scatters_results(call, outer[-1])):
        inner = outer.pop()
        if not call.op.elementwise and inner.out != 1 and call.reduced_count < SHORT_SLICE:
            outer.sort(key=lambda dim: -dim.out)
        outer.sort(key=lambda dim: dim.out == 1 and dim.size >= _SHORTEST_TRANSPOSED_AXIS)

    fast, slow = (reduced[-1], outer + reduced[:-1]) if inner == UNIT else (inner, outer + reduced)
    return Plan(
        outer=tuple(outer or [UNIT]),
        reduced=tuple(reduced),
        inner=inner,
        vector=_aligned_vector(x, fast, slow),
        index_bits=_index_bits([fast, *slow], call.extras.tokens),
        result_strides=strides,
    )


def _scatters_results(call: Call, kept: Dim) -> bool:
    """Whether rows are so short that writing their results out of order would cost more than reading them."""
    return not call.op.elementwise and kept.out > 1 and 0 < abs(kept.x) * call.x.dtype.size <= SECTOR_BYTES


def merge_dims(dims: Iterable[Dim]) -> list[Dim]:
    """Joins neighbours that every operand steps through as one."""
    merged: list[Dim] = []
    for dim in dims:
        if merged and merged[-1].strides == tuple(stride * dim.size for stride in dim.strides):
            merged[-1] = dim._replace(size=merged[-1].size * dim.size)
        else:
            merged.append(dim)
    return merged


def _strides(array: ArrayInfo | None, rank: int) -> tuple[int, ...]:
    return (0,) * rank if array is None else broadcast_strides(array.shape, array.strides, rank)


def _per_slice_strides(call: Call) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The `slice` and `tokens` strides of each axis."""
    extras, rank = call.extras, len(call.x.shape)
    numbers = _strides(extras.top or extras.weight, rank)
    return numbers, tuple(0 if a in call.axes else s for a, s in enumerate(_strides(extras.tokens, rank)))


def _is_broadcast(x: ArrayInfo) -> bool:
    return any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.strides, strict=True))


def result_strides(call: Call) -> tuple[int, ...]:
    """Row-major, but softmax keeps x's order in memory, as `empty_like` does, to spare a transpose."""
    if call.out is not None:
        return call.out.strides
    if not call.op.elementwise or _is_broadcast(call.x):
        return dense_strides(call.result_shape)
    shape, strides = call.x.shape, call.x.strides
    by_stride = iter(sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -abs(strides[a])))
    return dense_strides(shape, [next(by_stride) if size > 1 else a for a, size in enumerate(shape)])


def _reduction_out_strides(call: Call) -> tuple[int, ...]:
    shape, reduced = call.x.shape, call.axes
    result = dense_strides([1 if axis in reduced else size for axis, size in enumerate(shape)])
    index = dense_strides([size if axis in reduced else 1 for axis, size in enumerate(shape)])
    indexed = call.op.indexed
    return tuple((index[a] if indexed else 0) if a in reduced else result[a] for a in range(len(shape)))


def _aligned_vector(x: ArrayInfo, fast: Dim, slow: list[Dim]) -> int:
    if fast.x != 1:
        return 1
    size = x.dtype.size
    return max(max_alignment(x.misalignment, fast.size * size, *(dim.x * size for dim in slow)) // size, 1)


def _index_bits(dims: list[Dim], tokens: ArrayInfo | None) -> Literal[32, 64]:
    sizes, *operands = zip(*dims, strict=True)
    reach = max(max(-low, high) for low, high in (offset_range(sizes, strides) for strides in operands))
    if tokens is not None:
        reach = max(reach, math.prod(tokens.shape), *map(abs, offset_range(tokens.shape, tokens.strides)))
    return 32 if max(reach, math.prod(sizes)) < _INT32_LIMIT else 64

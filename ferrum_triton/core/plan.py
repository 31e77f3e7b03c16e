"""The planner: the facts of a call's memory layout. The choices belong to `Config`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..layout.alignment import SECTOR_BYTES, VECTOR_BYTES
from ..layout.strides import broadcast_strides, common_power_of_2, dense_strides, offset_range
from .call import ArrayInfo, Call, Shape

# Tiles overshoot the ends of what they cover, and the padding's indices must not wrap either.
_INT32_LIMIT = 2**31 - 2**20

# A result axis shorter than this cannot fill a memory sector, so writing along it gains nothing.
_SHORTEST_TRANSPOSED_AXIS = 8

# Slices shorter than this have so many results that the order in which those are written matters.
SHORT_SLICE = 64


class Dim(NamedTuple):
    """One axis, or several merged, with its stride in each operand and in the result, which is "out".

    A reduction has no `out` stride on a reduced dim. There `out` is 0, or for argmax and argmin the
    stride of the logical index, which leaves the planner free to reorder those dims too. The strides of an
    operand with tokens lead to each slice's first.
    """

    size: int
    strides: Mapping[str, int] = {}

    def stride(self, name: str) -> int:
        return self.strides.get(name, 0)

    @property
    def x(self) -> int:
        return self.stride("x")

    @property
    def out(self) -> int:
        return self.stride("out")

    def stepped(self, size: int, step: int) -> "Dim":
        """A dim of this size, which takes one in every `step` of our elements."""
        return Dim(size, {name: stride * step for name, stride in self.strides.items()})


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
    x, broadcast, strides = call.x, _is_broadcast(call.x), result_strides(call)
    by_operand = {
        **_operand_strides(call),
        **_fused_strides(call),
        "out": strides if call.primitive.elementwise else _reduction_out_strides(call),
    }
    dims = [
        Dim(size, {name: each[axis] for name, each in by_operand.items()})
        for axis, size in enumerate(x.shape)
    ]

    def pace(dim: Dim) -> float:
        # Lanes follow the operand that moves the most memory. A broadcast dim moves none, so it goes first.
        return abs(dim.out if broadcast and call.primitive.elementwise else dim.x) or math.inf

    def group(is_reduced: bool) -> list[Dim]:
        members = [dim for axis, dim in enumerate(dims) if (axis in call.axes) == is_reduced and dim.size > 1]
        in_logical_order = is_reduced and call.invariant
        return merge_dims(members if in_logical_order else sorted(members, key=pace, reverse=True))

    outer, reduced = group(False), group(True) or [UNIT]
    inner = UNIT
    if outer and (pace(outer[-1]) < pace(reduced[-1]) or _scatters_results(call, outer[-1])):
        inner = outer.pop()
        if not (outer and _shares_sectors(call, inner, outer[-1])):
            if not call.primitive.elementwise and inner.out != 1 and call.reduced_count < SHORT_SLICE:
                outer.sort(key=lambda dim: -dim.out)
            outer.sort(key=lambda dim: dim.out == 1 and dim.size >= _SHORTEST_TRANSPOSED_AXIS)

    fast, slow = (reduced[-1], outer + reduced[:-1]) if inner == UNIT else (inner, outer + reduced)
    return Plan(
        outer=tuple(outer or [UNIT]),
        reduced=tuple(reduced),
        inner=inner,
        vector=_aligned_vector(x, fast, slow),
        index_bits=_index_bits(call, by_operand),
        result_strides=strides,
    )


def _scatters_results(call: Call, kept: Dim) -> bool:
    """Whether rows are so short that writing their results out of order would cost more than reading them."""
    return not call.primitive.elementwise and kept.out > 1 and _steps_within_a_sector(call, kept)


def _shares_sectors(call: Call, inner: Dim, beside: Dim) -> bool:
    """Whether parting two kept dims would waste more of the reads than it saved of the writes."""
    is_near = _steps_within_a_sector(call, beside)
    return is_near and call.reduced_count > inner.size and not call.primitive.elementwise


def _steps_within_a_sector(call: Call, dim: Dim) -> bool:
    return 0 < abs(dim.x) * call.x.dtype.size <= SECTOR_BYTES


def merge_dims(dims: Iterable[Dim]) -> list[Dim]:
    """Joins neighbours that every operand steps through as one."""
    merged: list[Dim] = []
    for dim in dims:
        if merged and merged[-1].strides == dim.stepped(1, dim.size).strides:
            merged[-1] = dim._replace(size=merged[-1].size * dim.size)
        else:
            merged.append(dim)
    return merged


def _operand_strides(call: Call) -> dict[str, tuple[int, ...]]:
    """Along each axis of x. Only an operand with a value per element moves along a reduced one."""
    found = {}
    for operand in call.primitive.operands:
        if array := call.arrays.get(operand.name):
            strides = broadcast_strides(array.shape, array.strides, len(call.x.shape))
            still = () if operand.role == "element" else call.axes
            found[operand.name] = tuple(0 if axis in still else each for axis, each in enumerate(strides))
    return found


def _fused_strides(call: Call) -> dict[str, tuple[int, ...]]:
    """Of a fused pass's other results, and of its indexes. "along" numbers the places in a slice."""
    work, shape = call.primitive.fused, call.x.shape
    if work is None:
        return {}
    counted = {f"index{place}": axes for place, axes in enumerate(work.indexes + work.slice_indexes)}
    counted["slice"] = tuple(axis for axis in range(len(shape)) if axis not in call.axes and work.stages)
    counted["along"] = (
        call.axes if work.totals.results or work.is_indexed or call.axes in work.indexes else ()
    )
    shapes = {
        name: [size if a in axes else 1 for a, size in enumerate(shape)] for name, axes in counted.items()
    }
    return {name: broadcast_strides(own, dense_strides(own), len(own)) for name, own in shapes.items()}


def _is_broadcast(x: ArrayInfo) -> bool:
    return any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.strides, strict=True))


def result_strides(call: Call) -> tuple[int, ...]:
    """Row-major, but softmax keeps x's order in memory, as `empty_like` does, to spare a transpose."""
    if "out" in call.arrays:
        return call.arrays["out"].strides
    if not call.primitive.elementwise or _is_broadcast(call.x):
        return dense_strides(call.result_shape)
    shape, strides = call.x.shape, call.x.strides
    by_stride = iter(sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -abs(strides[a])))
    return dense_strides(shape, [next(by_stride) if size > 1 else a for a, size in enumerate(shape)])


def result_layouts(call: Call) -> list[tuple[Shape, tuple[int, ...]]]:
    """The shape and strides of each result."""
    like_x, shapes = call.primitive.elementwise_results, enumerate(call.result_shapes)
    return [(shape, result_strides(call) if at < like_x else dense_strides(shape)) for at, shape in shapes]


def _reduction_out_strides(call: Call) -> tuple[int, ...]:
    shape, reduced = call.x.shape, call.axes
    result = dense_strides([1 if axis in reduced else size for axis, size in enumerate(shape)])
    index = dense_strides([size if axis in reduced else 1 for axis, size in enumerate(shape)])
    indexed = call.primitive.indexed
    return tuple((index[a] if indexed else 0) if a in reduced else result[a] for a in range(len(shape)))


def _aligned_vector(x: ArrayInfo, fast: Dim, slow: list[Dim]) -> int:
    if fast.x != 1:
        return 1
    size = x.dtype.size
    return max(
        common_power_of_2(VECTOR_BYTES, x.misalignment, fast.size * size, *(dim.x * size for dim in slow))
        // size,
        1,
    )


def _index_bits(call: Call, by_operand: Mapping[str, tuple[int, ...]]) -> Literal[32, 64]:
    layouts = [(array.shape, array.strides) for array in call.arrays.values()]
    for shape, strides in (*layouts, (call.x.shape, by_operand["out"])):
        low, high = offset_range(shape, strides)
        if math.prod(shape) >= _INT32_LIMIT or high >= _INT32_LIMIT or -low >= _INT32_LIMIT:
            return 64
    return 32

"""Stand-ins for arrays, which record what a fused function does to them."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from ...core.dtypes import BOOL, DTYPES, FLOAT64, INT64, DType
from ...core.errors import AxisError
from ..graph import Graph, Kind, Step
from ..tracer import Traced, apply, traced
from .program import NUMBER, Fold, Labels, ProgramBuilder, broadcast, field_kinds, kind_of, padded
from .type_names import TypeName, named_type, promoted

MAX_OPERATIONS = 2000


class SizeNeeded(BaseException):
    """The function read the size with this label, or needs the sizes with these two to be equal."""


class Trace:
    """One run of a function, or of the rules that differentiate one.

    Attributes:
        sizes: those that the function may read, by label.
        default: the type of a float that no `.astype` has named.
        on_fold: is told the operand, the shape and the axes of each reduction.
    """

    def __init__(self, builder: ProgramBuilder, sizes: Mapping[int, int], default: DType) -> None:
        self.builder, self.sizes, self.default = builder, {1: 1, **sizes}, default
        self.operations: float = -math.inf  # counts from 0 in a user's function
        self.on_fold: Callable[[int, Labels, tuple[int, ...]], None] = lambda step, shape, axes: None
        self.names_float64 = False
        self.must_have_elements: dict[int, str] = {}  # labels, each with a function that has no empty value

    def value(self, given: object) -> "Value":
        if isinstance(given, Value):
            if given.trace is not self:
                raise ValueError("this traced array belongs to another call; pass it as an argument instead")
            return given
        if getattr(given, "ndim", None) is not None and not isinstance(given, numbers.Real):
            raise TypeError(
                "a fused function used an array from an enclosing scope; pass that array as an argument"
            )
        constant = traced(given)  # or `ft.math` of constants
        if constant.operands:
            return self.apply(constant.step.op, constant.operands)
        return Value(self, self.builder.add(constant.step))

    def apply(self, op: str, operands: Sequence[object]) -> "Value":
        values = [self.value(each) for each in operands]
        self.check_broadcast(*values)
        self._count()
        result = Value(self, self.builder.apply(op, *(value.number for value in values)))
        result = result.broadcast(broadcast(*(value.labels for value in values)))  # it may be a constant
        floats = [value for value in values[op == "where" :] if value.kind == "float" and value.is_array]
        if result.kind == "float" and any(value.declared for value in floats):
            result.declared = promoted(*(value.declared or self.default for value in floats))
        result.is_array = any(value.is_array for value in values)
        return result

    def meet(self, ours: Labels, theirs: Labels) -> None:
        """Comes before labels are compared, since two symbolic sizes may have two labels and be equal."""
        for a, b in zip(ours[::-1], theirs[::-1], strict=False):
            are_apart = a in self.sizes and b in self.sizes and self.sizes[a] != self.sizes[b]
            if a != b and 1 not in (a, b) and not are_apart:
                raise SizeNeeded(min(a, b), max(a, b))

    def check_broadcast(self, *values: "Value") -> None:
        shape = broadcast(*(value.labels for value in values))
        for value in values:
            self.meet(value.labels, shape)
            if any(
                own not in (1, label) for own, label in zip(value.labels[::-1], shape[::-1], strict=False)
            ):
                shapes = " and ".join(str(tuple(each.shape)) for each in values if each.ndim)
                raise ValueError(
                    f"shapes {shapes} do not broadcast. To use a reduction's result on the elements, give "
                    "it keepdims=True, or index it with None"
                )

    def add(self, step: Step, shape: Labels, declared: DType | None = None) -> "Value":
        return Value(self, self.builder.add(step, shape), declared, is_array=True)

    def size(self, labels: Labels) -> "Value":
        return Value(self, self.builder.add(Step("size", value=tuple(sorted(labels)), kind="int")))

    def replay(self, graph: Graph, given: Sequence["Value"]) -> list["Value"]:
        """The results of a graph that has its types."""
        found: list[int] = []
        for step in graph.steps:
            moved = step._replace(operands=tuple(found[each] for each in step.operands))
            found.append(given[step.value].number if step.op == "argument" else self.builder.add(moved))
        return [Value(self, found[each], is_array=True) for each in graph.results]

    def _count(self) -> None:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise ValueError(
                f"a fused function has at most {MAX_OPERATIONS:,} operations; split it, or write a loop over "
                "an axis as a reduction"
            )


class Shape(Sequence[int]):
    """It acts as a tuple. The trace is tied only to the sizes that are read."""

    def __init__(self, value: "Value") -> None:
        self._labels, self._trace = value.labels, value.trace

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[axis] for axis in range(len(self))[index])
        if (label := self._labels[index]) not in self._trace.sizes:
            raise SizeNeeded(label)
        return self._trace.sizes[label]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Shape):
            return bool(self[:] == other)
        if len(self) == len(other):
            self._trace.meet(self._labels, other._labels)
        return self._labels == other._labels

    def __add__(self, other: Sequence[int]) -> tuple[int, ...]:
        return (*self, *other)

    def __repr__(self) -> str:
        return repr(self[:])


class Value(Traced):
    """An array inside a fused function, or a float that was passed to it.

    Attributes:
        declared: the type that `.astype` gave it, or the floats that it was computed from.
        stored: the type of an argument, which its views keep.
    """

    def __init__(
        self, trace: Trace, number: int, declared: DType | None = None, is_array: bool = False
    ) -> None:
        self.trace, self.number, self.declared, self.is_array = trace, number, declared, is_array
        self.stored: DType | None = None
        self.step, self.labels = trace.builder.steps[number], trace.builder.shapes[number]

    @classmethod
    def argument(cls, trace: Trace, dtype: str, shape: Labels) -> "Value":
        value = cls(trace, trace.builder.argument(dtype, shape), is_array=dtype != NUMBER)
        value.stored = DTYPES.get(dtype)
        return value

    def applied(self, op: str, operands: Sequence[object]) -> "Value":
        return self.trace.apply(op, operands)

    # What users may ask of it

    @property
    def shape(self) -> Shape:
        return Shape(self)

    @property
    def ndim(self) -> int:
        return len(self.labels)

    @property
    def dtype(self) -> TypeName:
        return TypeName((self.stored or self.result_type).name)

    def astype(self, dtype: object) -> "Value":
        """Floats go to integers towards 0 and stop at the type's limits, and NaN gives 0."""
        target, value = named_type(dtype), self
        self.trace.names_float64 |= target is FLOAT64
        if self.kind == "float" and kind_of(target) == "int":
            value = _within(self, target)
        if target is BOOL or target.size == 8:
            return value.to(kind_of(target)).named(target)
        value = value if kind_of(target) == "int" and value.kind == "float" else value.to(kind_of(target))
        return self.trace.add(
            Step("cast", (value.number,), target.name, kind_of(target)), self.labels, target
        )

    def __getitem__(self, index: Any) -> "Value":  # type: ignore[override]
        items = index if isinstance(index, tuple) else (index,)
        whole = [isinstance(item, slice) and item.start is item.stop is item.step is None for item in items]
        if not all(
            is_whole or item is None or item is ... for item, is_whole in zip(items, whole, strict=True)
        ):
            raise TypeError(
                "a traced array takes only None, : and ... as indices. Slice it before the call, or choose "
                "elements with ft.math.where(ft.math.indices(x, axis) == i, x, 0)"
            )
        if sum(whole) > self.ndim or sum(item is ... for item in items) > 1:
            raise IndexError(f"an array of {self.ndim} axes cannot take the index {index}")
        labels, shape = iter(self.labels), list[int]()
        for item in items:
            taken = self.ndim - sum(whole) if item is ... else 1
            shape += [1] if item is None else [next(labels) for _ in range(taken)]
        return self.viewed((*shape, *labels))

    def broadcasts_to(self, shape: Labels) -> bool:
        self.trace.meet(self.labels, shape)
        pairs = zip(self.labels[::-1], shape[::-1], strict=False)
        return self.ndim <= len(shape) and all(own in (1, label) for own, label in pairs)

    def __pow__(self, exponent: Any) -> Any:
        is_simple = isinstance(exponent, numbers.Real) and (float(exponent).is_integer() or exponent == 0.5)
        if is_simple and (exponent != 0 or self.kind != "float"):
            return self.trace.value(super().__pow__(exponent)).broadcast(self.labels)
        return apply("power", self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return apply("power", base, self)

    def __round__(self) -> Any:
        return apply("round", self)

    def __len__(self) -> int:
        return int(self.shape[0])

    # What they may not

    def __bool__(self) -> NoReturn:
        if self.is_array:
            super().__bool__()
        raise TypeError(
            "a float argument is not known while its function is traced, so Python cannot branch on it. "
            "Write ft.math.where(condition, a, b), or branch on a bool, an integer or None"
        )

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a traced array cannot be looped over or unpacked; reduce along that axis instead")

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError("@ does not fuse; multiply outside the function, or write ft.sum(a * b, axis=-1)")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TypeError("a traced array cannot be written to; write x = ft.math.where(condition, new, x)")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a traced array has no .{name}. Write ft.sum(x, axis) for a reduction, ft.math.exp(x) for a "
            "function of each element, x.astype(dtype) to convert, and x[..., None] for a new axis"
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of {self.ndim} axes>"

    # For our own rules

    @property
    def kind(self) -> Kind:
        return self.step.kind

    @property
    def result_type(self) -> DType:
        if self.kind == "float":
            return self.declared or self.trace.default
        return self.declared or self.stored or (BOOL if self.kind == "bool" else INT64)

    def named(self, dtype: DType | None) -> "Value":
        """The same numbers, which that type holds."""
        return Value(self.trace, self.number, dtype, self.is_array)

    def to(self, kind: Kind) -> "Value":
        if kind == self.kind:
            return self
        return Value(self.trace, self.trace.builder.convert(self.number, kind), is_array=self.is_array)

    def viewed(self, shape: Labels, op: str = "view") -> "Value":
        if shape == self.labels:
            return self
        value = self.trace.add(Step(op, (self.number,), kind=self.kind), shape, self.declared)
        value.stored = self.stored
        return value

    def broadcast(self, shape: Labels) -> "Value":
        return self.viewed(shape, "broadcast")

    def guarded(self) -> "Value":
        return self.trace.add(Step("guard", (self.number,)), self.labels, self.declared)

    def detached(self) -> "Value":
        step = Step("detach", (self.number,), kind=self.kind)
        return self.trace.add(step, self.labels, self.declared)

    def axes(self, axis: Any) -> tuple[int, ...]:
        """Sorted, and counted from the end."""
        given = range(self.ndim) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
        for each in map(operator.index, given):
            if not -self.ndim <= each < self.ndim:
                raise AxisError(f"axis {each} is out of range for shape {self.shape}")
        axes = sorted({each % self.ndim - self.ndim for each in given})
        if len(axes) < len(given):
            raise ValueError(f"axis {axis} has a repeated axis for shape {self.shape}; name each axis once")
        return tuple(axes)

    def length(self, axes: Sequence[int]) -> "Value":
        return self.trace.size(tuple(self.labels[axis] for axis in axes))

    def indices(self, axes: Sequence[int]) -> "Value":
        """Each element's row-major index over those axes."""
        shape = tuple(label if axis in axes else 1 for axis, label in enumerate(self.labels, -self.ndim))
        return self.trace.add(Step("index", kind="int"), shape).broadcast(self.labels)

    def fold(self, monoid: str, axes: Sequence[int], mask: "Value | None" = None) -> tuple["Value", ...]:
        """The fields of each slice's state. The axes stay, with length 1."""
        x = self.to("int") if self.kind == "bool" else self
        given = (x,) if mask is None else (x, mask)
        whole = broadcast(*(each.labels for each in given))
        self.trace.on_fold(x.number, whole, tuple(axes))
        shape = tuple(1 if axis in axes else label for axis, label in enumerate(whole, -len(whole)))
        operands, declared = tuple(each.number for each in given), x.declared if x.kind == "float" else None
        return tuple(
            self.trace.add(
                Step("reduce", operands, Fold(monoid, tuple(axes), field), kind),
                shape,
                declared if kind == "float" else None,
            )
            for field, kind in enumerate(field_kinds(monoid, x.kind))
        )

    def total(self, axes: Sequence[int], mask: "Value | None" = None) -> "Value":
        return self.fold("add", axes, mask)[0]

    def without(self, axes: Sequence[int], rank: int) -> "Value":
        """A reduction's result, less the axes of length 1 that it kept."""
        labels = enumerate(padded(self.labels, rank), -rank)
        return self.viewed(tuple(label for axis, label in labels if axis not in axes))


def _within(x: Value, target: DType) -> Any:
    """No backend defines the conversion of a float that the integer type cannot hold."""
    where, (low, high) = functools.partial(apply, "where"), target.limits
    if target.size <= 2:
        return apply("minimum", apply("maximum", where(x != x, 0.0, x), low), high)
    whole = apply("minimum", apply("maximum", where(abs(x) < 2.0**63, x, 0.0).to("int"), low), high)
    return where(x >= 2.0**63, high, where(x <= -(2.0**63), low, whole))

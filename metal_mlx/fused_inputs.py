"""The inputs of a fused pass: the arrays that its kernels take, and the Metal that opens each."""

import math
import struct
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import mlx.core as mx

from .bundles import joined
from .launch import Launch
from .ops import metal_type
from .pipeline import Operand, broadcaster, on_device

_NUMBERS = {"float": "d", "int": "q"}  # as `struct` names them


class Argument(NamedTuple):
    """One that the generated function takes: a value for each element, one for each slice, or a number."""

    role: Literal["element", "slice", "float", "int"]
    array: Operand | None = None  # it has the frame's rank, and broadcasts to it
    counted: tuple[int, ...] = ()  # with no array, it is the row-major index over these axes
    held: bool = False  # it stays in registers


class Inputs:
    """All goes by places among the arguments. The first is an array, which paths.metal knows as `x`."""

    def __init__(
        self, arguments: Sequence[Argument], shape: tuple[int, ...], launch: Launch, bundles: list[list[int]]
    ) -> None:
        self._arguments, self._launch, self._bundles = arguments, launch, bundles
        self._shapes = {place: each.array.shape for place, each in enumerate(arguments) if each.array}
        self._bundle_of = {member: number for number, bundle in enumerate(bundles) for member in bundle}
        self._loose = [
            (place, broadcaster(own, on_device(shape)))
            for place, own in self._shapes.items()
            if place not in self._bundle_of
        ]
        numbers = {role: [n for n, each in enumerate(arguments) if each.role == role] for role in _NUMBERS}
        self._numbers = {role: places for role, places in numbers.items() if places}
        for place, each in enumerate(arguments):
            if each.role not in _NUMBERS and not each.array:
                self._shapes[place] = tuple(size if a in each.counted else 1 for a, size in enumerate(shape))
        padding = (1,) * (len(launch.shape) - len(shape))
        self._shapes = {place: padding + own for place, own in self._shapes.items()}
        self._tabled = [n for n in self._shapes if n in self._bundle_of or not arguments[n].array]

    @property
    def names(self) -> tuple[str, ...]:
        """Of what `arrays` gives."""
        return (
            *(_name(place) for place, _ in self._loose),
            *(f"bundle{number}" for number in range(len(self._bundles))),
            *(f"{role}s" for role in self._numbers),
            *["table"] * bool(self._tabled),
        )

    def arrays(self, values: Sequence[Any]) -> list[mx.array]:
        arrays = [view(values[place]) if view else values[place] for place, view in self._loose]
        for bundle in self._bundles:
            arrays.append(in_device_memory(joined([values[place] for place in bundle])))
        for role, places in self._numbers.items():
            packed = struct.pack(_NUMBERS[role] * len(places), *[values[place] for place in places])
            arrays.append(_numbers(role, packed))
        return [*arrays, self._table] if self._tabled else arrays

    @cached_property
    def _table(self) -> mx.array:
        """A column for each index and each member of a bundle: where it starts, and then its strides."""
        columns = []
        for place in self._tabled:
            bundle = self._bundles[self._bundle_of[place]] if place in self._bundle_of else [place]
            start = sum(math.prod(self._shapes[member]) for member in bundle[: bundle.index(place)])
            shape = self._shapes[place]
            columns.append([start, *(math.prod(shape[a + 1 :]) * (size > 1) for a, size in enumerate(shape))])
        rows = [value for row in zip(*columns, strict=True) for value in row]
        return in_device_memory(mx.array(rows, mx.int64))

    def opened(self, place: int) -> str:
        role, array, _, held = self._arguments[place]
        if role in _NUMBERS:
            return f"{role}s[{self._numbers[role].index(place)}]"
        data, strides = _name(place), self.strides(place)
        start = f"launch.kept.offset({strides}, place.kept)"
        if array is None:
            return start if role == "slice" else f"Counter{{{strides}, {start}}}"
        if place in self._bundle_of:
            pointer = f"const device {metal_type(array.dtype)}*"
            bundle = f"reinterpret_cast<{pointer}>(bundle{self._bundle_of[place]})"
            data = f"({bundle} + table[{self._tabled.index(place)}])"
        if role == "slice":
            return f"{data}[{start}]"
        reader = f"reader<{'Walk' if self.may_be_flat(place) else 'Strided'}>({data}, {strides}, place)"
        return f"hold<{self._launch.slots}>(Walk{{}}, {reader}, place)" if held else reader

    def strides(self, place: int) -> str:
        if place not in self._tabled:
            return f"{_name(place)}_strides"
        return f"Tabled{{table + {len(self._tabled) + self._tabled.index(place)}, {len(self._tabled)}}}"

    def may_be_flat(self, place: int) -> bool:
        """An array that is broadcast along a reduced axis cannot be, and does not hold the others back."""
        launch, array = self._launch, self._arguments[place].array
        is_along = array is not None and self._arguments[place].role == "element"
        return is_along and all(self._shapes[place][axis] == launch.shape[axis] for axis in launch.axes)


def _name(place: int) -> str:
    return f"input{place}" if place else "x"


def in_device_memory(array: mx.array) -> mx.array:
    shape = on_device(array.shape)
    return array if shape == array.shape else mx.broadcast_to(array, shape)


@lru_cache(maxsize=1024)
def _numbers(role: str, packed: bytes) -> mx.array:
    """They are looked up by their bytes, which tell 0.0 from -0.0."""
    numbers = [number for (number,) in struct.iter_unpack(_NUMBERS[role], packed)]
    return mx.array(numbers, mx.float32 if role == "float" else mx.int64)

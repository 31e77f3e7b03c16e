"""The kernels of a pass of `ft.fuse`: each opens the operands, and calls a generated function on them."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import mlx.core as mx

from .bundles import MOST_BUFFERS, bundled, joined, unsigned
from .kernel import Source, assembled, flat_walk
from .launch import LAUNCH_INPUTS, Launch, Tiling
from .ops import metal_type
from .pipeline import Dispatch, Operand, broadcaster, launch_over, on_device
from .sources import body

# Beside the arrays, a kernel may take a table of strides, floats, integers, and a split's states in and out.
_ROOM = MOST_BUFFERS - len(LAUNCH_INPUTS) - 5


class Argument(NamedTuple):
    """One that the generated function takes: a value for each element, one for each slice, or a number."""

    role: Literal["element", "slice", "float", "int"]
    array: Operand | None = None  # it has x's rank, and broadcasts to x
    counted: tuple[int, ...] = ()  # with no array, it is the row-major index over these axes
    held: bool = False  # a resident kernel keeps it in registers


class Generated(NamedTuple):
    """The function `fused_pass` of one kernel."""

    source: str
    results: tuple[int, ...]  # those of the pass that it writes
    visits: bool  # whether it goes through the elements
    widest: tuple[str, int] | None  # the monoid that needs the most scratch, and its words
    hands_on: tuple[int, int] | None  # in a split: the words of each slice, and of each part


class FusedPipeline:
    """A pass over `axes` of a frame, which has x's shape and is not empty. Making one compiles nothing.

    It runs on a value for each argument that is an array or a number. The first is an array with a value for
    each element, or else x comes before them all. So do the first `elementwise` results have x's shape.
    """

    def __init__(
        self,
        functions: Sequence[Generated],
        x: Operand,
        axes: tuple[int, ...],
        arguments: Sequence[Argument],
        results: Sequence[Operand],
        elementwise: int,
        variant: str,
        tiling: Tiling,
    ) -> None:
        self._functions, self._arguments, self._results = functions, arguments, results
        self._axes, self._elementwise, self._variant = axes, elementwise, variant
        self._shape, self._launch = x.shape, launch_over(x.shape, axes, tiling)

        given = [each for each in arguments if each.array or each.role in ("float", "int")]
        self._anchored = not any(each.role == "element" for each in given)
        given = [Argument("element", x)] * self._anchored + given
        self._arrays = [each.array for each in given if each.array]
        large = sum(each.role == "element" for each in given)
        kinds = [(place < elementwise, each.dtype.size) for place, each in enumerate(results)]
        self._bundles = bundled(self._arrays, large, kinds, _ROOM)

        self._floats, self._integers = (
            [place for place, each in enumerate(given) if each.role == role] for role in ("float", "int")
        )
        places = [place for place, each in enumerate(given) if each.array]
        members = {member for bundle in self._bundles.inputs for member in bundle}
        self._loose = [number for number in range(len(places)) if number not in members]
        self._views = [
            (places[number], broadcaster(self._arrays[number].shape, on_device(x.shape)))
            for number in self._loose
        ]
        self._joins = [[places[member] for member in bundle] for bundle in self._bundles.inputs]

    @property
    def kernels(self) -> tuple[str, ...]:
        bodies = ("partial" if each.hands_on else self._variant for each in self._functions)
        return tuple(f"fused_{each}_{self._launch.tiling.walk}" for each in bodies)

    @property
    def partial_words(self) -> int:
        return max(map(self._words, self._functions))

    def run(self, values: Sequence[Any]) -> list[mx.array]:
        """Adds the kernels to the graph, on the current stream."""
        inputs = [view(values[place]) if view else values[place] for place, view in self._views]
        for places in self._joins:
            inputs.append(_in_device_memory(joined([values[place] for place in places])))
        if self._floats:
            inputs.append(_packed("d", [values[place] for place in self._floats]))
        if self._integers:
            inputs.append(_packed("q", [values[place] for place in self._integers]))
        if len(self._functions) == 1 and not self._bundles.results:
            return self._dispatches[0].run(inputs)

        results: dict[int, mx.array] = {}
        states: list[mx.array] = []
        for function, dispatch in zip(self._functions, self._dispatches, strict=True):
            outputs = dispatch.run(inputs + states)
            states = [_in_device_memory(outputs.pop())] if function.hands_on else []
            for members, output in zip(self._outputs(function), outputs, strict=True):
                if len(members) == 1:
                    results[members[0]] = output
                else:
                    results |= {n: output[at].view(self._results[n].dtype) for at, n in enumerate(members)}
        return [results[place] for place in range(len(results))]

    def _words(self, function: Generated) -> int:
        whole, of_part = function.hands_on or (0, 0)
        return self._launch.kept_count * (whole + self._launch.parts * of_part)

    def _outputs(self, function: Generated) -> list[list[int]]:
        """The results in each array that a kernel writes."""
        shared = {member: bundle for bundle in self._bundles.results for member in bundle}
        return [members for n in function.results if (members := shared.get(n, [n]))[0] == n]

    @cached_property
    def _columns(self) -> dict[int, list[int]]:
        """Of the table, by argument: where it starts in its bundle, and its stride along each axis."""
        starts: dict[int, int] = {}
        for bundle in self._bundles.inputs:
            sizes = [math.prod(self._arrays[member].shape) for member in bundle]
            starts |= {member: sum(sizes[:at]) for at, member in enumerate(bundle)}
        columns = {}
        for place, (argument, number) in enumerate(self._numbered()):
            if argument.counted or number in starts:
                counted = [size if axis in argument.counted else 1 for axis, size in enumerate(self._shape)]
                shape = argument.array.shape if argument.array else tuple(counted)
                shape = (1,) * (len(self._launch.shape) - len(shape)) + shape
                strides = (math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))
                columns[place] = [starts.get(number, 0), *strides]
        return columns

    def _numbered(self) -> Iterator[tuple[Argument, int]]:
        """Each argument with its place among the arrays, or -1."""
        number = int(self._anchored)
        for argument in self._arguments:
            yield argument, number if argument.array else -1
            number += bool(argument.array)

    def _opened_inputs(self) -> tuple[list[str], list[str]]:
        """The arguments in Metal, and the strides that the flat path reads by."""
        columns, opened, flat = list(self._columns), [], []
        bundle_of = {member: at for at, bundle in enumerate(self._bundles.inputs) for member in bundle}
        for place, (argument, number) in enumerate(self._numbered()):
            role, array = argument.role, argument.array
            if role in ("float", "int"):
                opened.append(f"{role}s[{sum(each.role == role for each in self._arguments[:place])}]")
                continue
            data, strides = _name(number), f"{_name(number)}_strides"
            if place in columns:
                strides = f"Tabled{{table + {len(columns) + columns.index(place)}, {len(columns)}}}"
            elif array is None:  # an index over no axis
                opened.append("0")
                continue
            start = f"launch.kept.offset({strides}, place.kept)"
            if array is None:
                opened.append(start if role == "slice" else f"Counter{{{strides}, {start}}}")
                continue
            if number in bundle_of:
                pointer = f"const device {metal_type(array.dtype)}*"
                bundle = f"reinterpret_cast<{pointer}>(bundle{bundle_of[number]})"
                data = f"({bundle} + table[{columns.index(place)}])"
            if role == "slice":
                opened.append(f"{data}[{start}]")
            elif any(array.shape[axis] < self._shape[axis] for axis in self._axes):
                # Its reduced axes cannot merge, which need not keep the others from the flat path.
                opened.append(f"reader<Strided>({data}, {strides}, place)")
            else:
                reader = f"reader<Walk>({data}, {strides}, place)"
                holds = argument.held and self._variant == "resident"
                opened.append(f"hold<{self._launch.slots}>(Walk{{}}, {reader}, place)" if holds else reader)
                flat.append(strides)
        return opened, flat

    def _opened_results(self, function: Generated) -> list[str]:
        opened = {}
        for output, members in enumerate(self._outputs(function)):
            for at, result in enumerate(members):
                data, is_large = f"result{output}", result < self._elementwise
                if len(members) > 1:
                    count = "uint64_t(launch.kept_count)" + " * launch.reduced_count" * is_large
                    pointer = f"device {metal_type(self._results[result].dtype)}*"
                    data = f"reinterpret_cast<{pointer}>({data}) + {at} * {count}"
                opened[result] = f"writer<Walk>({data}, place)" if is_large else data
        return [opened[result] for result in function.results]

    def _source(self, name: str, function: Generated, takes_states: bool) -> Source:
        opened, flat = self._opened_inputs()
        flat += ["RowMajor{}"] * any(result < self._elementwise for result in function.results)
        states_in, states_out = ["earlier"] * takes_states, ["later"] * bool(function.hands_on)
        monoid, state_words = function.widest or ("", 0)
        arguments = "place", *["scratch"] * bool(monoid), *opened, *self._opened_results(function)
        words = {
            "BODY": "fused.metal",
            "EVERY_OPERAND_FITS": " && ".join(f"Flat::fits(launch, {each})" for each in flat) or "true",
            "ARGUMENTS": ", ".join((*arguments, *states_in, *states_out)),
            "HELD": str(self._variant == "resident").lower(),
            "FOLDS": bool(monoid),
            "STATE_WORDS": state_words,
        }
        inputs = (
            *map(_name, self._loose),
            *(f"bundle{at}" for at in range(len(self._joins))),
            *["floats"] * bool(self._floats),
            *["ints"] * bool(self._integers),
            *states_in,
            *["table"] * bool(self._columns),
        )
        outputs = *(f"result{at}" for at in range(len(self._outputs(function)))), *states_out
        walk, index_type = self._launch.tiling.walk, self._launch.index_type
        return _source(name, inputs, outputs, tuple(words.items()), walk, monoid, function.source, index_type)

    @cached_property
    def _dispatches(self) -> list[Dispatch]:
        launch, dispatches = self._launch, list[Dispatch]()
        rows = [value for row in zip(*self._columns.values(), strict=True) for value in row]
        table = [_in_device_memory(mx.array(rows, mx.int64))] if rows else []
        for name, function in zip(self.kernels, self._functions, strict=True):
            outputs = [
                Operand((len(members), *first.shape), unsigned(first.dtype)) if len(members) > 1 else first
                for members in self._outputs(function)
                for first in [self._results[members[0]]]
            ]
            outputs += [Operand((self._words(function),), mx.uint32)] * bool(function.hands_on)
            # It merges with the same lanes whether or not it also visits, so the order is the same too.
            own = Launch(launch.shape, launch.axes, launch.tiling, merges=not function.visits)
            dispatches.append(
                Dispatch(
                    self._source(name, function, takes_states=bool(dispatches)),
                    table + own.arguments(),
                    [each.shape for each in outputs],
                    [each.dtype for each in outputs],
                    own.grid,
                    (launch.tiling.threads, 1, 1),
                )
            )
        return dispatches


def _name(number: int) -> str:
    """paths.metal turns the threads to follow `x`."""
    return f"input{number}" if number else "x"


@lru_cache(maxsize=1024)
def _source(
    name: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    words: tuple[tuple[str, object], ...],
    walk: Any,
    monoid: str,
    function: str,
    index_type: str,
) -> Source:
    """A new shape seldom has new source."""
    types = {"Flat": flat_walk(walk, 1), "Monoid": monoid}
    return assembled(name, inputs, outputs, body("paths.metal", dict(words)), types, function, index_type)


def _in_device_memory(array: mx.array) -> mx.array:
    shape = on_device(array.shape)
    return array if shape == array.shape else mx.broadcast_to(array, shape)


def _packed(code: str, numbers: list[Any]) -> mx.array:
    """They are looked up by their bytes, which tell 0.0 from -0.0."""
    return _unpacked(code, struct.pack(code * len(numbers), *numbers))


@lru_cache(maxsize=1024)
def _unpacked(code: str, packed: bytes) -> mx.array:
    numbers = [number for (number,) in struct.iter_unpack(code, packed)]
    return mx.array(numbers, mx.float32 if code == "d" else mx.int64)

"""The kernels of a pass of `ft.fuse`: each opens the operands, and calls a generated function on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import mlx.core as mx

from .bundles import MOST_BUFFERS, bundled, unsigned
from .fused_inputs import Argument, Inputs, in_device_memory
from .kernel import Source, assembled, flat_walk
from .launch import LAUNCH_INPUTS, Tiling, Walk
from .ops import metal_type
from .pipeline import Dispatch, Operand, launch_over
from .sources import body

# Beside the arrays, a kernel may take a table of strides, floats, integers, and a split's states in and out.
_ROOM = MOST_BUFFERS - len(LAUNCH_INPUTS) - 5


class Generated(NamedTuple):
    """The function `fused_pass` of one kernel."""

    source: str
    results: tuple[int, ...]  # those of the pass that it writes
    visits: bool  # whether it goes through the elements
    widest: tuple[str, int] | None  # the monoid that needs the most scratch, and its words
    hands_on: tuple[int, int] | None  # in a split: the words of each slice, and of each part


class FusedPipeline:
    """A pass over `axes` of a frame, which has x's shape and is not empty. Making one compiles nothing.

    The first `elementwise` results have that shape too, and the others a value for each slice.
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
        # Threads follow the strides of the first array. Where there is none, x goes before the arguments.
        self.takes_x = not any(each.array and each.role == "element" for each in arguments)
        given = [*[Argument("element", x)] * self.takes_x, *arguments]
        small, large = (
            {place: each.array for place, each in enumerate(given) if each.array and each.role == role}
            for role in ("slice", "element")
        )
        kinds = [(place < elementwise, each.dtype.size) for place, each in enumerate(results)]
        bundles = bundled(large, small, kinds, _ROOM)
        shared = {member: bundle for bundle in bundles.results for member in bundle}

        self._launch = launch_over(x.shape, axes, tiling)
        self._inputs = Inputs(given, x.shape, self._launch, bundles.inputs)
        self._functions, self._places = functions, range(self.takes_x, len(given))
        self._results, self._elementwise, self._variant = results, elementwise, variant
        self._is_plain = len(functions) == 1 and not shared
        # For each kernel, the results in each array that it writes.
        self._outputs = [
            [members for n in each.results if (members := shared.get(n, [n]))[0] == n] for each in functions
        ]

    @property
    def kernels(self) -> tuple[str, ...]:
        bodies = ("partial" if each.hands_on else self._variant for each in self._functions)
        return tuple(f"fused_{each}_{self._launch.tiling.walk}" for each in bodies)

    @property
    def partial_words(self) -> int:
        return max(map(self._words, self._functions))

    def run(self, values: Sequence[Any]) -> list[mx.array]:
        """Adds the kernels to the graph. `values` has any x, and then one for each argument, read or not."""
        inputs = self._inputs.arrays(values)
        if self._is_plain:
            return self._dispatches[0].run(inputs)
        results: dict[int, mx.array] = {}
        states: list[mx.array] = []
        for function, outputs, dispatch in zip(self._functions, self._outputs, self._dispatches, strict=True):
            arrays = dispatch.run(inputs + states)
            states = [in_device_memory(arrays.pop())] if function.hands_on else []
            for members, array in zip(outputs, arrays, strict=True):
                for at, n in enumerate(members):
                    results[n] = array[at].view(self._results[n].dtype) if len(members) > 1 else array
        return [results[place] for place in range(len(results))]

    def _words(self, function: Generated) -> int:
        whole, of_part = function.hands_on or (0, 0)
        return self._launch.kept_count * (whole + self._launch.parts * of_part)

    def _opened_results(self, outputs: list[list[int]]) -> list[str]:
        opened = {}
        for output, members in enumerate(outputs):
            for at, result in enumerate(members):
                data, is_large = f"result{output}", result < self._elementwise
                if len(members) > 1:
                    count = "uint64_t(launch.kept_count)" + " * launch.reduced_count" * is_large
                    pointer = f"device {metal_type(self._results[result].dtype)}*"
                    data = f"reinterpret_cast<{pointer}>({data}) + {at} * {count}"
                opened[result] = f"writer<Walk>({data}, place)" if is_large else data
        return [opened[result] for result in sorted(opened)]

    def _source(self, number: int) -> Source:
        function, outputs, inputs = self._functions[number], self._outputs[number], self._inputs
        flat = [inputs.strides(place) for place in self._places if inputs.may_be_flat(place)]
        flat += ["RowMajor{}"] * any(result < self._elementwise for result in function.results)
        states_in, states_out = ["earlier"] * (number > 0), ["later"] * bool(function.hands_on)
        monoid, state_words = function.widest or ("", 0)
        arguments = ["place", *["scratch"] * bool(monoid), *map(inputs.opened, self._places)]
        words = {
            "BODY": "fused.metal",
            "EVERY_OPERAND_FITS": " && ".join(f"Flat::fits(launch, {each})" for each in flat) or "true",
            "ARGUMENTS": ", ".join(arguments + self._opened_results(outputs) + states_in + states_out),
            "HELD": str(self._variant == "resident").lower(),
            "FOLDS": bool(monoid),
            "STATE_WORDS": state_words,
        }
        return _assembled(
            self.kernels[number],
            (*inputs.names, *states_in),
            (*(f"result{output}" for output in range(len(outputs))), *states_out),
            tuple(words.items()),
            self._launch.tiling.walk,
            monoid,
            function.source,
            self._launch.index_type,
        )

    @cached_property
    def _dispatches(self) -> list[Dispatch]:
        dispatches = []
        for number, function in enumerate(self._functions):
            shapes, dtypes = [], []
            for members in self._outputs[number]:
                shape, dtype = self._results[members[0]]
                shapes.append((len(members), *shape) if len(members) > 1 else shape)
                dtypes.append(unsigned(dtype) if len(members) > 1 else dtype)
            if function.hands_on:
                shapes.append((self._words(function),))
                dtypes.append(mx.uint32)
            # It merges with the same lanes whether or not it also visits, so the order is the same too.
            launch = replace(self._launch, merges=not function.visits)
            sizes = launch.grid, (launch.tiling.threads, 1, 1)
            dispatches.append(Dispatch(self._source(number), launch.arguments(), shapes, dtypes, *sizes))
        return dispatches


@lru_cache(maxsize=1024)
def _assembled(
    name: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    words: tuple[tuple[str, object], ...],
    walk: Walk,
    monoid: str,
    function: str,
    index_type: str,
) -> Source:
    """A new shape seldom has new source."""
    types = {"Flat": flat_walk(walk, 1), "Monoid": monoid}
    return assembled(name, inputs, outputs, body("paths.metal", dict(words)), types, function, index_type)

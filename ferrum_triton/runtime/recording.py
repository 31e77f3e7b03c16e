"""Runs an op's steps once, on stand-ins, and makes what they launch into a routine."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..arrays.formulas import Formula, unchanged
from ..backends.interface import Launches, Result, Routine, Step
from ..core.call import ArrayInfo, Arrays, Axes, Call
from ..core.dtypes import DType, wide
from ..core.operands import Operand, X
from ..core.plan import result_layouts
from ..core.primitive import Primitive
from ..trace.fused.program import Program
from . import checks
from .launches import Launch, decide
from .op import Op
from .stand_ins import ArrayStandIn, NumberStandIn, stand_in
from .sweeps import may_carry_totals, run_program


class Recording:
    """`Steps` that decide each launch, and run none. `values` stand for those that the routine will take."""

    def __init__(
        self, described: Sequence[Any], invariant: bool, in_place: bool = False, refused: bool = False
    ) -> None:
        self.values = [stand_in(slot, each) for slot, each in enumerate(described)]
        self.launches: list[Launch] = []
        self._operands: list[dict[str, Any]] = []  # of each launch
        self._refused = refused
        self._slots, self._invariant, self._in_place = len(described), invariant, in_place

    def launch(
        self,
        primitive: Primitive,
        axes: Axes,
        keepdims: bool = True,
        dtype: str | None = None,
        **operands: Any,
    ) -> Arrays:
        op = Op(primitive)
        described = [getattr(value, "described", value) for value in op.values(operands)]
        args = checks.check(op, described, axes, keepdims, dtype)
        arrays = {name: each for name, each in args.operands.items() if isinstance(each, ArrayInfo)}
        given = {name: value for name, value in operands.items() if value is not None}
        numbers, in_place = frozenset(given.keys() - arrays.keys()), self._in_place and "out" in arrays
        call = Call(
            primitive, arrays, args.axes, args.result_dtype, keepdims, numbers, in_place, self._invariant
        )
        self.launches.append(decide(call, self._refused))
        self._operands.append(given)

        typed = zip(call.result_dtypes, result_layouts(call), strict=True)
        results = [ArrayInfo(call.x.framework, call.x.device, each, *layout) for each, layout in typed]
        first, self._slots = self._slots, self._slots + len(results)
        return tuple(ArrayStandIn.of(slot, result) for slot, result in enumerate(results, first))

    def formula(self, formula: Formula, *values: Any, dtypes: Sequence[DType]) -> Arrays:
        described = [getattr(value, "described", value) for value in values]
        primitive = _primitive_of(formula, tuple(map(type, described)), tuple(dtypes))
        floats = wide(*(each.dtype for each in described if isinstance(each, ArrayInfo)), *dtypes)
        operands = {operand.name: value for operand, value in zip(primitive.operands, values, strict=True)}
        return self.launch(primitive, (), True, floats.name, **operands)

    def fuse(self, program: Program, values: Sequence[Any]) -> Arrays:
        return run_program(self, program, values, may_carry_totals(values[0].described, self._invariant))

    def dtype(self, array: ArrayStandIn) -> DType:
        return array.described.dtype

    def cast(self, array: Any, dtype: DType) -> Any:
        return array if self.dtype(array) is dtype else self.formula(unchanged, array, dtypes=[dtype])[0]

    def dense(self, array: Any, dtype: DType) -> Any:
        if checks.is_row_major(array.described):
            return self.cast(array, dtype)
        return self.formula(unchanged, array, dtypes=[dtype])[0]

    def broadcast(self, array: ArrayStandIn, shape: Sequence[int]) -> ArrayStandIn:
        return array.broadcast(shape)

    def routine(self, results: Sequence[ArrayStandIn]) -> Routine:
        if not self.launches or not all(each.backend == "triton" and each.plan for each in self.launches):
            return self._in_turn(results)
        launches, sizes = self.linked(results)
        return launches.routine(sizes, self.launches[0].call.x.device)

    def linked(self, results: Sequence[ArrayStandIn]) -> tuple[Launches, Any]:
        """On Triton. To a kernel a view is only other strides, so none is made but those of the results."""
        from ..backends.triton.link import link

        steps = [
            Step(launch.program, {name: each.slot for name, each in given.items()}, constants)
            for launch, (given, constants) in zip(self.launches, map(_split, self._operands), strict=True)
        ]
        views = [Result(each.slot, each.shape, each.described.strides, each.is_broadcast) for each in results]
        return link(steps, len(self.values), views)

    def _in_turn(self, results: Sequence[ArrayStandIn]) -> Routine:
        steps = [
            (launch.program, [(name, *_view_of(each)) for name, each in given.items()], constants)
            for launch, (given, constants) in zip(self.launches, map(_split, self._operands), strict=True)
        ]
        views = list(map(_view_of, results))

        def run(values: Sequence[Any]) -> Arrays:
            slots = list(values)
            for program, given, constants in steps:
                operands = constants.copy()
                for name, slot, view in given:
                    operands[name] = view(slots[slot]) if view else slots[slot]
                slots += program(operands)
            return _viewed(slots, views)

        return run


def _split(operands: dict[str, Any]) -> tuple[dict[str, Any], dict[str, float]]:
    """The stand-ins, and the constants."""
    given = {name: each for name, each in operands.items() if isinstance(each, (ArrayStandIn, NumberStandIn))}
    return given, {name: each for name, each in operands.items() if name not in given}


def _view_of(value: ArrayStandIn | NumberStandIn) -> tuple[int, Any]:
    return value.slot, value.viewer() if isinstance(value, ArrayStandIn) else None


def _viewed(arrays: Sequence[Any], views: Sequence[tuple[int, Any]]) -> Arrays:
    return tuple([view(arrays[place]) if view else arrays[place] for place, view in views])


@functools.cache
def _primitive_of(formula: Formula, types: tuple[type, ...], dtypes: tuple[DType, ...]) -> Primitive:
    """A reduction over no axes, of which the first value is x."""
    others = (
        Operand(f"value{place}", "element")
        if kind is ArrayInfo
        else Operand(f"value{place}", "number", "real" if kind is float else "integer")
        for place, kind in enumerate(types[1:], 1)
    )
    return Primitive(
        "formula",
        "identity",
        "none",
        "value",
        "real",
        math.nan,
        "formula",
        (X, *others),
        dtypes,
        formula=formula,
    )

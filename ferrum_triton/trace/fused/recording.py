"""Runs a user's function on stand-ins, and says where in it anything went wrong."""

import traceback
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from ...core.dtypes import DTYPES, FLOAT32, FLOAT64, UINT64
from ..graph import Step
from ..tracer import Traced
from .program import NUMBER, Labels, Program, ProgramBuilder, squeezed
from .signature import CONSTANT, Read, Signature, answered
from .type_names import TypeName, promoted
from .values import SizeNeeded, Trace, Value

MAX_ARRAYS = 8

_PACKAGE = str(Path(__file__).parents[2])

_by_serial: "weakref.WeakValueDictionary[str, Recordings]" = weakref.WeakValueDictionary()


class Recorded(NamedTuple):
    program: Program
    arrays: tuple[int, ...]  # the places of the program's arguments among the function's
    numbers: tuple[int, ...]
    order: tuple[int, ...] | None  # of the function's results among the program's; None for a bare one
    must_have_elements: tuple[tuple[int, str], ...]  # as in `Trace`
    reads_sizes: bool

    def values(self, given: Sequence[Any]) -> list[Any]:
        values = [*map(given.__getitem__, self.arrays)]
        for place in self.numbers:
            values.append(float(given[place]))
        return values

    def arranged(self, results: Sequence[Any]) -> Any:
        return results[0] if self.order is None else tuple([results[place] for place in self.order])

    def check_sizes(self, sizes: Sequence[Any]) -> None:
        for label, name in self.must_have_elements:
            if type(sizes[label]) is int and sizes[label] == 0:
                raise ValueError(f"{name} of an empty axis has no value; the reduced axes need an element")


class Recordings:
    """A function's traces. A serial names them, for callers that can hold only plain constants."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.serial = function, uuid.uuid4().hex
        self._found: dict[str, Recorded | Labels] = {}
        _by_serial[self.serial] = self

    @staticmethod
    def named(serial: str) -> "Recordings":
        return _by_serial[serial]

    def lookup(self, signature: Signature, read: Read) -> Recorded | Labels:
        """Or the labels of the sizes that the trace must first know about."""
        key = repr((signature, read))  # in which True, 1 and 1.0 differ
        if key not in self._found:
            self._found[key] = _record(self.function, signature, dict(read))
        return self._found[key]

    def for_sizes(self, signature: Signature, sizes: Sequence[Any]) -> Recorded:
        found, sizes = answered(self.lookup, signature, sizes, bool)
        recorded: Recorded = found
        recorded.check_sizes(sizes)
        return recorded


def _record(
    function: Callable[..., Any], signature: Signature, sizes: Mapping[int, int]
) -> Recorded | Labels:
    kinds, keywords = signature
    for kind, _ in kinds:
        if kind not in (*DTYPES, NUMBER, CONSTANT):
            raise TypeError(f"an array has dtype {kind}; the accepted dtypes are {', '.join(DTYPES)}")
    arrays = tuple(place for place, (kind, _) in enumerate(kinds) if kind in DTYPES)
    numbers = tuple(place for place, (kind, _) in enumerate(kinds) if kind == NUMBER)
    dtypes = [DTYPES[kinds[place][0]] for place in arrays]
    if not 0 < len(arrays) <= MAX_ARRAYS:
        raise TypeError(f"a fused function takes from 1 to {MAX_ARRAYS} arrays; got {len(arrays)}")
    if UINT64 in dtypes:
        raise TypeError(
            "a fused function computes on int64, which cannot hold uint64; convert that array first"
        )

    trace = Trace(ProgramBuilder(), sizes, promoted(*[each for each in dtypes if each.is_float] or [FLOAT32]))
    trace.operations, folds = 0, list[tuple[Any, ...]]()
    trace.on_fold = lambda *fold: folds.append((*fold, _users_line(traceback.walk_stack(None))))
    given = [TypeName(each) if isinstance(each, str) and each in DTYPES else each for _, each in kinds]
    for place in arrays + numbers:
        given[place] = Value.argument(trace, *kinds[place])
    try:
        returned = call_with(function, given, keywords)
        results = _results(trace, returned)
        unreduced = _unreduced(trace.builder.steps)
        _check_axes([fold[1:] for fold in folds if fold[0] in unreduced])
    except SizeNeeded as needed:
        return needed.args
    except Exception as error:
        _name_the_line(error)
        raise

    order = sorted(range(len(results)), key=lambda place: results[place].kind != "float")
    floats = FLOAT64 if trace.names_float64 or FLOAT64 in dtypes else FLOAT32
    program = trace.builder.program([_stored(results[place]) for place in order], floats.name)
    places = tuple(map(order.index, range(len(order)))) if isinstance(returned, (tuple, list)) else None
    return Recorded(program, arrays, numbers, places, tuple(trace.must_have_elements.items()), bool(sizes))


def call_with(function: Callable[..., Any], given: Sequence[Any], keywords: Sequence[str]) -> Any:
    positional = len(given) - len(keywords)
    return function(*given[:positional], **dict(zip(keywords, given[positional:], strict=True)))


def _results(trace: Trace, returned: Any) -> list[Value]:
    items = returned if isinstance(returned, (tuple, list)) else [returned]
    for item in items or [returned]:
        if not isinstance(item, Traced) and not hasattr(item, "ndim"):
            raise TypeError(f"a fused function returns an array or a flat tuple of arrays; got {item!r}")
    return [trace.value(item) for item in items]


def _stored(result: Value) -> tuple[int, str]:
    """A store rounds to its type anyway."""
    is_rounded = result.kind == "float" and (result.step.op, result.step.value) == (
        "cast",
        result.result_type.name,
    )
    return result.step.operands[0] if is_rounded else result.number, result.result_type.name


def _unreduced(steps: Sequence[Step]) -> set[int]:
    """Those that an argument reaches with no reduction on the way."""
    found: set[int] = set()
    for number, step in enumerate(steps):
        if step.op == "argument" or (step.op != "reduce" and not found.isdisjoint(step.operands)):
            found.add(number)
    return found


def _check_axes(folds: Sequence[tuple[Labels, tuple[int, ...], str]]) -> None:
    """Axes of length 1 do not count, so a batch of one passes if a larger batch does."""
    largest = max((len(squeezed(shape)) for shape, _, _ in folds), default=0)
    first: dict[Labels, tuple[list[bool], tuple[int, ...], str]] = {}
    for shape, axes, line in folds:
        reduces = [axis in axes for axis, label in enumerate(shape, -len(shape)) if label != 1]
        if len(reduces) == largest and any(reduces):
            earlier = first.setdefault(squeezed(shape), (reduces, axes, line))
            if earlier[0] != reduces:
                raise ValueError(
                    "a fused function reduces its full-size values over one set of axes, and here are two:"
                    f"\n  axes {earlier[1]} at {earlier[2]}\n  axes {axes} at {line}\n"
                    "Reduce the first one's result further instead, or write two fused functions"
                )


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost that is neither ours nor a framework's."""
    for frame, number in frames:
        module = frame.f_globals.get("__name__", "").partition(".")[0]
        if not frame.f_code.co_filename.startswith(_PACKAGE) and module not in ("torch", "numpy", "mlx"):
            where = traceback.FrameSummary(frame.f_code.co_filename, number, "")
            return f"{where.filename}, line {number}" + (f": {where.line}" if where.line else "")
    return ""


def _name_the_line(error: Exception) -> None:
    line = _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    if line and len(error.args) == 1 and isinstance(message := error.args[0], str):
        if Value.__name__ in message and not isinstance(
            error, NameError
        ):  # a framework has refused a stand-in
            message += (
                "\nA fused function computes with Python's operators, ft.math and ft's reductions, on the "
                "arrays that are passed to it as arguments."
            )
        elif TypeName.__name__ in message:
            message += "\nA traced array's dtype is a name. Compare it with ==, or give it to .astype."
        error.args = (f"{message}\n  at {line}",)

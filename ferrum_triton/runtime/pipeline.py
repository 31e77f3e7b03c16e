"""The one way down: check a call, record its steps, run the routine. All but the last is cached."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal

from ..arrays.adapters import framework_of
from ..backends.interface import Routine
from ..core import environment
from ..core.call import ArrayInfo, Arrays, Axes
from ..core.config import OVERRIDE
from ..core.primitive import Primitive
from . import checks, invariance
from .checked import Checked
from .invariance import REQUESTED
from .launches import Launch
from .op import Op
from .recording import Recording

Stage = Literal["evaluate", "forward", "backward"]

_CACHE_LIMIT = 4096

# Each is shown a routine as it is made, with its launches, and returns the routine to run instead.
OBSERVERS: list[Callable[["Prepared", Stage, Sequence[Launch], Routine], Routine]] = []

# Under FERRUM_AUTOTUNE, each is offered an op's pass over x that no table covers, with x itself. It returns
# False when this is no time to tune, and a later call may be.
TUNERS: list[Callable[[Op, Launch, Any], bool]] = []

_cache: dict[Hashable, Any] = {}
_launches: list[Launch] = []
_signatures: dict[type, Callable[[Any], Hashable]] = {float: type, int: type}


class Prepared(Checked):
    """A call with its routines, each of which is recorded when it is first needed.

    `evaluate` gives the results. `forward` gives them and then the state.
    """

    def __init__(self, op: Op, described: Any, invariant: bool, in_place: bool) -> None:
        super().__init__(op, described, invariant)
        self.in_place = in_place
        self.evaluate: Routine = functools.partial(self._run_first, "evaluate")
        self.forward: Routine = functools.partial(self._run_first, "forward")
        self.attached: dict[Hashable, Any] = {}  # whatever an integration builds once for each signature

    def record(self, stage: Stage) -> tuple[Recording, Arrays]:
        recording = Recording(list(self.described.operands.values()), self.invariant, self.in_place)
        args = self.arguments(recording.values)
        if stage == "evaluate" or self.is_empty:
            return recording, self.op.evaluate(recording, args)
        results, state = self.op.forward(recording, args)
        return recording, (*results, *state)

    def _run_first(self, stage: Stage, values: Sequence[Any]) -> Arrays:
        recording, results = self.record(stage)
        final = True
        if recording.launches[0].untuned and environment.switched_on("FERRUM_AUTOTUNE"):
            final = all(tune(self.op, recording.launches[0], values[0]) for tune in TUNERS)
            recording, results = self.record(stage)
        routine = self._finish(stage, recording, results)
        if final:
            setattr(self, stage, routine)
        return routine(values)

    def backward(self, saved: Sequence[Any], grads: Sequence[Any], numbers: Sequence[Any]) -> Arrays:
        """The gradients in `self.fused`. What was saved may have been moved or made again since."""
        arrays = (*saved, *grads)
        framework = framework_of(grads[0])
        key = (self, OVERRIDE.get(), environment.snapshot(), *map(framework.signature, arrays))
        routine = _cache.get(key)
        if routine is None:
            described = [framework.locate(array, "the gradient") for array in arrays]
            recording = Recording([*described, *numbers], self.invariant)
            values, count = recording.values, len(saved)
            tape = self.tape(values[:count], values[len(arrays) :])
            gradients = self.op.backward(recording, tape, tuple(values[count : len(arrays)]))
            routine = _remember(key, self._finish("backward", recording, gradients))
        results: Arrays = routine((*arrays, *numbers))
        return results

    def _finish(self, stage: Stage, recording: Recording, results: Arrays) -> Routine:
        _launches.extend(recording.launches)
        routine = recording.routine(results)
        for observer in OBSERVERS:
            routine = observer(self, stage, recording.launches, routine)
        return routine


def prepare(
    op: Op, values: Sequence[Any], axis: Any, keepdims: Any = False, dtype: object = None
) -> Prepared:
    """`values` are the op's operands, in its order. The arrays among them must have memory of their own."""
    if type(axis) is not int:
        axis = checks.axis_spec(axis)
    if type(keepdims) is not bool:
        keepdims = checks.flag("keepdims", keepdims)
    prepared: Prepared | None
    try:
        prepared = _cache.get(_key(op, values, axis, keepdims, dtype))
    except (KeyError, TypeError, RuntimeError, AttributeError):  # a new type of array, or a bad argument
        prepared = None
    if prepared is None:
        prepared = _prepare_anew(op, values, axis, keepdims, dtype)
    if op.takes_out and values[-1] is not None:
        checks.check_out_memory(op, values, prepared.in_place)
    return prepared


def _key(op: Op, values: Sequence[Any], axis: Any, keepdims: bool, dtype: object) -> Hashable:
    key = [op, axis, keepdims, type(dtype), dtype, OVERRIDE.get(), REQUESTED.get(), environment.snapshot()]
    for value in values:
        key.append(value if value is None else _signatures[type(value)](value))
    if op.takes_out and values[-1] is not None:
        key.append(_is_in_place(values))
    return tuple(key)


def _is_in_place(values: Sequence[Any]) -> bool:
    return framework_of(values[0]).same_view(values[0], values[-1])


def _prepare_anew(op: Op, values: Sequence[Any], axis: Any, keepdims: bool, dtype: object) -> Prepared:
    described = checks.describe(op, values, in_memory=True)
    args = checks.check(op, described, axis, keepdims, dtype)
    if has_out := op.takes_out and values[-1] is not None:
        checks.check_out_layout(described[-1])
    for value, each in zip(values, described, strict=True):
        if isinstance(each, ArrayInfo):
            _signatures[type(value)] = framework_of(value).signature
    prepared = Prepared(op, args, invariance.is_on(), has_out and _is_in_place(values))
    return _remember(_key(op, values, axis, keepdims, dtype), prepared)  # type: ignore[no-any-return]


def prepare_backward(op: Op, described: Sequence[Any], axes: Axes, keepdims: bool, dtype: object) -> Prepared:
    """For a backward whose forward left no `Prepared`, and perhaps no x."""
    facts = [each if isinstance(each, ArrayInfo) else type(each) for each in described]
    key = (op, axes, keepdims, dtype, invariance.is_on(), *facts)
    prepared: Prepared = _cache.get(key) or _remember(
        key, Prepared(op, checks.check(op, described, axes, keepdims, dtype), invariance.is_on(), False)
    )
    return prepared


def _remember(key: Hashable, value: Any) -> Any:
    if len(_cache) >= _CACHE_LIMIT:
        clear_cache()
    _cache[key] = value
    return value


def launch(
    primitive: Primitive, axes: Axes, keepdims: bool = True, dtype: object = None, **operands: Any
) -> Arrays:
    """`Steps.launch`, at once."""
    op = _op_of(primitive)
    values = op.values(operands)
    return prepare(op, values, axes, keepdims, dtype).evaluate(values)


_op_of = functools.lru_cache(maxsize=1024)(Op)


def decisions() -> list[Launch]:
    """Those made since the cache was last cleared."""
    return list(_launches)


def clear_cache() -> None:
    """Forgets every decision. Compiled kernels are kept."""
    _cache.clear()
    _launches.clear()

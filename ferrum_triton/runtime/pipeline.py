"""The one way down: check a call, record its steps, run the routine. All but the last is cached."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeVar

from ..arrays.adapters import framework_named, framework_of
from ..backends.interface import Routine
from ..backends.selection import runs_on_triton
from ..core import environment
from ..core.call import Array, ArrayInfo, Arrays, Axes
from ..core.config import OVERRIDE
from ..core.primitive import Primitive
from . import checks, invariance
from .arguments import Arguments
from .checked import Checked
from .family import Family, Recorder, or_planned_again, resized, sizes_of
from .fused import FusedOp
from .invariance import REQUESTED
from .launches import Launch
from .op import Op
from .recording import Recording

_Value = TypeVar("_Value")

Stage = Literal["evaluate", "forward", "backward"]

_CACHE_LIMIT = 4096
_OPTIONS = 8

# Each is shown a routine as it is made, with its launches, and returns the routine to run instead.
OBSERVERS: list[Callable[["Prepared", Stage, Sequence[Launch], Routine], Routine]] = []

# Under FERRUM_AUTOTUNE, each is offered an op's pass over x that no table covers, with x itself. It returns
# False when this is no time to tune, and a later call may be.
TUNERS: list[Callable[[Op, Launch, Any], bool]] = []

_cache: dict[Hashable, Any] = {}
_decided: list[Callable[[], tuple[Recording, Arrays]]] = []
_signatures: dict[type, Callable[[Any], Hashable]] = {float: type, int: type}


class Prepared(Checked):
    """A call with its routines, each of which is made when it is first needed."""

    def __init__(self, op: Op, described: Arguments, invariant: bool, in_place: bool = False) -> None:
        super().__init__(op, described, invariant)
        self.in_place, self._first = in_place, described
        self._signature = framework_named(described.x.framework).signature
        self._families: dict[Hashable, Family] = {}
        self.arrangements: dict[Hashable, Any] = {}  # of the gradients, by which of them autograd wants
        self._alike = {name: value for name, value in vars(self).items() if name != "described"}
        self.sizes: list[int] | None = None  # as `sizes_of` gives them, if it may use templates
        self.attached: dict[Hashable, Any] = {}  # whatever an integration builds once for each signature

    def resized(self, sizes: list[int]) -> "Prepared":
        """A call of our family. Its checks are among the branches that its templates hold it to."""
        other = object.__new__(Prepared)
        vars(other).update(self._alike, sizes=sizes)
        return other

    @functools.cached_property
    def described(self) -> Arguments:  # type: ignore[override]
        return self._check(resized(list(self._first.operands.values()), self.sizes or ()))

    def _check(self, described: Sequence[Any]) -> Arguments:
        return checks.check(self.op, described, self._first.axes, self._first.keepdims, self._first.dtype)

    def evaluate(self, values: Sequence[Any]) -> Arrays:
        """The results. The routine takes this method's place."""
        return self._make("evaluate", values[0])(values)

    def forward(self, values: Sequence[Any]) -> Arrays:
        """The results, and then the state. Likewise."""
        return self._make("forward", values[0])(values)

    def backward(self, saved: Sequence[Any], grads: Sequence[Any], numbers: Sequence[Any]) -> Arrays:
        """The gradients in `self.fused`. What was saved may have been moved or made again since."""
        arrays = (*saved, *grads)
        key = (self, OVERRIDE.get(), environment.snapshot(), *map(self._signature, arrays))
        routine: Routine = _cache.get(key) or _remember(key, self._make_backward(key, arrays, len(saved)))
        return routine((*arrays, *numbers))

    def record(
        self, stage: Stage, args: Arguments | None = None, refused: bool = False
    ) -> tuple[Recording, Arrays]:
        args = args or self.described
        recording = Recording(list(args.operands.values()), self.invariant, self.in_place, refused)
        args = args.with_operands(**dict(zip(self.op.names, recording.values, strict=True)))
        if stage == "evaluate" or self.is_empty:
            return recording, self.op.evaluate(recording, args)
        results, state = self.op.forward(recording, args)
        return recording, (*results, *state)

    def _record_backward(
        self, saved: int, described: Sequence[Any], refused: bool
    ) -> tuple[Recording, Arrays]:
        """`described` has our own operands, and then what was saved and the upstream gradients."""
        own, arrays = described[: len(self.op.names)], described[len(self.op.names) :]
        recording = Recording([*arrays, *self.numbers_of(own)], self.invariant, refused=refused)
        values, call = recording.values, Checked(self.op, self._check(own), self.invariant)
        tape = call.tape(values[:saved], values[len(arrays) :])
        return recording, self.op.backward(recording, tape, tuple(values[saved : len(arrays)]))

    def _make(self, stage: Stage, x: Array) -> Routine:
        tuning, final = environment.autotuning(), True
        if self.sizes is not None and not tuning:
            family = self._families.get(stage) or self._family(
                stage,
                stage,
                list(self.described.operands.values()),
                lambda described, refused: self.record(stage, self._check(described), refused),
            )
            routine = _from_family(family, self.sizes)
        else:
            final = not tuning or self._tune(self.record(stage)[0].launches, x)
            routine = self._afresh(stage, functools.partial(self.record, stage, None))
        if final:
            setattr(self, stage, routine)
        return routine

    def _tune(self, launches: Sequence[Launch], x: Array) -> bool:
        """Offers the pass over x, or each pass of a fused function. False if this was no time to tune."""
        offered = (each for each in launches if each is launches[0] or each.call.primitive.fused)
        return all(tune(self.op, each, x) for each in offered if each.untuned for tune in TUNERS)

    def _make_backward(self, key: tuple[Any, ...], arrays: Arrays, saved: int) -> Routine:
        kinds, sizes = sizes_of(key[3:])
        family = self._families.get(kinds := (key[1:3], kinds))
        if family is None:
            located = (framework_of(array).locate(array, "the gradient") for array in arrays)
            described, record = (
                [*self.described.operands.values(), *located],
                functools.partial(self._record_backward, saved),
            )
            if isinstance(self.op, FusedOp) and environment.autotuning():  # which no workload could name
                self._tune(record(described, False)[0].launches, arrays[0])
                return self._afresh("backward", functools.partial(record, described))
            if self.sizes is None or not _may_use_templates(described):
                return self._afresh("backward", functools.partial(record, described))
            family = self._family(kinds, "backward", described, record)
        assert self.sizes is not None
        return _from_family(family, self.sizes + sizes)

    def _family(self, key: Hashable, stage: Stage, described: Sequence[Any], record: Recorder) -> Family:
        op, first = self.op, self._first
        options = (
            first.axes,
            first.keepdims,
            first.dtype,
            self.invariant,
            self.in_place,
            op.primitive.definition,
        )
        family = self._families[key] = Family(
            f"{type(op).__name__} {op.key} {stage} {options}", described, record
        )
        return family

    def _afresh(self, stage: Stage, record: Callable[[bool], tuple[Recording, Arrays]]) -> Routine:
        recording, results = record(False)
        _decided.append(lambda: (recording, results))
        routine = recording.routine(results)
        if any(launch.config and launch.config.variant == "cluster" for launch in recording.launches):
            routine = or_planned_again(routine, record)
        for observer in OBSERVERS:
            routine = observer(self, stage, recording.launches, routine)
        return routine


def _from_family(family: Family, sizes: list[int]) -> Routine:
    routine = family.routine(sizes)
    _decided.append(functools.partial(family.record, sizes))
    return routine


def _may_use_templates(described: Sequence[Any]) -> bool:
    """An observer is shown each call's own launches."""
    has_empty = any(isinstance(each, ArrayInfo) and 0 in each.shape for each in described)
    return runs_on_triton(described[0]) and not (has_empty or OBSERVERS)


def prepare(
    op: Op, values: Sequence[Any], axis: Any, keepdims: Any = False, dtype: object = None
) -> Prepared:
    """`values` are the op's operands, in its order. The arrays among them must have memory of their own."""
    if type(axis) is not int:
        axis = checks.axis_spec(axis)
    if type(keepdims) is not bool:
        keepdims = checks.flag("keepdims", keepdims)
    try:
        key = _key(op, values, axis, keepdims, dtype)
        prepared: Prepared | None = _cache.get(key)
    except (KeyError, TypeError, RuntimeError, AttributeError):  # a new type of array, or a bad argument
        key = prepared = None
    if prepared is None:
        prepared = (key and _resized(key)) or _prepare_anew(op, values, axis, keepdims, dtype)
    if op.takes_out and values[-1] is not None:
        checks.check_out_memory(op, values, prepared.in_place)
    return prepared


def _key(op: Op, values: Sequence[Any], axis: Any, keepdims: bool, dtype: object) -> Any:
    """`_OPTIONS` items, and then the values' signatures."""
    key = [op, axis, keepdims, type(dtype), dtype, OVERRIDE.get(), REQUESTED.get(), environment.snapshot()]
    for value in values:
        key.append(value if value is None else _signatures[type(value)](value))
    if op.takes_out and values[-1] is not None:
        key.append(_is_in_place(values))
    return tuple(key)


def _is_in_place(values: Sequence[Any]) -> bool:
    return framework_of(values[0]).same_view(values[0], values[-1])


def _resized(key: tuple[Any, ...]) -> Prepared | None:
    """From an earlier call of its family, unless it has an `out`, some of whose checks are in no template."""
    kinds, sizes = sizes_of(key[_OPTIONS:])
    first: Prepared | None = None if type(key[-1]) is bool else _cache.get((key[:_OPTIONS], kinds))
    return first and _remember(key, first.resized(sizes))


def _prepare_anew(op: Op, values: Sequence[Any], axis: Any, keepdims: bool, dtype: object) -> Prepared:
    described = checks.describe(op, values, in_memory=True)
    args = checks.check(op, described, axis, keepdims, dtype)
    if has_out := op.takes_out and values[-1] is not None:
        checks.check_out_layout(described[-1])
    for value, each in zip(values, described, strict=True):
        if isinstance(each, ArrayInfo):
            _signatures[type(value)] = framework_of(value).signature
    key = _key(op, values, axis, keepdims, dtype)
    prepared = Prepared(op, args, invariance.is_on(), has_out and _is_in_place(values))
    if _may_use_templates(described) and not any(0 in shape for shape in op.result_shapes(args)):
        kinds, sizes = sizes_of(key[_OPTIONS:])
        prepared = _cache.setdefault((key[:_OPTIONS], kinds), prepared).resized(sizes)
        prepared.described = args
    return _remember(key, prepared)


def prepare_backward(op: Op, described: Sequence[Any], axes: Axes, keepdims: bool, dtype: object) -> Prepared:
    """For a backward whose forward left no `Prepared`, and perhaps no x."""
    facts = [each if isinstance(each, ArrayInfo) else type(each) for each in described]
    key = (op, axes, keepdims, dtype, invariance.is_on(), *facts)
    prepared: Prepared = _cache.get(key) or _remember(
        key, Prepared(op, checks.check(op, described, axes, keepdims, dtype), invariance.is_on(), False)
    )
    return prepared


def _remember(key: Hashable, value: _Value) -> _Value:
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
    return [launch for record in _decided for launch in record()[0].launches]


def clear_cache() -> None:
    """Forgets every decision. Compiled kernels are kept."""
    _cache.clear()
    _decided.clear()

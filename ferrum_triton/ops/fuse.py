"""`fuse`: array code with reductions in it, as kernels that read each slice once."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, TypeVar

from ..arrays.adapters import is_instance
from ..arrays.interface import type_name
from ..integrations.route import INTERCEPTING, apply, intercepted, is_compiling, is_dtensor
from ..runtime.fused import FusedOp, op_for
from ..trace.fused.recording import Recorded, Recordings, call_with
from ..trace.fused.schedule import schedule
from ..trace.fused.signature import is_array_or_float, signature_of
from ..trace.fused.values import Value

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_CACHE_LIMIT = 4096
_PLAIN_CONSTANTS = frozenset({int, bool, str, type(None)})

BUILT_ON_FUSE: dict[str, Callable[..., Any]] = {}

_array_types: set[type] = set()  # those that have been passed so far


class _Call(NamedTuple):
    op: FusedOp
    recorded: Recorded
    is_sharded: bool


class Fused(Generic[_Arguments, _Result]):
    """What `fuse` returns. It is called as its function is."""

    __name__: str

    def __init__(self, function: Callable[_Arguments, _Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__name__, self._recordings = getattr(function, "__name__", "fused"), Recordings(function)
        parameters = inspect.signature(function).parameters
        if next(iter(parameters), None) == "self":
            raise TypeError(
                f"ft.fuse takes a function of arrays, and {self.__name__} is a method. Fuse a function "
                "outside the class, and pass it the arrays that the method would read from self"
            )
        # A float is a run-time value even as a default, so that passing another compiles nothing.
        self._float_defaults = tuple(
            (each.name, place if each.kind is each.POSITIONAL_OR_KEYWORD else 2**31, each.default)
            for place, each in enumerate(parameters.values())
            if type(each.default) is float and each.kind is not each.POSITIONAL_ONLY
        )
        self._calls: dict[Any, _Call] = {}

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        given, keywords = self._with_defaults(args, kwargs)
        result: _Result = (self._add_to_graph if is_compiling() else self._call)(given, keywords)
        return result

    def _with_defaults(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], tuple[str, ...]]:
        for name, place, default in self._float_defaults:
            if place >= len(args) and name not in kwargs:
                kwargs[name] = default
        return (*args, *kwargs.values()), tuple(kwargs)

    def _call(self, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        try:
            key, sizes = _key(given, keywords)
            call = self._calls.get(key) or self._calls.get((key, *sizes))
        except TypeError:  # a size is symbolic
            call = None
        if call is None:
            if any(type(each) is Value for each in given):  # in another fused function
                return call_with(self._recordings.function, given, keywords)
            call = self._prepare(given, keywords)
        op, recorded, is_sharded = call
        if is_sharded and not INTERCEPTING.get():
            from ..integrations.torch.sharded.fused import apply_on_mesh

            return recorded.arranged(apply_on_mesh(op.program, recorded.values(given)))
        return recorded.arranged(apply(op, recorded.values(given), ()))

    def _prepare(self, given: Sequence[Any], keywords: tuple[str, ...]) -> _Call:
        token = INTERCEPTING.set(False)  # or `explain` would stop at the first reduction in the function
        try:
            recorded = self._recordings.for_sizes(*signature_of(given, keywords))
        finally:
            INTERCEPTING.reset(token)
        arrays = [given[place] for place in recorded.arrays]
        call = _Call(op_for(recorded.program, arrays), recorded, any(map(is_dtensor, arrays)))
        _array_types.update(map(type, arrays))
        if len(self._calls) >= _CACHE_LIMIT:
            self._calls.clear()
        with contextlib.suppress(TypeError):
            key, sizes = _key(given, keywords)
            self._calls[(key, *sizes) if recorded.reads_sizes else key] = call
        return call

    def _add_to_graph(self, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        import torch

        from ..integrations.torch import fused_calls

        if fused_calls.fits_in_graph(given):
            return fused_calls.add_call_to_graph(self._recordings.serial, given, keywords)
        return torch.compiler.disable(self._call)(given, keywords)  # type: ignore[no-untyped-call]

    def source(self, language: Literal["triton", "metal"], *args: Any, **kwargs: Any) -> str:
        """The code that is generated for a call with these arguments, in `"triton"` or `"metal"`."""
        if language not in ("triton", "metal"):
            raise ValueError(f"language must be 'triton' or 'metal'; got {language!r}")
        program = intercepted(self, *args, **kwargs)[0].program
        if language == "metal":
            from ..trace.fused.metal_source import metal_source

            if program.floats == "float64":
                raise ValueError("Metal has no float64, so such a call takes the portable path")
            return "\n\n".join(metal_source(sweep.work) for sweep in schedule(program, "nothing"))
        from ..trace.fused.triton_source import triton_source

        return "\n\n".join(triton_source(sweep.work) for sweep in schedule(program, "totals"))

    def __reduce__(self) -> Any:
        """By name where it has taken its function's, as a function is pickled."""
        module: Any = inspect.getmodule(self._recordings.function)
        name = getattr(self._recordings.function, "__qualname__", "")
        is_named = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), module) is self
        return name if is_named else (Fused, (self._recordings.function,))

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}>"


def _key(given: Sequence[Any], keywords: tuple[str, ...]) -> tuple[Any, Iterable[int]]:
    """All that chooses the op, but for any sizes that the function reads; and the distinct sizes."""
    key: list[Any] = [keywords]
    labels = {0: 0, 1: 1}
    for value in given:
        kind = type(value)
        key.append(kind)
        if kind in _array_types:
            key += value.dtype, getattr(value, "requires_grad", False)
            for size in value.shape:
                key.append(labels.setdefault(size, len(labels)))
        elif kind in _PLAIN_CONSTANTS:
            key.append(value)
        elif kind is not float and not is_array_or_float(value):  # an array of a new type misses in any case
            key.append(repr(value))
    return tuple(key), labels


def in_group(fused: Fused[..., Any], group: Any, split: Sequence[int], *args: Any, **kwargs: Any) -> Any:
    """A call in which the last axis of the arguments at the places `split` is this rank's shard.

    After the first of those, one may also be no array, or have a last axis of length 1 that broadcasts.
    """
    x = args[split[0]]
    if not is_instance(group, "torch.distributed", "ProcessGroup"):
        raise TypeError(f"group must be a torch process group that this rank is in; got {type_name(group)}")
    if not is_instance(x, "torch", "Tensor") or is_dtensor(x) or not x.ndim:
        raise TypeError(f"group goes with a plain torch tensor, this rank's classes; got {type_name(x)}")
    import torch

    from ..integrations.torch.sharded.fused import apply_in_group

    if is_compiling():
        return torch.compiler.disable(in_group)(fused, group, split, *args, **kwargs)  # type: ignore[no-untyped-call]
    given, keywords = fused._with_defaults(args, kwargs)
    # Its label is apart from all others, so that every rank traces one program whatever its width.
    shapes = {place: given[place].shape for place in split if getattr(given[place], "ndim", 0)}
    parts = {place: shape for place, shape in shapes.items() if shape[-1] == x.shape[-1]}
    marked = [
        SimpleNamespace(shape=(*parts[place][:-1], -1), dtype=each.dtype) if place in parts else each
        for place, each in enumerate(given)
    ]
    signature, sizes = signature_of(marked, keywords)
    label = sizes.index(-1)
    recorded = fused._recordings.for_sizes(signature, [*sizes[:label], x.shape[-1] or 1, *sizes[label + 1 :]])
    if recorded.program.shapes[: len(recorded.arrays)] != tuple(
        signature[0][at][1] for at in recorded.arrays
    ):
        raise ValueError("an array that is not split over the group has an axis that meets the classes")
    return recorded.arranged(apply_in_group(recorded.program, recorded.values(given), group, label))


def built_on_fuse(function: _Function) -> _Function:
    """Marks a public function that checks its arguments and calls a fused one, so that `explain` takes it."""
    BUILT_ON_FUSE[function.__name__] = function
    return function


def fuse(function: Callable[_Arguments, _Result]) -> Fused[_Arguments, _Result]:
    """Compiles array code that has reductions in it, with its gradients, for every backend.

    Args:
        function: takes up to 8 arrays, and floats and constants. It computes with Python's operators,
            `ft.math` and our reductions and softmaxes. It runs on stand-ins, once for each kind of call.

    Returns:
        A function with the same arguments, which reads a slice once if it fits on the chip.

    Example:
        >>> @ft.fuse
        ... def cosine(a, b):
        ...     return ft.sum(a * b, axis=-1) / (ft.norm(a, axis=-1) * ft.norm(b, axis=-1))
        >>> cosine(np.array([3.0, 4.0]), np.array([4.0, 3.0]))
        array(0.96)
    """
    if not callable(function):
        raise TypeError(f"ft.fuse takes a function, as a decorator does; got {type_name(function)}")
    return function if isinstance(function, Fused) else Fused(function)

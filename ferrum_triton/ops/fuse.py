"""`fuse`: array code with reductions in it, as kernels that read each slice once."""

import functools
import inspect
import numbers
import operator
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, ParamSpec, TypeVar

from ..arrays.interface import element_type, type_name
from ..core.dtypes import DTYPES
from ..integrations.route import INTERCEPTING, apply, intercepted, is_compiling, is_dtensor
from ..runtime.fused import FusedOp, fused_op
from ..trace.fused.program import NUMBER
from ..trace.fused.recording import Recorded, Signature, call_with, record
from ..trace.fused.schedule import schedule
from ..trace.fused.values import Value

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_CACHE_LIMIT = 4096
_PLAIN_CONSTANTS = (int, bool, str, type(None))

BUILT_ON_FUSE: dict[str, Callable[..., Any]] = {}

_BY_SERIAL: "weakref.WeakValueDictionary[str, Fused[..., Any]]" = weakref.WeakValueDictionary()


class Fused(Generic[_Arguments, _Result]):
    """What `fuse` returns. It is called as its function is."""

    __name__: str

    def __init__(self, function: Callable[_Arguments, _Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self.__name__ = function, getattr(function, "__name__", "fused")
        self._parameters = inspect.signature(function)
        # A float is a run-time value even as a default, so that passing another compiles nothing.
        self._float_defaults = tuple(
            (each.name, place if each.kind is each.POSITIONAL_OR_KEYWORD else 2**31, each.default)
            for place, each in enumerate(self._parameters.parameters.values())
            if type(each.default) is float and each.kind is not each.POSITIONAL_ONLY
        )
        self._serial = uuid.uuid4().hex  # by which torch.compile's constants name it
        _BY_SERIAL[self._serial] = self
        self._recorded: dict[Any, Recorded | int] = {}
        self._calls: dict[Any, tuple[FusedOp, Recorded]] = {}

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        for name, place, default in self._float_defaults:
            if place >= len(args) and name not in kwargs:
                kwargs[name] = default
        given = (*args, *kwargs.values())
        if is_compiling():
            return self._add_to_graph(given, tuple(kwargs))  # type: ignore[no-any-return]
        return self._call(given, tuple(kwargs))  # type: ignore[no-any-return]

    def _call(self, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        try:
            key: Any = (keywords, *map(_facts, given))
            found = self._calls.get(key)
        except (TypeError, AttributeError):  # a size is symbolic, or an argument is traced or bad
            key = found = None
        if found is None:
            if any(type(each) is Value for each in given):
                return call_with(self._function, given, keywords)
            found = self._prepare(given, keywords, key)
        op, recorded = found
        values = [given[place] for place in recorded.arrays]
        values += [float(given[place]) for place in recorded.numbers]
        return recorded.arranged(apply(op, values, ()))

    def _add_to_graph(self, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        """torch.compile traces this. It guards on the signature, and takes the program as a constant."""
        import torch

        from ..arrays.torch_private import in_forward_mode, in_torch_func
        from ..integrations.torch.apply_op import add_fused_to_graph

        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        if not tensors or any(map(is_dtensor, tensors)) or (in_forward_mode() and not in_torch_func()):
            return torch.compiler.disable(self._call)(given, keywords)  # type: ignore[no-untyped-call]
        signature, sizes = self.signature_of(given, keywords)
        read: tuple[tuple[int, int], ...] = ()
        while isinstance(found := _recorded_for_graph(self._serial, signature, read), int):
            read += ((found, operator.index(sizes[found])),)
        recorded = Recorded(*found)
        recorded.check_sizes(sizes)
        values = [given[place] for place in recorded.arrays + recorded.numbers]
        return recorded.arranged(add_fused_to_graph(found[0], values))

    def _prepare(self, given: Sequence[Any], keywords: tuple[str, ...], key: Any) -> tuple[FusedOp, Recorded]:
        signature, sizes = self.signature_of(given, keywords)
        read: tuple[tuple[int, int], ...] = ()
        while isinstance(recorded := self.recorded(signature, read), int):
            read += ((recorded, operator.index(sizes[recorded])),)
        recorded.check_sizes(sizes)
        tracked = (getattr(given[place], "requires_grad", False) for place in recorded.arrays)
        found = fused_op(recorded.program, tuple(at for at, each in enumerate(tracked) if each)), recorded
        if key is not None:
            if len(self._calls) >= _CACHE_LIMIT:
                self._calls.clear()
            self._calls[key] = found
        return found

    def signature_of(self, given: Sequence[Any], keywords: tuple[str, ...]) -> tuple[Signature, list[Any]]:
        """With the size that each label stands for. torch.compile traces this, so it stays plain Python."""
        sizes: list[Any] = [0, 1]
        kinds: list[tuple[str, Any]] = []
        for value in given:
            if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
                kinds.append((NUMBER, ()))
            elif (
                hasattr(value, "ndim")
                and hasattr(value, "dtype")
                and not isinstance(value, (int, type, numbers.Integral))
            ):
                dtype = str(value.dtype).rpartition(".")[2]
                kinds.append((dtype, tuple([_label(size, sizes) for size in value.shape])))
            else:
                kinds.append(("constant", _constant(value)))
        return (tuple(kinds), keywords), sizes

    def recorded(self, signature: Signature, read: tuple[tuple[int, int], ...]) -> Recorded | int:
        """Or the label of a size that the function reads, and that is not among those `read`."""
        key = repr((signature, read))  # in which True, 1 and 1.0 differ
        if key not in self._recorded:
            for kind, _ in signature[0]:
                if kind not in (NUMBER, "constant"):
                    element_type(kind, f"an array of {self.__name__}")
            token = INTERCEPTING.set(False)
            try:
                self._recorded[key] = record(self._function, signature, dict(read))
            finally:
                INTERCEPTING.reset(token)
        return self._recorded[key]

    def source(self, language: Literal["triton", "metal"], *args: Any, **kwargs: Any) -> str:
        """The code that is generated for a call with these arguments, in `"triton"` or `"metal"`."""
        if language not in ("triton", "metal"):
            raise ValueError(f"language must be 'triton' or 'metal'; got {language!r}")
        program = intercepted(self, *args, **kwargs)[0].program
        from ..trace.fused.triton_source import triton_source

        return "\n\n".join(triton_source(sweep.work) for sweep in schedule(program, True))

    def __get__(self, instance: object, owner: type | None = None) -> "Fused[_Arguments, _Result]":
        return self  # as a static method: an instance is no argument that it could trace

    def __reduce__(self) -> Any:
        """By name where it has taken its function's, as a function is pickled."""
        module: Any = inspect.getmodule(self._function)
        name = getattr(self._function, "__qualname__", "")
        is_named = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), module) is self
        return name if is_named else (Fused, (self._function,))

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}>"


def _recorded_for_graph(serial: str, signature: Signature, read: tuple[tuple[int, int], ...]) -> Any:
    """As plain tuples, with the program as its text."""
    found = _BY_SERIAL[serial].recorded(signature, read)
    return found if isinstance(found, int) else (found.program.text, *found[1:])


# All that `torch.compiler.assume_constant_result` does. It cannot be called before torch is imported.
vars(_recorded_for_graph)["_dynamo_marked_constant"] = True


def _facts(value: Any) -> Any:
    """All of an argument that chooses the op."""
    kind = type(value)
    if kind is float:
        return kind
    if kind in _PLAIN_CONSTANTS:
        return kind, value
    if kind is tuple:
        return kind, repr(value)
    return (
        kind,
        value.dtype,
        tuple(value.shape) if kind is not Value else [],
        getattr(value, "requires_grad", False),
    )


def _label(size: Any, sizes: list[Any]) -> int:
    for label in range(1, len(sizes)):
        if size == sizes[label]:
            return label
    sizes.append(size)
    return len(sizes) - 1


def _constant(value: Any) -> Any:
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Integral):
        return operator.index(value)
    if isinstance(value, (tuple, list)):
        return tuple([item if type(item) is float else _constant(item) for item in value])
    name = str(getattr(value, "__name__", value)).rpartition(".")[2]
    if name in DTYPES:
        return name
    raise TypeError(
        "a fused function takes arrays, floats, integers, bools, strings, dtypes, None and tuples of "
        f"constants; got {type_name(value)}. Pass each array as an argument of its own"
    )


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

"""Every private name of Triton's that we use. Check each when Triton has a new release."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime import interpreter

# The front end


class WatchedSource(ASTSource):  # type: ignore[misc]
    """Tells when the front end has finished with it."""

    after_front_end: Callable[[], None]

    def make_ir(self, *arguments: Any, **options: Any) -> Any:
        module = super().make_ir(*arguments, **options)
        self.after_front_end()
        return module


@tl.core.builtin
def reduce_with(
    state: tl.tuple,
    axis: tl.constexpr,
    combine: tl.constexpr,
    keep_dims: tl.constexpr,
    _semantic: object = None,
    _generator: object = None,
) -> tl.tuple:
    """`tl.reduce`, which does not take a function that arrives as a constexpr."""
    return tl.reduce(state, axis, combine.value, keep_dims, _semantic=_semantic, _generator=_generator)


class _TwoStates:
    """Stands in for the code generator, to hand a callback two tuples rather than their fields."""

    def __init__(self, generator: Any, combine: tl.constexpr) -> None:
        self._generator, self._combine = generator, combine

    def call_JitFunction(self, function: triton.JITFunction, fields: list[tl.tensor], kwargs: object) -> Any:
        half = len(fields) // 2
        states = tl.tuple(fields[:half]), tl.tuple(fields[half:])
        return self._generator.call_JitFunction(function, [*states, self._combine], kwargs)


@tl.core.builtin
def reduce_by_place(
    state: tl.tuple,
    axis: tl.constexpr,
    in_order: triton.JITFunction,
    combine: tl.constexpr,
    keep_dims: tl.constexpr,
    _semantic: object = None,
    _generator: object = None,
) -> tl.tuple:
    """`tl.reduce` by `in_order(a, b, combine)`, where each state ends with its place on the axis."""
    shape, at = [int(size) for size in state[0].shape], int(axis)
    place = tl.arange(0, shape[at], _semantic=_semantic)
    for dim in range(len(shape)):
        place = place if dim == at else tl.expand_dims(place, dim, _semantic=_semantic)
    placed = tl.tuple([*state, tl.broadcast_to(place, shape, _semantic=_semantic)])
    generator, function = _TwoStates(_generator, combine), getattr(in_order, "value", in_order)
    return tl.tuple(
        tl.reduce(placed, at, function, keep_dims, _semantic=_semantic, _generator=generator)[:-1]
    )


@tl.core.builtin
def in_pairs(state: tl.tuple, axis: tl.constexpr, _semantic: object = None) -> tl.tuple:
    """Splits an axis in two, of which the second has length 2."""
    shape, at = [int(size) for size in state[0].shape], int(axis)
    paired = [*shape[:at], shape[at] // 2, 2, *shape[at + 1 :]]
    return tl.tuple([tl.reshape(field, paired, _semantic=_semantic) for field in state])


# The interpreter. It patches `triton.language` itself while a kernel runs, and these last no longer.


def interpreted_power(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The interpreter has no libdevice."""
    return tl.tensor(interpreter.TensorHandle(a.handle.data**b.handle.data, a.handle.dtype), a.type)


setattr(interpreted_power, tl.core.TRITON_BUILTIN, True)  # or a compiled kernel may not even name it


@contextmanager
def boolean_comparisons() -> Iterator[None]:
    """The interpreter gives a comparison its operands' type, so a scalar one is spread as 0s and 1s."""
    builder = interpreter.interpreter_builder
    splat = builder.create_splat

    def splat_keeping_booleans(tile: Any, scalar: Any) -> Any:
        is_boolean = scalar.data.dtype == np.bool_
        return splat(tile, interpreter.TensorHandle(scalar.data, tl.core.int1) if is_boolean else scalar)

    builder.create_splat = splat_keeping_booleans
    try:
        yield
    finally:
        del builder.create_splat


@contextmanager
def interpreting_quickly() -> Iterator[None]:
    """Skips three things that take most of the interpreter's time.

    It patches `triton.language` again on every call of a device function, it computes overflow checks that it
    then ignores, and it gives every tuple, shapes included, a type that only the compiler reads. NumPy's
    warnings go too: kernels meet inf and NaN on purpose.
    """
    patch: Callable[[Any], Any] = interpreter._patch_lang
    builder, options = interpreter.interpreter_builder, interpreter.interpreter_builder.options
    patched: set[bool] = set()
    type_of_tuple, untyped = tl.core._type_for_tuple_values, tl.core.tuple_type([])

    def patch_once(function: Any) -> Any:
        is_tritons = function.__module__.startswith("triton.")  # those see the language under another name
        if is_tritons in patched:
            return None
        patched.add(is_tritons)
        return patch(function)

    interpreter._patch_lang, builder.options = patch_once, replace(options, sanitize_overflow=False)
    tl.core._type_for_tuple_values = lambda values, fields=None: untyped
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        interpreter._patch_lang, builder.options = patch, options
        tl.core._type_for_tuple_values = type_of_tuple

"""Our ops under `mx.grad`, `mx.jvp` and `mx.vmap`, in any order and to any depth.

MLX cannot transform a kernel, and does not tell a rule whether its result will be transformed in turn. So a
call is one `mx.custom_function`, and its fused backward is another, whose own derivatives are those of the
composite rule. The graph is lazy, so a gradient that nobody asks for is never computed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mlx.core as mx

from ...arrays.mlx_arrays import MLX
from ...core.call import Array, Arrays
from ...core.config import OVERRIDE, use_config
from ...core.dtypes import FLOAT64
from ...core.errors import refuse_gradient
from ...runtime import invariance, transforms
from ...runtime.arguments import Tape
from ...runtime.namespace import ArrayNamespace
from ...runtime.op import Op
from ...runtime.pipeline import Prepared, prepare
from .export import is_exporting

# What a custom function takes or gives. Numbers and None stay out of it: MLX's vmap would count them.
Flat = list[Array]
BatchAxes = list[int | None]


def apply(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    call = prepare(op, values, axis, keepdims, dtype)
    if op.takes_out and (out := values[-1]) is not None:
        # `x[...]` is a handle that the write leaves alone.
        (out[...],) = apply(op, (values[0][...], *values[1:-1], None), axis, keepdims, dtype)
        return (out,)
    if is_exporting():
        return call.evaluate(values)
    return tuple(_forward_of(call, values)([values[place] for place in call.arrays])[: call.result_count])


XP = ArrayNamespace(MLX, apply)


def _forward_of(call: Prepared, values: Sequence[Any]) -> "_Forward":
    """Building a custom function takes longer than all the rest of a call, so the latest is kept."""
    numbers, stream = call.numbers_of(values), mx.default_stream(mx.default_device())
    forward: _Forward | None = call.attached.get(_Forward)
    if forward is None or forward.numbers != numbers or forward.callers_stream != stream:
        forward = call.attached[_Forward] = _Forward(call, numbers, stream)
    return forward


class _Step(ABC):
    """Kernels, and what stands in for them under each transform. Its arrays begin with the call's own."""

    def __init__(self, call: Prepared, numbers: list[Any], callers_stream: mx.Stream) -> None:
        self.call, self.numbers, self.callers_stream = call, numbers, callers_stream
        self.names = [call.op.names[place] for place in call.arrays]
        dtypes = [call.described.operands[name].dtype for name in self.names]
        on_cpu = FLOAT64 in (*dtypes, call.described.result_dtype)  # Metal has no float64
        self._stream = mx.default_stream(mx.cpu) if on_cpu else callers_stream
        self._config, self._blank = OVERRIDE.get(), [None] * len(call.op.names)
        for place, number in zip(call.numbers, numbers, strict=True):
            self._blank[place] = number
        self._custom: Any = mx.custom_function(self._as_called(self.run) if on_cpu else self.run)
        self._custom.vjp(self._as_called(self.vjp))
        self._custom.jvp(self._as_called(self.jvp))
        self._custom.vmap(self._as_called(self._vmap))

    def __call__(self, arrays: Flat) -> Flat:
        outputs: Flat = self._custom(arrays)
        return outputs

    @abstractmethod
    def run(self, arrays: Flat) -> Flat: ...

    @abstractmethod
    def vjp(self, arrays: Flat, cotangents: Flat, outputs: Flat) -> Flat: ...

    @abstractmethod
    def jvp(self, arrays: Flat, tangents: Flat) -> Flat:
        """A tangent of 0 may be None."""

    @abstractmethod
    def batched(self, arrays: Flat, axes: BatchAxes, size: int) -> Flat:
        """The same step, once, with the batch as the first axis of every output."""

    def _as_called(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """MLX runs a rule after the caller's `with` blocks have ended, so each is given them back."""

        def restored(*arguments: Any) -> Any:
            with mx.stream(self._stream), use_config(self._config):
                return invariance.run_in(self.call.invariant, rule, *arguments)

        return restored

    def _vmap(self, arrays: Flat, axes: BatchAxes) -> tuple[Flat, BatchAxes]:
        size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
        if size:
            outputs = self.batched(arrays, axes, size)
        else:  # an empty x would save no state, but MLX expects the outputs of a single call
            empty = [transforms.batch_first(XP, *pair, 0) for pair in zip(arrays, axes, strict=True)]
            single = self([mx.zeros(array.shape[1:], array.dtype) for array in empty])
            outputs = [mx.zeros((0, *output.shape), output.dtype) for output in single]
        return outputs, [0] * len(outputs)

    def values(self, arrays: Sequence[Any]) -> list[Any]:
        values = self._blank.copy()
        for place, array in zip(self.call.arrays, arrays, strict=False):
            values[place] = array
        return values

    def axes_by_operand(self, axes: BatchAxes) -> BatchAxes:
        return list(map(dict(zip(self.names, axes, strict=False)).get, self.call.op.names))

    def forward_of_batch(self, arrays: Flat, axes: BatchAxes, size: int) -> tuple["_Forward", Flat]:
        """With its arrays. It may be that only the others have a batch, so x is given one."""
        op, args = self.call.op, self.call.described
        x = transforms.batch_first(XP, arrays[0], axes[0], size)
        given = self.call.arguments(self.values([x, *arrays[1:]]))
        values = transforms.stacked(XP, op, given, self.axes_by_operand([0, *axes[1:]]))
        call = prepare(op.of_batch, values, tuple(axis + 1 for axis in args.axes), args.keepdims, args.dtype)
        return _forward_of(call, values), [values[place] for place in call.arrays]

    def tape(self, arrays: Flat, results: Flat) -> Tape:
        return self.call.arguments(self.values(arrays)).tape(tuple(results[: self.call.result_count]))


class _Forward(_Step):
    """From the call's arrays to its results, and then any state.

    Most ops save none here, since that would cost every call that is never differentiated.
    """

    def run(self, arrays: Flat) -> Flat:
        return list(
            (self.call.forward if self.call.op.saves_state else self.call.evaluate)(self.values(arrays))
        )

    def vjp(self, arrays: Flat, cotangents: Flat, outputs: Flat) -> Flat:
        call, op, gradients = self.call, self.call.op, {}
        if self._has_derivatives():
            grads = cotangents[: call.result_count]
            # A backward that reads neither is a broadcast, which needs no kernel of ours.
            if call.fused and (op.reads_x(call.described.operands) or op.reads_results):
                gradients = dict(zip(call.fused, self.backward([*arrays, *outputs, *grads]), strict=True))
            floats = {name for name, array in zip(self.names, arrays, strict=True) if _is_float(array)}
            if wanted := floats - gradients.keys():
                gradients = {
                    **transforms.vjp(XP, op, self.tape(arrays, outputs), tuple(grads), wanted),
                    **gradients,
                }
        return _or_zeros([gradients.get(name) for name in self.names], arrays)

    def jvp(self, arrays: Flat, tangents: Flat) -> Flat:
        outputs = self(arrays)  # MLX does not pass them, and computes these only if the rule reads them
        if not self._has_derivatives():
            return _or_zeros([], outputs)
        given = {n: t for n, t in zip(self.names, tangents, strict=True) if t is not None and _is_float(t)}
        tape = self.tape(arrays, outputs)
        return _or_zeros(
            transforms.jvp(XP, self.call.op, tape, {"x": mx.zeros_like(arrays[0]), **given}), outputs
        )

    def batched(self, arrays: Flat, axes: BatchAxes, size: int) -> Flat:
        if self.call.op.saves_state:
            forward, stacked = self.forward_of_batch(arrays, axes, size)
            return forward(stacked)
        args = self.call.arguments(self.values(arrays))
        return list(transforms.vmap(XP, self.call.op, args, self.axes_by_operand(axes)))

    @cached_property
    def backward(self) -> "_Backward":
        return _Backward(self.call, self.numbers, self.callers_stream)

    def _has_derivatives(self) -> bool:
        if self.call.op.refuses_gradients:
            refuse_gradient("pass mx.stop_gradient(x)")
        return self.call.differentiable


class _Backward(_Step):
    """From the call's arrays, the forward's outputs and the upstream gradients to the fused gradients."""

    def run(self, arrays: Flat) -> Flat:
        call, count, values = self.call, self.call.result_count, self.values(arrays)
        outputs = tuple(arrays[len(self.names) : -count])
        if not (call.op.saves_state or call.op.reads_results):
            outputs = call.forward(values)
        saved = call.to_save(values, outputs[:count], outputs[count:])
        return list(call.backward(saved, arrays[-count:], self.numbers))

    def vjp(self, arrays: Flat, cotangents: Flat, outputs: Flat) -> Flat:
        state = range(len(self.names) + self.call.result_count, len(arrays) - self.call.result_count)
        places = [place for place, array in enumerate(arrays) if _is_float(array) and place not in state]
        _, pulled = mx.vjp(self._composite(arrays, places), [arrays[place] for place in places], cotangents)
        return _or_zeros(list(map(dict(zip(places, pulled, strict=True)).get, range(len(arrays)))), arrays)

    def jvp(self, arrays: Flat, tangents: Flat) -> Flat:
        places = [
            place for place, tangent in enumerate(tangents) if tangent is not None and _is_float(tangent)
        ]
        primals, along = ([each[place] for place in places] for each in (arrays, tangents))
        return list(mx.jvp(self._composite(arrays, places), primals, along)[1])

    def batched(self, arrays: Flat, axes: BatchAxes, size: int) -> Flat:
        own = len(self.names)
        forward, stacked = self.forward_of_batch(arrays[:own], axes[:own], size)
        others = (
            transforms.batch_first(XP, *pair, size) for pair in zip(arrays[own:], axes[own:], strict=True)
        )
        return forward.backward([*stacked, *others])

    def _composite(self, arrays: Flat, places: list[int]) -> Callable[..., Flat]:
        """The same gradients from the composite rule, as a function of some of the arrays."""
        call = self.call

        def gradients(*changed: Array) -> Flat:
            varied = list((dict(enumerate(arrays)) | dict(zip(places, changed, strict=True))).values())
            tape, grads = self.tape(varied, varied[len(self.names) :]), tuple(varied[-call.result_count :])
            by_name = transforms.vjp(XP, call.op, tape, grads, call.fused)
            return [by_name[name] for name in call.fused]

        return gradients


def _or_zeros(some: Sequence[Array | None], every: Flat) -> Flat:
    """MLX matches derivatives to arrays by their order alone."""
    padded = [*some, *[None] * (len(every) - len(some))]
    return [mx.zeros_like(array) if each is None else each for each, array in zip(padded, every, strict=True)]


def _is_float(array: Array) -> bool:
    return mx.issubdtype(array.dtype, mx.floating)

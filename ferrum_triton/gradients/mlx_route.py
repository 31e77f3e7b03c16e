"""Our functions under `mx.grad`, `mx.jvp` and `mx.vmap`, in any order and to any depth.

MLX cannot transform a kernel, and does not tell a rule whether its result will be transformed in turn. So a
function is one `mx.custom_function`, and its fused backward is another, whose own derivatives are those of
the composite rule. The graph is lazy, so a gradient that nobody asks for is never computed.
"""

import contextvars
from collections.abc import Callable
from typing import Any, cast

import mlx.core as mx

from .. import ops
from ..core.call import Array, Operands
from ..runtime import invariance
from ..runtime.pipeline import DRY_RUN
from . import rules
from .function import Arrays, Function, Inputs, Tape
from .mlx_export import is_exporting
from .mlx_namespace import MLXNamespace

# What a custom function takes or gives. There is no None among the values: MLX's vmap would count it.
Named = dict[str, Array]
BatchAxes = dict[str, int | None]


def is_plain(operands: Operands) -> bool:
    return False  # an array does not show whether a transform is tracing it


def call(function: Function, inputs: Inputs) -> Arrays:
    if DRY_RUN.get() is not None or is_exporting():
        return rules.evaluate(XP, function, inputs)
    return _group(_Forward(function)(_named(inputs)), "result")


XP = MLXNamespace(call)


class _Step:
    """Kernels, and what stands in for them under each transform. All arrays go by name."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def run(self, arrays: Named) -> Named:
        raise NotImplementedError

    def vjp(self, arrays: Named, cotangents: Named, outputs: Named) -> Named:
        """The gradients that are not 0."""
        raise NotImplementedError

    def jvp(self, arrays: Named, tangents: Named) -> Named:
        """Of every output, from the tangents that are not 0."""
        raise NotImplementedError

    def __call__(self, arrays: Named) -> Named:
        # MLX runs a rule after the caller's `with` blocks have ended, so each is given them back.
        dtypes = [getattr(array, "dtype", None) for array in arrays.values()]
        on_cpu = self.function.dtype == "float64" or any(_is_float64(dtype) for dtype in dtypes)
        stream = mx.default_stream(mx.cpu if on_cpu else mx.default_device())
        context = contextvars.copy_context()
        context.run(invariance.REQUESTED.set, invariance.is_on())  # the environment may change too

        def as_called(rule: Callable[..., Any]) -> Callable[..., Any]:
            def restored(*arguments: Any) -> Any:
                with mx.stream(stream):
                    return context.copy().run(rule, *arguments)

            return restored

        def vjp(primals: Named, cotangents: Named, outputs: Named) -> Named:
            return _or_zeros(self.vjp(primals, cotangents, outputs), primals)

        def jvp(primals: Named, tangents: Named) -> Named:
            return self.jvp(primals, {n: t for n, t in tangents.items() if t is not None and _is_float(t)})

        custom = mx.custom_function(self.run)
        custom.vjp(as_called(vjp))
        custom.jvp(as_called(jvp))
        custom.vmap(as_called(self._vmap))
        with mx.stream(stream):
            return cast(Named, custom(arrays))

    def _vmap(self, arrays: Named, axes: BatchAxes) -> tuple[Named, BatchAxes]:
        """The same step, once, with the batch as one more kept axis."""
        size = next(arrays[name].shape[axis] for name, axis in axes.items() if axis is not None)

        def stacked(name: str) -> Array:
            array, axis = arrays[name], axes[name]
            return (
                mx.broadcast_to(array, (size, *array.shape)) if axis is None else mx.moveaxis(array, axis, 0)
            )

        outputs: Named = {}

        def batched(function: Function, inputs: Inputs) -> Arrays:
            others = {name: stacked(name) for name in arrays if name not in Inputs._fields}
            outputs.update(type(self)(function)(_named(inputs) | others))
            return _group(outputs, "result")

        if size == 0:  # an empty x would save no state, but MLX expects the outputs of a single call
            single = self({name: mx.zeros(stacked(name).shape[1:], arrays[name].dtype) for name in arrays})
            outputs = {name: mx.zeros((0, *output.shape), output.dtype) for name, output in single.items()}
        else:
            inputs, input_axes = _inputs(arrays)._replace(x=stacked("x")), _inputs(axes)._replace(x=0)
            results = rules.vmap(MLXNamespace(batched), self.function, inputs, input_axes)
            outputs |= _numbered("result", results)
        return outputs, dict.fromkeys(outputs, 0)

    def _tape(self, arrays: Named) -> Tape:
        x, saved = arrays["x"], (_group(arrays, "result"), _group(arrays, "state"))
        return Tape(self.function, _inputs(arrays), x.shape, XP.dtype(x), *saved)


class _Forward(_Step):
    """From the inputs to the results and the state.

    An op of the pipeline saves no state, since that would cost every call that is never differentiated.
    """

    def run(self, arrays: Named) -> Named:
        inputs = _inputs(arrays)
        if self.function.name in ops.BY_KEY or not self._is_differentiable(arrays):
            return _numbered("result", rules.evaluate(XP, self.function, inputs))
        results, state = rules.forward(XP, self.function, inputs)
        return _numbered("result", results) | _numbered("state", state)

    def vjp(self, arrays: Named, cotangents: Named, outputs: Named) -> Named:
        if not self._is_differentiable(arrays):
            return {}
        tape, grads = self._tape(arrays | outputs), _group(cotangents, "result")
        if not rules.RULES[self.function.name].fused:
            return {"x": rules.vjp(XP, tape, grads, to_scale=False)[0]}
        gradients = _Backward(self.function)(arrays | outputs | _numbered("grad", grads))
        if "scale" in arrays and _is_float(arrays["scale"]):
            gradients["scale"] = rules.vjp(XP, tape, grads, to_scale=True)[1]
        return gradients

    def jvp(self, arrays: Named, tangents: Named) -> Named:
        outputs = self(arrays)  # MLX does not pass them, and computes these only if the rule reads them
        if not self._is_differentiable(arrays):
            return _or_zeros({}, outputs)
        dx = _or_zeros(tangents, arrays)["x"]
        pushed = rules.jvp(XP, self._tape(arrays | outputs), dx, tangents.get("scale"))
        return _or_zeros(_numbered("result", pushed), outputs)

    def _is_differentiable(self, arrays: Named) -> bool:
        return rules.is_differentiable(XP, self.function, _inputs(arrays))


class _Backward(_Step):
    """From the inputs, results, state and upstream gradients to the gradient of x."""

    def run(self, arrays: Named) -> Named:
        tape = self._tape(arrays)
        if not tape.state and not rules.RULES[self.function.name].reads_results:
            tape = tape._replace(state=rules.forward(XP, self.function, tape.inputs)[1])
        return {"x": rules.backward(XP, tape, _group(arrays, "grad"))}

    def vjp(self, arrays: Named, cotangents: Named, outputs: Named) -> Named:
        names = [name for name, array in arrays.items() if _is_float(array) and not name.startswith("state")]
        _, pulled = mx.vjp(
            self._composite(arrays, names), [arrays[name] for name in names], [cotangents["x"]]
        )
        return dict(zip(names, pulled, strict=True))

    def jvp(self, arrays: Named, tangents: Named) -> Named:
        names = list(tangents)
        _, pushed = mx.jvp(
            self._composite(arrays, names), [arrays[name] for name in names], [*tangents.values()]
        )
        return {"x": pushed[0]}

    def _composite(self, arrays: Named, names: list[str]) -> Callable[..., Array]:
        """The same gradient from the composite rule, as a function of some of the arrays."""

        def gradient(*values: Array) -> Array:
            varied = arrays | dict(zip(names, values, strict=True))
            return rules.vjp(XP, self._tape(varied), _group(varied, "grad"), to_scale=False)[0]

        return gradient


def _named(inputs: Inputs) -> Named:
    return {name: array for name, array in inputs._asdict().items() if array is not None}


def _inputs(arrays: Named) -> Inputs:
    return Inputs(*map(arrays.get, Inputs._fields))


def _numbered(prefix: str, arrays: Arrays) -> Named:
    return {f"{prefix}{index}": array for index, array in enumerate(arrays)}


def _group(arrays: Named, prefix: str) -> Arrays:
    return tuple(array for name, array in arrays.items() if name.startswith(prefix))


def _or_zeros(some: Named, every: Named) -> Named:
    """MLX matches derivatives to arrays by their order alone."""
    return {name: some[name] if name in some else mx.zeros_like(array) for name, array in every.items()}


def _is_float(array: Array) -> bool:
    return mx.issubdtype(array.dtype, mx.floating)


def _is_float64(dtype: object) -> bool:
    return isinstance(dtype, mx.Dtype) and dtype == mx.float64  # an argument may not have been checked yet

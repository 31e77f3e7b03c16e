"""What every function can do: run, run and save state, and give its derivatives."""

from .. import normalize, ops, primitives
from ..arrays import halving
from ..arrays.adapters import framework_of
from ..core.call import Array, Operands
from ..core.dtypes import DType
from ..runtime import invariance
from .function import Arrays, Function, Inputs, Namespace, Tape, wide


class Rule:
    """The base class is a function with no derivative, such as argmax.

    `evaluate`, `forward` and `backward` launch kernels on plain arrays. `vjp` and `jvp` are composite: they
    use only operations that the framework can differentiate and batch, given a tape whose inputs and
    results it tracks. Gradients and tangents come one per result, and those of a result that is no float
    are not looked at. Callers go through `rules.py`, which also takes care of empty inputs.
    """

    differentiable = False
    fused = False  # it has a `backward`
    reads_results = False

    def reads_x(self, function: Function, inputs: Inputs) -> bool:
        """Whether the derivatives need x, and so keep it alive."""
        return True

    def evaluate(self, xp: Namespace, function: Function, inputs: Inputs) -> Arrays:
        op, axes = ops.BY_KEY[function.name], function.axes
        operands = Operands(*logits_of(function, inputs), float(function.correction))
        result = primitives.launch(op, operands, axes, function.keepdims, function.dtype)
        return result if isinstance(result, tuple) else (result,)

    def forward(self, xp: Namespace, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
        """The results, and the state that `backward` wants."""
        return self.evaluate(xp, function, inputs), ()

    def backward(self, xp: Namespace, tape: Tape, grads: Arrays) -> Array:
        """The gradient of x, from one kernel of x's size."""
        raise NotImplementedError

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, to_scale: bool) -> tuple[Array, Array | None]:
        """The gradients of x and, if asked, of the scale array."""
        raise NotImplementedError

    def jvp(self, xp: Namespace, tape: Tape, dx: Array, dscale: Array | None) -> Arrays:
        """The tangent of each float result, in the accumulator's type. Reduced axes may be left in."""
        raise NotImplementedError


def logits_of(function: Function, inputs: Inputs) -> primitives.Logits:
    scale = float(function.scale) if inputs.scale is None else inputs.scale
    return primitives.Logits(inputs.x, inputs.mask, scale, function.softcap)


def result_dtype(xp: Namespace, function: Function, x: Array) -> DType:
    return normalize.result_dtype(
        ops.BY_KEY[function.name], xp.dtype(x), function.dtype, framework_of(x, "x")
    )


def result_shape(function: Function, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Of a reduction."""
    axes = function.axes
    return tuple(
        1 if a in axes else size for a, size in enumerate(shape) if function.keepdims or a not in axes
    )


def as_result(xp: Namespace, function: Function, x: Array, per_slice: Array, dtype: DType) -> Array:
    return xp.cast(per_slice, dtype).reshape(result_shape(function, x.shape))


def per_slice(xp: Namespace, tape: Tape, array: Array) -> Array:
    """A reduction's result or its gradient, widened and shaped to broadcast against x."""
    return xp.cast(array, tape.accumulator).reshape(tape.slices)


def across(xp: Namespace, tape: Tape, values: Array) -> Array:
    """One value per slice, about to meet each element. A broadcast's gradient is the framework's sum."""
    axes = tape.function.axes
    if not (axes and xp.may_differentiate() and invariance.is_on()):
        return values
    return halving.spread(xp.lib, xp.broadcast(values, tape.slices), tape.shape, axes)


def total_across(xp: Namespace, tape: Tape, values: Array) -> Array:
    """Each slice's sum, about to meet each element."""
    return across(xp, tape, xp.sum(values, tape.function.axes))


def for_kernel(xp: Namespace, tape: Tape, **arrays: Array | None) -> dict[str, Array]:
    """Small operands, as a backward kernel takes them: in x's accumulator, whatever the result's type."""
    dtype = wide(tape.element)
    return {name: xp.dense(xp.cast(array, dtype)) for name, array in arrays.items() if array is not None}


def select(xp: Namespace, keep: Array | None, values: Array) -> Array:
    """Selects rather than multiplies, so that what is dropped may be NaN."""
    return values if keep is None else xp.lib.where(keep, values, 0)

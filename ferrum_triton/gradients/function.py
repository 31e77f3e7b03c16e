"""What a rule works on. A call is split into its options, a `Function`, and its arrays, the `Inputs`."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, Protocol

from .. import normalize
from ..arrays.interface import Framework
from ..core.call import Array, Operands
from ..core.dtypes import DTYPES, FLOAT32, FLOAT64, DType
from ..ops import Op

Arrays = tuple[Array, ...]
Axes = tuple[int, ...]


class Function(NamedTuple):
    """Defaults are integers, here and in the API: under `dynamic=True`, a float one restarts the tracing."""

    name: str  # a key of `rules.RULES`
    axes: Axes  # sorted and not negative
    keepdims: bool = False
    dtype: str | None = None
    scale: float = 1  # unless `Inputs.scale` is given
    softcap: float | None = None
    correction: float = 0
    ignore_index: int = 0
    label_smoothing: float = 0
    z_loss: float = 0


class Inputs(NamedTuple):
    """Gradients reach `x` and `scale`. What a call lacks is None."""

    x: Array
    mask: Array = None
    scale: Array = None
    tokens: Array = None


class Tape(NamedTuple):
    """What a derivative may look at. `inputs.x` and `results` need be there only if the rule reads them."""

    function: Function
    inputs: Inputs
    shape: tuple[int, ...]  # of x
    element: DType  # of x
    results: Arrays = ()
    state: Arrays = ()  # from `Rule.forward`, for `Rule.backward` alone

    @property
    def accumulator(self) -> DType:
        return wide(self.element, DTYPES.get(self.function.dtype or ""))

    @property
    def slices(self) -> tuple[int, ...]:
        """The shape of an array with one value per slice."""
        return tuple(1 if axis in self.function.axes else size for axis, size in enumerate(self.shape))

    @property
    def length(self) -> int:
        """The elements in a slice."""
        return math.prod(self.shape[axis] for axis in self.function.axes)


class Namespace(Protocol):
    """The framework's operations that the rules use, beyond `reshape`, indexing and Python's operators."""

    # For what all spell alike: clip, exp, expm1, isinf, isnan, moveaxis, sign, sqrt, tanh and where.
    # Also logical_and and logical_or: under mx.vmap, `&` and `|` read past an operand that has no batch.
    lib: ModuleType

    def call(self, function: Function, inputs: Inputs) -> Arrays:
        """One of our functions, in a way that the framework can differentiate and batch."""

    def dtype(self, array: Array) -> DType: ...

    def cast(self, array: Array, dtype: DType) -> Array: ...

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array: ...

    def may_differentiate(self) -> bool:
        """Whether the framework may take the gradient of what is being computed."""

    def dense(self, array: Array) -> Array:
        """Row-major, as the primitives want their per-slice operands."""

    def full(self, shape: Sequence[int], value: float, dtype: DType, like: Array) -> Array: ...

    def fill(self, scratch: Array, where: Array, value: float) -> Array:
        """`value` where that holds. It may overwrite `scratch`, so it is not for composite rules."""

    def zero_at_zero(self, values: Array, length: Array) -> Array:
        """`values`, but 0 where `length` is. That is never negative, and both have one shape and type."""

    def sum(self, array: Array, axes: Axes) -> Array:
        """Keeps the axes, with length 1. No axes reduces nothing."""

    def take(self, array: Array, index: Array) -> Array:
        """Along the last axis."""

    def scatter(self, values: Array, index: Array, length: int) -> Array:
        """The transpose of `take`: values that share an index add up."""

    def products_of_others(self, array: Array) -> Array:
        """Along the last axis, with no division, so that derivatives of any order are exact at zeros."""


def wide(*dtypes: DType | None) -> DType:
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def is_empty(shape: Sequence[int]) -> bool:
    """A symbolic size counts as nonzero, since asking would tie a compiled graph to the answer."""
    return any(type(size) is int and size == 0 for size in shape)


def split_call(
    op: Op, operands: Operands, axis: object, keepdims: object, dtype: object, framework: Framework
) -> tuple[Function, Inputs]:
    """Checks the options. The arrays are checked when they reach the pipeline."""
    x, (number, array) = operands.x, normalize.split_scale(operands.scale if op.elementwise else 1.0)
    function = Function(
        op.key,
        normalize.axes(op, normalize.axis_spec(axis), tuple(x.shape)),
        normalize.flag("keepdims", keepdims),
        None if dtype is None else normalize.named_dtype(dtype, framework).name,
        number,
        operands.softcap,
        operands.correction if op.monoid == "moments" else 0,
    )
    return function, Inputs(x, operands.mask, array)

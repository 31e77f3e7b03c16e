"""An op: all that any layer asks about a public function. `ferrum_triton.ops` has a file for each family."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol, TypeVar

from ..arrays.formulas import Formula
from ..arrays.plain import Slices
from ..core.call import Array, Arrays, Axes, Shape, is_empty
from ..core.dtypes import DType
from ..core.operands import OUT, Operand
from ..core.primitive import Primitive
from ..trace.fused.program import Program
from .arguments import Arguments, Tape
from .fused_words import by_words
from .registry import resolved

Gradients = Mapping[str, Array]  # or tangents, by the name of their operand

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Steps(Protocol):
    """All that `evaluate`, `forward` and `backward` may use, with `reshape` of their arrays.

    They mostly run once, on stand-ins, and what they launched is replayed. So they may look at shapes and
    types, and at which operands are None, but never at a value: numbers are only passed on.
    """

    def launch(
        self,
        primitive: Primitive,
        axes: Axes,
        keepdims: bool = True,
        dtype: str | None = None,
        **operands: Any,
    ) -> Arrays: ...

    def formula(self, formula: Formula, *values: Any, dtypes: Sequence[DType]) -> Arrays:
        """As `arrays.formulas.evaluate`."""

    def fuse(self, program: Program, values: Sequence[Any]) -> Arrays:
        """The results of a fused program."""

    def dtype(self, array: Array) -> DType: ...

    def cast(self, array: Array, dtype: DType) -> Array: ...

    def dense(self, array: Array, dtype: DType) -> Array:
        """Of that type and row-major, as primitives take the values that a step leaves for each slice."""

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array: ...


class Namespace(Steps, Protocol):
    """What the composite rules may use, with indexing and Python's operators. All of it has derivatives."""

    lib: ModuleType  # as in `Framework`
    is_lazy: bool  # it computes only the results that are used

    def call(
        self, op: "Op", axes: Axes, keepdims: bool = True, dtype: str | None = None, **operands: Any
    ) -> Arrays:
        """One of our ops."""

    def full(self, like: Array, shape: Shape, value: float, dtype: DType) -> Array: ...

    def sum(self, array: Array, axes: Axes) -> Array:
        """Keeps the axes, with length 1. No axes reduces nothing."""

    def spread(self, values: Array, shape: Shape, axes: Axes) -> Array:
        """One value per slice, about to meet each element. It need not be expanded."""

    def take(self, array: Array, index: Array) -> Array: ...

    def scatter(self, values: Array, index: Array, length: int) -> Array: ...

    def products_of_others(self, array: Array) -> Array: ...


class Split(Protocol):
    """Where this rank's shard lies in slices that several ranks share. Its arrays are torch's."""

    @property
    def position(self) -> int:
        """Of this rank's own state, among those that `gather` returns."""

    def length(self, axes: Axes) -> Any:
        """The elements in a whole slice: a number, or under `group=` a 0-d tensor."""

    def start(self, axis: int) -> Any:
        """Of this shard; likewise."""

    def whole_index(self, index: Any, shape: Shape, axes: Axes) -> Any:
        """A row-major index into a slice of this shard, which has `shape`, as one into the whole slice."""

    def gather(self, *fields: Array) -> Arrays:
        """Every rank's fields, along a new first axis, from one collective."""


class Op:
    """The base class launches one primitive, and has no derivatives.

    Gradients and tangents of results come one per result; those of one that is no float are not looked at.
    """

    differentiable = False
    refuses_gradients = False  # its results are floats with no derivatives, which must not pass for constants
    reads_results = False  # the derivatives need the results, and so keep them alive
    saves_state = False  # even where no gradient may follow, since the state costs nothing more
    widened_by_autocast: Collection[str] = ()  # "cpu" or "gpu": where torch's counterpart gives float32

    has_parts = False  # it is made of other ops, which serve it in torch's graphs and across ranks

    def __init__(
        self, primitive: Primitive, name: str = "", key: str = "", operands: tuple[Operand, ...] = ()
    ) -> None:
        """`primitive` is its pass over x, which gives the rules for axes and types, and the defaults here."""
        self.primitive, self.operands = primitive, operands or primitive.operands
        self.name = name or primitive.name  # of the public function
        self.key = key or name or primitive.key  # in saved programs
        self.names = tuple(operand.name for operand in self.operands)
        self.takes_out = self.operands[-1] == OUT

    def values(self, operands: Mapping[str, Any]) -> list[Any]:
        """Operands by name, in our order."""
        given = {name: value for name, value in operands.items() if value is not None}
        values = [given.pop(name, None) for name in self.names]
        if given:
            raise TypeError(f"{self.name} takes no {', '.join(given)}")
        return values

    def check(self, args: Arguments) -> None:
        """What the operands' roles do not say. Each array is an `ArrayInfo` here."""

    def result_shapes(self, args: Arguments) -> tuple[Shape, ...]:
        if self.primitive.family == "topk":
            return (
                tuple(self.primitive.k if axis in args.axes else n for axis, n in enumerate(args.shape)),
            ) * 2
        return (args.shape if self.primitive.elementwise else args.reduced_shape,) * len(
            self.primitive.results
        )

    def is_empty(self, args: Arguments) -> bool:
        """If so, its derivatives are 0, and none of its rules is asked for them."""
        return is_empty(args.shape)

    def has_derivatives(self, args: Arguments) -> bool:
        return self.differentiable and args.element.is_float

    def in_fuse(self, args: Arguments) -> Arrays:
        """The results inside a fused function, in code on traced arrays. Reduced axes are left in.

        An op whose primitive is a reduction need not say: the primitive's words do.
        """
        return by_words(self.primitive, args)

    def in_parts(self, values: Sequence[Any], group: object) -> Arrays:
        """The same results from calls of other ops, whose transforms and merges then serve it."""
        raise NotImplementedError

    # Steps

    def evaluate(self, xp: Steps, args: Arguments) -> Arrays:
        """The results, when no gradient will be asked for."""
        return xp.launch(self.primitive, args.axes, args.keepdims, args.dtype, **args.operands)

    def forward(self, xp: Steps, args: Arguments) -> tuple[Arrays, Arrays]:
        """The results, and the state that `backward` wants. The caller may write to the results."""
        return self.evaluate(xp, args), ()

    def fused(self, args: Arguments) -> tuple[str, ...]:
        """The operands whose gradients `backward` gives."""
        return ()

    def backward(self, xp: Steps, tape: Tape, grads: Arrays) -> Arrays:
        """It makes no temporary of x's size, and cannot be differentiated. x is not empty."""
        raise NotImplementedError

    # Composite rules, which the framework can differentiate and batch in turn. x is not empty.

    def reads_x(self, operands: Mapping[str, Any]) -> bool:
        """Whether the derivatives need x, and so keep it alive."""
        return True

    def results_read(self, results: Arrays) -> Arrays:
        """What is kept for `reads_results`. One that is not read may give its place to another."""
        return results

    def vjp(self, xp: Namespace, tape: Tape, grads: Arrays, wanted: Collection[str]) -> Gradients:
        raise NotImplementedError

    def jvp(self, xp: Namespace, tape: Tape, tangents: Gradients) -> Arrays:
        """The tangent of each float result, in the accumulator's type. Reduced axes may be left in."""
        raise NotImplementedError

    @property
    def of_batch(self) -> "Op":
        """The op for an x that has a batch in front. It differs if this one reduces more than `axes`."""
        return self

    def batched(
        self, xp: Namespace, axes: Axes, keepdims: bool, dtype: str | None, **operands: Any
    ) -> Arrays:
        """The call for a whole batch, which is the first axis of x, and none of `axes`."""
        return xp.call(self, axes, keepdims, dtype, **operands)

    # Slices that are split over ranks. x is this rank's shard, and may be empty.

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        """`forward`. The results need not be rounded yet, and may keep the reduced axes."""
        raise NotImplementedError

    def backward_of_shard(self, xp: Namespace, split: Split, tape: Tape, grads: Arrays) -> Array:
        """The gradient of x. The tape has the length of whole slices, and `xp` reduces across ranks."""
        if self.fused(tape):
            return self.backward(xp, tape, grads)[0]
        return self.vjp(xp, tape, grads, ("x",))["x"]

    # For the tools, which check us against `define` in float64, and against its gradient by autograd.

    chosen_by: Mapping[str, Any] = {}  # the keywords that make its function run this op, and not another
    other_passes: Mapping[Primitive, Mapping[str, Any]] = {}  # over x, each with keywords that lead to it

    def define(self, slices: Slices) -> Arrays:
        """The results of each slice, in plain array code."""
        raise NotImplementedError(f"{self.name} has no plain definition to be checked against")

    def error_scales(self, slices: Slices, results: Arrays) -> Arrays:
        """What the error of each result is relative to."""
        return tuple(map(abs, results))

    def gradient_error_scale(self, slices: Slices, grad: Array) -> Array:
        """What the gradient's error is relative to, besides the gradient itself."""
        return 0

    def rounding_in_gradient(self, slices: Slices, grad: Array) -> Array:
        """What a relative error of 1 in a result that `backward` reads would do to the logits' gradient."""
        return 0


OPS: dict[str, Op] = {}  # by key
PRIMITIVES: dict[str, Primitive] = {}  # by key
FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[Op, ...]]] = {}  # by name, with the ops that each runs


def op_named(key: str) -> Op:
    return OPS.get(key) or resolved(key)


def primitive_named(key: str) -> Primitive:
    found = PRIMITIVES.get(key) or resolved(key)
    return found.primitive if isinstance(found, Op) else found


def register(*primitives: Primitive) -> None:
    """Lets saved programs name these."""
    PRIMITIVES.update({primitive.key: primitive for primitive in primitives})


def public(*ops: Op) -> Callable[[_Function], _Function]:
    """Marks the function that runs these ops, the usual one first, so that the tools and torch find them."""

    def mark(function: _Function) -> _Function:
        FUNCTIONS[function.__name__] = function, ops
        OPS.update({op.key: op for op in ops})
        register(*(op.primitive for op in ops))
        return function

    return mark

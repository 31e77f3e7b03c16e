"""`reduction`: a reduction of the caller's own, for every backend."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ..arrays.interface import element_type
from ..core.call import Array, Arrays
from ..core.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments
from ..runtime.op import Namespace, Op, Split
from ..runtime.registry import RESOLVERS
from ..trace import laws
from ..trace.definition import Definition, element_kind, trace
from ..trace.evaluate import Evaluator
from ..trace.graph import Kind, Number
from ..trace.metal_source import metal_source
from ..trace.rewriting import counting, placed, unfinished
from ..trace.tracer import arguments, record
from ..trace.triton_source import triton_source
from .common.hints import ArrayLike, Axis, DTypeLike, DTypeName, Mask
from .common.spelling import FALSE, NONE, reduce


class Custom(Op):
    refuses_gradients = True

    def __init__(self, definition: Definition, written: Definition | None = None) -> None:
        """`written` is the user's own definition, where this one was made from it."""
        results = (None,) * len(definition.functions.finish.results)
        monoid: Any = "light_custom" if definition.is_light else "custom"
        super().__init__(
            Primitive(
                "reduction",
                "identity",
                monoid,
                "value",
                "real",
                math.nan,
                results=results,
                variant=f":{definition.text}",
                definition=definition,
            )
        )
        self.definition, self.written = definition, written or definition

    def check(self, args: Arguments) -> None:
        element_kind(args.element)

    def in_fuse(self, args: Arguments) -> Arrays:
        x = args.x.to("int") if args.x.kind == "bool" else args.x
        state = x.fold(self.definition.text, args.axes, args.mask)
        finish, slices = self.definition.of_kind(x.kind).finish, state[0].labels
        results = x.trace.replay(finish, [*state, x.length(args.axes).to("float")])
        return tuple(result.broadcast(slices) for result in results)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        """A shard's state comes from the same definition without its finish."""
        x, definition, floats = args.x, self.definition, args.accumulator
        of_shard = unfinished(definition)
        if definition.indexed and x.numel():
            element, index = arguments(2)
            of_shard = placed(
                of_shard, record((element, index), (element, split.whole_index(index, x.shape, args.axes)))
            )
        state = xp.launch(_op_of(of_shard).primitive, args.axes, True, floats.name, **args.operands)
        dtypes = {"bool": BOOL, "int": INT64, "float": floats}

        def constant(value: Number, kind: Kind) -> Array:
            return xp.full(x, (), value, dtypes[kind])

        evaluate = Evaluator(xp.lib, constant, lambda value, kind: xp.cast(value, dtypes[kind]))
        functions = definition.typed(args.element)
        merged, *others = zip(*split.gather(*state), strict=True)
        for other in others:
            merged = evaluate(functions.combine, merged + other)
        return evaluate(functions.finish, (*merged, constant(float(split.length(args.axes)), "float"))), ()


_op_of = functools.lru_cache(maxsize=1024)(Custom)
RESOLVERS["reduction"] = lambda text: _op_of(Definition.from_text(text))


class Reduction:
    """What `reduction` returns. It is called as `ft.sum` is, and can be pickled."""

    __name__ = "reduction"

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._op, self._masked_op = Custom(definition), Custom(counting(definition), definition)

    def __call__(
        self,
        x: ArrayLike[Any],
        axis: Axis = NONE,
        *,
        keepdims: bool = FALSE,
        dtype: DTypeLike = None,
        mask: Mask = None,
        dim: Axis = NONE,
        keepdim: bool = FALSE,
    ) -> Any:
        """The result over `axis`, or a tuple of several.

        The arguments are those of `ft.sum`. `dtype` is the type of the results that are floats, and under a
        `mask` the `count` that `finish` gets is that of the elements kept.
        """
        if getattr(axis, "ndim", 0):
            raise TypeError(
                "a reduction from ft.reduction takes one array, and then the axis; got a second array. "
                "Combine the two inside ft.fuse, as in ft.fuse(lambda x, w: reduction(x * w))"
            )
        return reduce(
            self._op if mask is None else self._masked_op, (x, mask), axis, dim, keepdims, keepdim, dtype
        )

    def source(self, language: Literal["triton", "metal"], dtype: DTypeName = "float32") -> str:
        """The code that the kernels run for elements of the type named, in `"triton"` or `"metal"`."""
        if language not in ("triton", "metal"):
            raise ValueError(f"language must be 'triton' or 'metal'; got {language!r}")
        element = element_type(str(dtype).rpartition(".")[2], "the source")
        functions = self._definition.typed(element)
        if language == "triton":
            return triton_source(functions, FLOAT64 if element is FLOAT64 else FLOAT32)
        if element is FLOAT64:
            raise ValueError("Metal has no float64; such an array takes the portable path")
        return metal_source(functions, element_kind(element))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_op", "_masked_op")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Reduction.__init__(self, state["_definition"])

    def __repr__(self) -> str:
        return f"<ferrum_triton.Reduction {self._definition.digest}>"


def reduction(
    *,
    identity: float | Sequence[float],
    combine: Callable[..., Any],
    map: Callable[..., Any] | None = None,
    finish: Callable[..., Any] | None = None,
) -> Reduction:
    """Defines a reduction. Each function runs once, here, over Python's operators and `ft.math`.

    Args:
        identity: the state of no elements: a number, or a tuple of numbers.
        combine: `(a, b) -> state`, commutative and associative.
        map: `(x) -> state` or `(x, index) -> state`, of one element. By default the element is the state.
        finish: `(state)` or `(state, count)` to a result or a tuple of results. By default it is the state.

    Returns:
        A function that is called as `ft.sum` is, on every backend. It has no gradient.

    Example:
        >>> squares = ft.reduction(identity=0, map=lambda x: x * x, combine=lambda a, b: a + b)
        >>> squares(np.array([[1, 2], [3, 4]]), axis=1)
        array([ 5, 25])
    """
    definition = trace(identity, map, combine, finish)
    laws.check(definition)
    return Reduction(definition)

"""A primitive: one pass that a backend runs. It maps each element, folds with a monoid and finishes.

Each op defines those that it needs, in the words below. Every backend implements all of these words.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ..trace.definition import Definition
from ..trace.fused.passes import Pass
from .dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from .operands import MASK, Operand, X

Map = Literal["identity", "absolute", "square", "nonzero"]
Monoid = Literal[
    "add", "counted_add", "multiply", "max", "min", "argmax", "argmin", "moments", "logsumexp",
    "entropy", "mean_logit",  # logsumexp's state, and one more field
    "custom", "light_custom",  # a user's, which `Primitive.definition` holds
    "none",  # nothing is folded
]  # fmt: skip
Finish = Literal[
    "value", "truth", "magnitude", "mean", "sqrt", "index", "var", "std", "var_mean", "log",
    "stats", "stats_logsumexp", "stats_entropy", "stats_mean_log", "stats_moments", "pick", "pick_loss",
    "softmax", "log_softmax", "softmax_backward", "log_softmax_backward", "logits_backward", "affine",
    "largest", "smallest", "likeliest",
    "token_gradient",  # on Triton alone: elsewhere, two passes do its work
]  # fmt: skip

# reduce: a value per slice. stats: a few values per slice of logits. pick: a value per token.
# rowwise: folds each slice, then writes each of its elements. pointwise: writes them with no fold.
# formula: arithmetic on small arrays, between the others. topk: the best few of each slice.
Family = Literal["reduce", "stats", "pick", "topk", "rowwise", "pointwise", "formula"]

# total: floats keep their type and integers widen to 64 bits. real: integers give float32.
# floating: integers are an error. same, index, truth: the input's type, int64, bool.
# wide: as floating, but halves give float32.
ResultRule = Literal["total", "real", "floating", "wide", "same", "index", "truth"]

CONFIDENT = 0.5  # at most one class of a slice has a log-probability above minus this


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    map: Map
    monoid: Monoid
    finish: Finish
    result_rule: ResultRule
    empty: float | None  # the result over no elements, or None where there is none
    family: Family = "reduce"
    operands: tuple[Operand, ...] = (X, MASK)
    results: tuple[DType | None, ...] = (None,)  # the type of each; None is the one that the rule gives
    variant: str = ""  # tells apart those of one name
    k: int = 0  # of the family topk
    definition: Definition | None = None  # a user's map, monoid and finish
    formula: Callable[..., tuple[Any, ...]] | None = None
    fused: Pass | None = None  # a pass of `ft.fuse`, which stands for the map, the monoid and the finish

    @property
    def key(self) -> str:
        """Its name in saved programs."""
        return self.name + self.variant

    @property
    def indexed(self) -> bool:
        """Whether the fold takes each element's row-major index in its slice."""
        return self.result_rule == "index" or (self.definition is not None and self.definition.indexed)

    @property
    def elementwise(self) -> bool:
        """Whether the result has the input's shape, as softmax's does."""
        return bool(self.fused.elements.results) if self.fused else self.family in ("rowwise", "pointwise")

    @property
    def elementwise_results(self) -> int:
        """So many of its results, which come first, have the input's shape."""
        return len(self.fused.elements.results) if self.fused else len(self.results) * self.elementwise

    @property
    def has_totals(self) -> bool:
        """Whether it also sums over the slices, so that a lane must keep its place along them."""
        return bool(self.fused and self.fused.totals.results)

    @property
    def kernel_kind(self) -> str:
        """What a backend chooses its program by."""
        return "fused" if self.fused else self.finish if self.elementwise else self.family

    @cached_property
    def streams(self) -> int:
        """How many arrays of x's size it always reads. A fused pass's totals take as many registers."""
        if self.fused:
            return max(self.fused.arrays + len(self.fused.totals.results), 1)
        return sum(operand.role == "element" and not operand.optional for operand in self.operands)

    def default_result(self, element: DType) -> DType:
        """The result's type when the caller names none."""
        if self.result_rule == "index":
            return INT64
        if self.result_rule == "truth":
            return BOOL
        if self.result_rule == "wide":
            return FLOAT64 if element is FLOAT64 else FLOAT32
        if element.is_float or self.result_rule == "same":
            return element
        if self.result_rule == "total":
            return UINT64 if element is UINT64 else INT64
        return FLOAT32

    def accumulator(self, element: DType, result: DType) -> DType:
        """The type that elements are widened to before the map."""
        if self.fused:
            return DTYPES[self.fused.floats]
        if self.result_rule in ("same", "index", "truth"):
            if element.size >= 4:
                return element
            return FLOAT32 if element.is_float else UINT32 if element.kind == "uint" else INT32
        if not result.is_float:
            return UINT64 if element is UINT64 else INT64
        # float32 would round away the spread of large integers, such as timestamps.
        wide_integers = self.monoid == "moments" and not element.is_float and element.size >= 4
        return FLOAT64 if FLOAT64 in (element, result) or wide_integers else FLOAT32
